"""Jars for tests, which Maven fetches into a cache outside the repository."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "spanwise"
_POM = """<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>spanwise</groupId><artifactId>test-jars</artifactId><version>0</version>
  <dependencies>{}</dependencies>
</project>"""
_DEPENDENCY = "<dependency><groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version></dependency>"


def fetch(jars, *packages):
    """Fills that folder with the packages, each GROUP:ARTIFACT:VERSION, and all that they need."""
    if jars.is_dir():
        return
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        Path(folder, "pom.xml").write_text(_POM.format("".join(_DEPENDENCY.format(*p.split(":")) for p in packages)))
        maven = ["mvn", "--quiet", "--batch-mode", "dependency:copy-dependencies", "-DoutputDirectory=jars"]
        subprocess.run(maven, cwd=folder, check=True)
        Path(folder, "jars").rename(jars)  # whole or not at all


def require(jars, module):
    """Skips the test if the jars are missing, or fails it in CI. `module` fetches them when it is run."""
    if not (shutil.which("java") and jars.is_dir()):
        reason = f"needs Java 17 and the jars that `python -m {module}` fetches with Maven"
        (pytest.fail if os.environ.get("SPANWISE_REQUIRE_SERVERS") else pytest.skip)(reason)
