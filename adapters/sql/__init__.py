"""Keeps a table of a PostgreSQL or SQLite database equal to a query's results."""

from importlib.util import find_spec

if not find_spec("sqlalchemy"):
    raise ImportError("adapters.sql needs SQLAlchemy. Install spanwise[sql].")

from adapters.sql.sink import SqlSink

__all__ = ["SqlSink"]
