"""Column names and types on their way between Spark and Arrow."""

import inspect
import re
import zoneinfo

import pyarrow as pa
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame
from pyspark.sql.pandas.types import from_arrow_type, to_arrow_type
from pyspark.sql.types import DataType, StructField, StructType

import temporal as tp
from adapters.files.zones import with_zones, zones_in

_LIFETIME = ("_start", "_end", "_new_end")
_IN_UTC = {"timezone": "UTC"} if "timezone" in inspect.signature(to_arrow_type).parameters else {}
"""PySpark takes the zone from 4.2 on. Until then it was always UTC."""
_JAVA_ZONES = {
    "ACT": "Australia/Darwin",
    "AET": "Australia/Sydney",
    "AGT": "America/Argentina/Buenos_Aires",
    "ART": "Africa/Cairo",
    "AST": "America/Anchorage",
    "BET": "America/Sao_Paulo",
    "BST": "Asia/Dhaka",
    "CAT": "Africa/Harare",
    "CNT": "America/St_Johns",
    "CST": "America/Chicago",
    "CTT": "Asia/Shanghai",
    "EAT": "Africa/Addis_Ababa",
    "ECT": "Europe/Paris",
    "EST": "-05:00",
    "HST": "-10:00",
    "IET": "America/Indiana/Indianapolis",
    "IST": "Asia/Kolkata",
    "JST": "Asia/Tokyo",
    "MIT": "Pacific/Apia",
    "MST": "-07:00",
    "NET": "Asia/Yerevan",
    "NST": "Pacific/Auckland",
    "PLT": "Asia/Karachi",
    "PNT": "America/Phoenix",
    "PRT": "America/Puerto_Rico",
    "PST": "America/Los_Angeles",
    "SST": "Pacific/Guadalcanal",
    "UT": "UTC",
    "VST": "Asia/Ho_Chi_Minh",
    "Z": "UTC",
}
"""What Spark takes for a zone besides its name: Java's `ZoneId.SHORT_IDS`, and two words for UTC."""
_WIDER = {
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20, 0),
    pa.float16(): pa.float32(),
    pa.date64(): pa.date32(),
    pa.string_view(): pa.string(),
    pa.binary_view(): pa.binary(),
}


def require_frame(frame: object, role: str, *, streaming: bool = False) -> DataFrame:
    if not isinstance(frame, DataFrame):
        raise tp.DataError(
            f"{role} must be a Spark DataFrame, not {type(frame).__module__}.{type(frame).__name__}. "
            "Make one with session.createDataFrame, or run the query in process with tp.evaluate."
        )
    if frame.isStreaming and not streaming:
        raise tp.DataError(
            f"{role} is a streaming DataFrame, but must be whole. Use session.read. Only spark.run takes streams, "
            "and not for a table."
        )
    if streaming and not frame.isStreaming:
        raise tp.DataError(f"{role} is not a streaming DataFrame. Use session.readStream, or spark.evaluate.")
    return frame


def numbered(frame: DataFrame) -> DataFrame:
    """Spark reads dots and backticks in a name as syntax, and ignores case. These names are safe."""
    return frame.toDF(*(f"c{number}" for number in range(len(frame.columns))))


def arrow_schema(frame: DataFrame) -> pa.Schema:
    """Spark's timestamps are instants that it shows in the session's zone, and so the engine does too."""
    zone, fields = str(frame.sparkSession.conf.get("spark.sql.session.timeZone")), []
    for field in frame.schema:
        try:
            fields.append((field.name, _arrow_type(field.dataType, zone)))
        except PySparkException:
            raise tp.DataError(
                f"The column {field.name!r} is {field.dataType.simpleString()}, which Spark cannot hand to "
                "Python as Arrow. Cast it or drop it first."
            ) from None
    return pa.schema(fields)


def spark_schema(schema: pa.Schema) -> tuple[StructType, pa.Schema]:
    """The Spark types for a result, and the exact Arrow types that Spark takes for them without casting."""
    fields = []
    for field in schema:
        # A point ends one nanosecond after it starts, which Spark's timestamps cannot tell apart.
        is_too_fine = field.name in _LIFETIME and getattr(field.type, "unit", None) == "ns"
        try:
            kind = from_arrow_type(pa.int64() if is_too_fine else _storable(field.type), prefer_timestamp_ntz=True)
        except PySparkException:
            raise tp.QueryError(
                f"The column {field.name!r} is {field.type}, for which Spark has no type. Cast it or drop it."
            ) from None
        fields.append(StructField(field.name, kind))
    return StructType(fields), pa.schema([(f.name, _arrow_type(f.dataType, "UTC")) for f in fields])


def converted(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """The batch in the schema's names and types. Columns are matched by position."""
    arrays = []
    for column, field in zip(batch.columns, schema, strict=True):
        try:
            arrays.append(column if column.type == field.type else column.cast(field.type))
        except pa.ArrowException as error:
            raise tp.DataError(
                f"The column {field.name!r} is {column.type}, and does not fit Spark's {field.type}: "
                f"{error}. Cast it to int, or drop it."
            ) from None
    return pa.RecordBatch.from_arrays(arrays, schema=schema)


def _storable(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        return _storable(kind.value_type)
    if pa.types.is_map(kind):
        return pa.map_(_storable(kind.key_type), _storable(kind.item_type))
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _storable(field.type)) for field in kind])
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        return pa.list_(_storable(kind.value_type))
    if pa.types.is_decimal(kind) and kind.precision > 38:
        return pa.decimal128(38, min(kind.scale, 38))
    return pa.time64("ns") if pa.types.is_time32(kind) else _WIDER.get(kind, kind)


def _arrow_type(kind: DataType, zone: str) -> pa.DataType:
    in_utc = to_arrow_type(kind, **_IN_UTC)  # type: ignore[arg-type]
    return with_zones(in_utc, (each and arrow_zone(zone) for each in zones_in(in_utc)))


def arrow_zone(zone: str) -> str:
    """Java also writes a fixed offset as "+8", "+0830" or "GMT+08:00"."""
    if offset := re.fullmatch(r"(?:GMT|UTC|UT)?([+-])(\d\d?)(?::?(\d\d?)(?::?00)?)?", zone):
        return f"{offset[1]}{offset[2]:0>2}:{offset[3] or '':0>2}"
    if zone in _JAVA_ZONES:
        return _JAVA_ZONES[zone]
    try:
        return zoneinfo.ZoneInfo(zone).key
    except (zoneinfo.ZoneInfoNotFoundError, ValueError):
        raise tp.QueryError(
            f"Only Java knows the session's time zone {zone!r}. Set spark.sql.session.timeZone to a name such as "
            "'Europe/Paris', or to an offset in whole minutes."
        ) from None
