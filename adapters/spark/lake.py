"""Files as a DataFrame that the executors read, with the meaning that `files.read` gives them.

Spark's own reader takes Parquet that needs no tidying, and can then split files and skip columns. Anything else goes
through our reader, a file to a task. The driver only lists the files and settles their types.
"""

import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from urllib.parse import urlsplit

import pyarrow as pa
from py4j.protocol import Py4JJavaError
from pyspark import StorageLevel
from pyspark.sql import DataFrame, SparkSession

from adapters.files.columnar import ParquetFile
from adapters.files.delta import DeltaTable
from adapters.files.lakes import DELTA_LOG
from adapters.files.locating import Location, is_hidden
from adapters.files.options import Options
from adapters.files.reading import FileData
from adapters.files.storage import DISK, is_remote
from adapters.spark import types
from adapters.spark.executor import mapper
from adapters.spark.pipeline import own_interpreter
from adapters.spark.sink import listing
from adapters.spark.transfer import to_frame
from adapters.tables import layouts

_MOST_SCANS = 32
"""One scan of several files orders them by size, which would change the order of events with equal starts."""
_LOGS = (DELTA_LOG, ".hoodie")
_PLAIN_TYPES = r"bool|int\d+|float|double|(large_)?(string|binary)|date32\[day\]|decimal128.*|timestamp\[[mu]s.*"


def frame_of(session: SparkSession, data: FileData, *, is_ordered: bool) -> DataFrame:
    """`is_ordered` says that the order of the rows matters beyond breaking ties."""
    locations, (spark_schema, arrow_schema) = data.locations, types.spark_schema(data.schema)
    if not _are_seen(session, [each.path for each in locations if each.storage is DISK]):
        return to_frame(data, session)
    if len(locations) <= _MOST_SCANS and not is_ordered and data.options == Options():
        scans = [_native(session, location, data.schema) for location in locations]
        if len(found := [each for each in scans if each is not None]) == len(scans):
            return functools.reduce(lambda one, other: one.union(other), found)
    files = data.by_file()

    def read(numbers: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return (rows for batch in numbers for number in batch["id"].to_pylist() for rows in files[number])

    tasks = session.range(len(files), numPartitions=min(len(files), 8 * session.sparkContext.defaultParallelism))
    with own_interpreter(session):
        return tasks.mapInArrow(mapper(read, arrow_schema), spark_schema).persist(StorageLevel.DISK_ONLY)


def hadoop_frame(session: SparkSession, urls: Sequence[str]) -> DataFrame | None:
    """Parquet, or a Delta table, at URLs that Spark has a file system for. None for anything else."""
    if all(is_remote(url) and is_parquet(session, url) for url in urls):
        return session.read.option("mergeSchema", True).parquet(*urls)
    url, *others = urls
    is_readable = not others and is_remote(url) and _has_delta(session) and _has_file_system(session, url)
    return session.read.load(url, "delta") if is_readable and _has_log(session, url, DELTA_LOG) else None


def is_parquet(session: SparkSession, url: str) -> bool:
    """Whether Spark can open the path or URL, and finds only Parquet files that no table's log has a say over."""
    files = listing(session, url) if _has_file_system(session, url) else None
    if not (files and all(each.endswith(".parquet") for each in files)):
        return False
    return not any(_has_log(session, url, log) for log in _LOGS)


def _has_log(session: SparkSession, url: str, name: str) -> bool:
    return listing(session, f"{url.rstrip('/')}/{name}") is not None


def _has_file_system(session: SparkSession, url: str) -> bool:
    """Whether Hadoop has a usable file system for the URL. Its own for the web cannot list or seek."""
    context, scheme = session.sparkContext, urlsplit(url).scheme if is_remote(url) else "file"
    assert context._jvm is not None
    try:
        context._jvm.org.apache.hadoop.fs.FileSystem.getFileSystemClass(scheme, context._jsc.hadoopConfiguration())
    except Py4JJavaError:
        return False
    return scheme not in ("http", "https", "ftp")


def _has_delta(session: SparkSession) -> bool:
    return "DeltaSparkSessionExtension" in (session.conf.get("spark.sql.extensions", None) or "")


def _are_seen(session: SparkSession, paths: list[Path]) -> bool:
    """Whether an executor has these local files too, as on one machine or a shared disk."""
    if not paths or str(session.sparkContext.master).startswith("local"):
        return True
    sizes = {str(path): path.stat().st_size for path in paths}

    def look(_: object) -> bool:
        return all(Path(path).exists() and Path(path).stat().st_size == size for path, size in sizes.items())

    return all(session.sparkContext.range(session.sparkContext.defaultParallelism).map(look).collect())


def _native(session: SparkSession, location: Location, schema: pa.Schema) -> DataFrame | None:
    """A scan by Spark's own reader, if that gives just these columns. It takes odd characters in a path for a glob."""
    path, kinds = location.path, {"parquet": ParquetFile, "delta": DeltaTable}
    if location.format not in kinds or location.storage is not DISK or location.constants or location.member:
        return None
    if not re.fullmatch(r"[\w/ .=+-]+", str(path)) or is_hidden(Path(path.name)):
        return None
    file = kinds[location.format](location, Options())
    stored = file.stored_types()
    if any(stored.get(field.name) != field.type or not _is_plain(field.type) for field in schema):
        return None
    if layouts.case_clash(list(stored)):
        return None
    reader = session.read.schema(types.spark_schema(schema)[0])
    if not isinstance(file, DeltaTable):
        return reader.parquet(str(path))
    if _has_delta(session):
        return session.read.load(str(path), "delta").select([f"`{name.replace('`', '``')}`" for name in schema.names])
    files = file.plain_files()
    return reader.parquet(*files) if files else None


def _is_plain(kind: pa.DataType) -> bool:
    return all(re.fullmatch(_PLAIN_TYPES, str(leaf.type)) for leaf in layouts.leaves(pa.nulls(0, kind)))
