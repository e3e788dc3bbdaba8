"""Pairs the script's queries with their outputs, output modes and tables, which flags give as [QUERY=]VALUE."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple, cast, get_args

import attrs

import temporal as tp
from adapters.cli.outputs import STANDARD_OUTPUT, Target, Writing, is_database
from adapters.cli.reporting import UsageError
from adapters.cli.scripts import Script
from adapters.runner.checkpoints import ONLY_QUERY
from temporal import hosting
from temporal.typing import Emit

_MODES = get_args(Emit)


class Job(NamedTuple):
    stream: tp.Stream
    emit: Emit
    target: Target


@attrs.frozen
class Request:
    """The flags of `spanwise run` that say how its jobs are run."""

    live: bool
    follow: bool
    checkpoint: Path | None
    spark: str | None
    rejects: Path | None
    evolve: bool
    metrics_port: int | None
    metrics_host: str


def jobs_of(
    script: Script, outputs: Sequence[str], modes: Sequence[str], tables: Sequence[str], writing: Writing
) -> dict[str, Job]:
    """By their names in a checkpoint. The query whose output has no name keeps its own when others join it."""
    places, unnamed = _by_query("--output", outputs, script.streams)
    names = {name: name for name in places}
    if unnamed or not places or script.picked not in (None, *places):
        if (main := script.main(leaving_out=places)) in places or ONLY_QUERY in places:
            raise UsageError("Give each query one output, and write each as QUERY=OUTPUT.")
        places[main], names[main] = unnamed or STANDARD_OUTPUT, ONLY_QUERY
    mode_of, mode = _by_query("--emit", modes, places)
    for each in {*mode_of.values(), mode or "final"} - {*_MODES}:
        raise hosting.unknown_name("output mode", each, _MODES)
    table_of, table = _by_query("--table", tables, places)
    in_databases = [name for name, place in places.items() if is_database(place)]
    if table_of.keys() - in_databases or (table and not in_databases):
        raise UsageError("--table is for a query whose --output is a database's URL.")
    jobs, taken = {}, dict[object, str]()
    for name, place in places.items():
        own_table = table_of.get(name) or table or (script.path.stem if name == "query" else name)
        target = Target(place, own_table, writing, is_alone=len(places) == 1)
        destination = target.path.resolve() if target.path else (place, name in in_databases and own_table)
        if not target.topic and (other := taken.setdefault(destination, name)) != name:
            raise UsageError(f"The queries {other!r} and {name!r} have the same output. Give each its own.")
        jobs[names[name]] = Job(script.streams[name], cast(Emit, mode_of.get(name) or mode or "final"), target)
    return jobs


def _by_query(flag: str, given: Sequence[str], queries: Collection[str]) -> tuple[dict[str, str], str | None]:
    """The values that name their query, and the one that does not."""
    values: dict[str, str] = {}
    for argument in given:
        name, has_name, value = argument.partition("=")
        is_in_folder = name not in queries and "/" in value and Path(argument.partition("/")[0]).is_dir()
        if not (has_name and name.isidentifier()) or is_in_folder:  # such as year=2025/out.csv
            name, value = "", argument
        elif name not in queries:
            raise hosting.unknown_name("query name", name, queries)
        if name in values or not value:
            raise UsageError(f"{flag} takes one value for {repr(name) if name else 'each query, as QUERY=VALUE'}.")
        values[name] = value
    unnamed = values.pop("", None)
    return values, unnamed
