"""The command's Spark session, and Spark's failures in our words."""

import contextlib
import os
import re
import shutil
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyspark
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

import temporal as tp
from adapters.cli.reporting import UsageError
from adapters.files.storage import without_credentials
from adapters.spark.kafka_source import PACKAGE

_IN_SPARK = (
    "at.yawk.lz4:lz4-java",
    "com.google.code.findbugs:jsr305",
    "org.apache.hadoop:hadoop-client-runtime",
    "org.scala-lang.modules:scala-parallel-collections_2.13",
    "org.slf4j:slf4j-api",
    "org.xerial.snappy:snappy-java",
)
"""What the Kafka connector needs and Spark has. Fetching fails where Maven's cache knows one but lacks its jar."""


@contextlib.contextmanager
def session_at(master: str, *, reads_kafka: bool) -> Iterator[SparkSession]:
    if not (shutil.which("java") or os.environ.get("JAVA_HOME")):
        raise UsageError("Spark needs Java 17 or later. Install it, or leave out --spark.")
    warnings.filterwarnings("ignore", module="pyspark")
    settings: dict[str, Any] = {"spark.log.level": "OFF", "spark.ui.showConsoleProgress": "false"}
    settings |= {"spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS"}
    if reads_kafka and not _has_own_jars():
        settings |= {"spark.jars.packages": PACKAGE, "spark.jars.excludes": ",".join(_IN_SPARK)}
    if master.startswith("local"):
        settings |= {"spark.ui.enabled": "false", "spark.sql.shuffle.partitions": os.cpu_count() or 1}
        settings |= dict.fromkeys(("spark.driver.host", "spark.driver.bindAddress"), "127.0.0.1")
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    try:
        with SparkSession.builder.master(master).appName("spanwise").config(map=settings).getOrCreate() as session:
            yield session
    except (PySparkException, Py4JJavaError) as error:
        raise tp.DataError(without_credentials(_problem(error))) from error


def _problem(error: Exception) -> str:
    """A failure in an executor or a sink arrives as the text of its traceback."""
    if ours := re.findall(r"^(?:temporal|udm)\.[\w.]+Error: (.*)", str(error), re.MULTILINE):
        return str(ours[-1])
    words = error.java_exception.toString() if isinstance(error, Py4JJavaError) else str(error)
    return f"Spark failed: {words.strip().splitlines()[0]}"


def _has_own_jars() -> bool:
    """Whether the user's setup gives Spark the connector, or jars that our setting would displace."""
    home = Path(os.environ.get("SPARK_HOME") or Path(pyspark.__file__).parent)
    defaults = Path(os.environ.get("SPARK_CONF_DIR") or home / "conf") / "spark-defaults.conf"
    setup = os.environ.get("PYSPARK_SUBMIT_ARGS", "") + "\n" + (defaults.read_text() if defaults.exists() else "")
    is_named = re.search(r"^[^#\n]*(spark\.jars(\.packages)?[\s=]|--jars|--packages)", setup, re.MULTILINE)
    return bool(is_named) or any(home.glob("jars/*spark-sql-kafka*"))
