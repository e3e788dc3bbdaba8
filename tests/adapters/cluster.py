"""Spark for tests: on loopback, with real executors, and with no time zone left at UTC."""

import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

ROOT = Path(__file__).parents[2]
SESSION_ZONE = "America/New_York"
SETTINGS = {
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.host": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.sql.session.timeZone": SESSION_ZONE,
    "spark.sql.shuffle.partitions": "2",
    "spark.task.maxFailures": "1",
}


def environment():
    import pyspark

    return {
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_HOME": str(Path(pyspark.__file__).parent),
        "PYTHONPATH": str(ROOT),
        "TZ": "Asia/Kolkata",
    }


@contextlib.contextmanager
def cluster_session():
    from pyspark.sql import SparkSession

    try:
        with mock.patch.dict(os.environ, environment() | {"PYSPARK_PYTHON": sys.executable}):
            time.tzset()
            builder = SparkSession.builder.master("local-cluster[2,1,1024]").config(map=SETTINGS)
            with builder.getOrCreate() as session:
                yield session
    finally:
        time.tzset()


def run_script(path, *arguments, cwd, **variables):
    """Runs it as a user would who has not told Spark which Python to use."""
    inherited = {name: value for name, value in os.environ.items() if name != "PYSPARK_PYTHON"}
    done = subprocess.run(
        [sys.executable, path, *arguments],
        cwd=cwd,
        env=inherited | environment() | variables,
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr[-5000:]
    return done.stdout
