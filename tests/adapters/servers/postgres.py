"""A real PostgreSQL server on loopback.

A test takes the fixture `postgres`, and is marked `xdist_group("postgres")` so that all such tests share one.
"""

import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg
import pytest

PASSWORD = "only-for-tests"


def programs():
    """The folder of the server's programs, which Debian keeps off the path."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return found and Path(found).resolve().parent


class Postgres:
    """It keeps its address and its data from `stop` to `start`."""

    def __init__(self, folder):
        self._folder, self._is_running = Path(folder), False
        self._user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        (self._folder / "password").write_text(PASSWORD)
        if self._user:
            shutil.chown(folder, self._user)
        login = "--username=tests --pwfile=password --auth=scram-sha-256"
        self._run("initdb", *f"{login} --encoding=UTF8 --no-locale --no-sync".split())
        with (self._folder / "data" / "postgresql.conf").open("a") as settings:
            settings.write(f"listen_addresses='127.0.0.1'\nport={self.port}\nunix_socket_directories=''\n")

    def start(self):
        """Returns when the server takes connections. It does nothing if that runs already."""
        if not self._is_running:
            self._run("pg_ctl", "start", "--log=server.log")
            self._is_running = True

    def stop(self):
        """As a crash would."""
        if self._is_running:
            self._run("pg_ctl", "stop", "--mode=immediate")
            self._is_running = False

    def create_database(self):
        """Returns its URL."""
        name, server = f"db_{uuid.uuid4().hex[:8]}", f"postgresql://tests:{PASSWORD}@127.0.0.1:{self.port}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"

    def _run(self, program, *arguments):
        command = [programs() / program, "--pgdata=data", *arguments]
        done = subprocess.run(command, cwd=self._folder, user=self._user, capture_output=True, text=True)
        assert not done.returncode, done.stdout + done.stderr


@contextlib.contextmanager
def running_postgres():
    with tempfile.TemporaryDirectory(prefix="postgres-") as folder:
        started = Postgres(folder)
        try:
            started.start()
            yield started
        finally:
            started.stop()


@pytest.fixture(scope="session")
def shared_postgres():
    if not programs():
        (pytest.fail if os.environ.get("SPANWISE_REQUIRE_SERVERS") else pytest.skip)("needs PostgreSQL's initdb")
    with running_postgres() as started:
        yield started


@pytest.fixture
def postgres(shared_postgres):
    """Runs, even if an earlier test left it stopped."""
    shared_postgres.start()
    return shared_postgres
