"""Runs the user's script, and finds the query in it."""

import contextlib
import re
import runpy
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import udm
from adapters.cli.reporting import UsageError

if TYPE_CHECKING:
    import temporal as tp


def load_modules(places: Sequence[str]) -> list[udm.Entry]:
    repository, entries = udm.default_repository, []
    for place in places:
        is_file = place.endswith(".py")
        sys.path.append(str(Path(place).resolve().parent if is_file else Path.cwd()))
        entries += repository.load_file(place) if is_file else repository.load_package(place)
    return entries


def stream_in(script: str, modules: Sequence[str]) -> "tp.Stream":
    """The one that is named, or else the variable `query`, or else the only stream that no other builds on."""
    import temporal as tp
    from temporal import hosting

    load_modules(modules)
    path, name = found.groups() if (found := re.fullmatch(r"(.+\.py):(\w+)", script)) else (script, None)
    variables = _variables(Path(path))
    streams = {each: value for each, value in variables.items() if isinstance(value, tp.Stream)}
    if name is None and "query" not in streams:
        last = hosting.outermost(streams)
        if len(last) != 1:
            example = "query = tp.points(...).window(...).aggregate(...)"
            mend = f"Choose one of {last}, as in {path}:{last[-1]}." if last else f"Write one, such as: {example}"
            raise UsageError(f"{path} has {'several queries' if last else 'no finished query'}. {mend}")
        name = last[0]
    if (name := name or "query") not in streams:
        raise hosting.unknown_name("stream", name, streams)
    return streams[name]


def _variables(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise UsageError(f"There is no script {str(path)!r}.")
    if path.suffix != ".py":
        raise UsageError(f"{str(path)!r} is no Python script. Give the query's script first, and then the data.")
    sys.path.insert(0, str(path.resolve().parent))
    try:
        with contextlib.redirect_stdout(sys.stderr):  # what it prints is no result
            return runpy.run_path(str(path), run_name="spanwise_query")
    except udm.TemporalError:
        raise
    except (Exception, SystemExit) as error:
        raise UsageError(f"{type(error).__name__}: {error}") from error
