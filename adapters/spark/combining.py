"""Combines rows into panes in the JVM, which is several times quicker than handing each row to Python."""

from pyspark.sql import Column, DataFrame, functions, types

from temporal import hosting

_PLAIN = (
    *(types.ByteType(), types.ShortType(), types.IntegerType(), types.LongType(), types.DoubleType()),
    *(types.BooleanType(), types.StringType(), types.DateType(), types.TimestampType(), types.TimestampNTZType()),
)


def plain_columns(frame: DataFrame) -> list[str]:
    """Text with a collation is not among them."""
    return [field.name for field in frame.schema if field.dataType in _PLAIN]


def combined(numbered: DataFrame, names: list[str], asked: hosting.Combining) -> DataFrame:
    """`names` are those that the columns had before they were numbered."""
    own = dict(zip(names, numbered.columns, strict=True))
    time = own[asked.time]
    ticks = {
        "timestamp": f"unix_micros({time})",
        "timestamp_ntz": f"timestampdiff(MICROSECOND, TIMESTAMP_NTZ '1970-01-01 00:00:00', {time})",
    }.get(dict(numbered.dtypes)[time], time)
    # Written so that no time can overflow.
    pane = f"{ticks} div {asked.width} - if({ticks} % {asked.width} < 0, 1, 0)"
    if asked.origin:
        pane += f" - if(pmod({ticks}, {asked.width}) < {asked.origin}, 1, 0)"
    groups = numbered.groupBy(functions.expr(pane).alias("pane"), *(own[key] for key in asked.keys))
    parts = (_part(part.function, own[part.column] if part.column else "*") for part in asked.parts)
    return groups.agg(functions.max(time), *parts).drop("pane")


def _part(function: str, column: str) -> Column:
    sums = {"high": f"sum(shiftright({column}, 32))", "low": f"sum({column} & 4294967295)"}
    return functions.expr(sums.get(function, f"{function}({column})"))
