"""Runs the user's script, and finds the queries in it."""

import contextlib
import re
import runpy
import sys
from collections.abc import Collection, Sequence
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


class Script:
    """`given` is its path, perhaps with `:NAME` to pick a stream."""

    def __init__(self, given: str, modules: Sequence[str]) -> None:
        import temporal as tp

        load_modules(modules)
        self.picked: str | None
        path, self.picked = found.groups() if (found := re.fullmatch(r"(.+\.py):(\w+)", given)) else (given, None)
        self.path = Path(path)
        self.streams = {name: value for name, value in _variables(self.path).items() if isinstance(value, tp.Stream)}

    def require_untouched(self, *outputs: Path | None) -> None:
        for output in outputs:
            if output and output.expanduser().exists() and output.expanduser().samefile(self.path):
                raise UsageError(f"{output} is the script. Write the output elsewhere.")

    def main(self, leaving_out: Collection[str] = ()) -> str:
        """The stream that is picked, or else the variable `query`, or else the only one that no other builds on."""
        from temporal import hosting

        name, path = self.picked, self.path
        streams = {each: stream for each, stream in self.streams.items() if each not in leaving_out}
        if name is None and "query" not in streams:
            last = hosting.outermost(streams)
            if len(last) != 1:
                example = "query = tp.points(...).window(...).aggregate(...)"
                mend = f"Write one, such as: {example}"
                if last:
                    mend = f"Choose one of {last}, as in {path}:{last[-1]}, or run each with -o NAME=OUTPUT."
                raise UsageError(f"{path} has {'several queries' if last else 'no finished query'}. {mend}")
            name = last[0]
        if (name := name or "query") not in self.streams:
            raise hosting.unknown_name("stream", name, self.streams)
        return name


def stream_in(given: str, modules: Sequence[str]) -> "tp.Stream":
    script = Script(given, modules)
    return script.streams[script.main()]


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
