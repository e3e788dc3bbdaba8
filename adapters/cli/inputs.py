"""Binds what the command line names to the query's sources."""

import contextlib
import datetime
import functools
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import pyarrow as pa

import temporal as tp
from adapters import files, kafka
from adapters.batches import BatchData
from adapters.cli import topics
from adapters.cli.reporting import UsageError
from adapters.files.reading import FileData
from adapters.files.storage import is_remote, local_path
from adapters.runner import Backfill, Folder, GrowingFile
from adapters.runner.decoding import feed_options
from adapters.runner.pipe import Pipe
from temporal import hosting

STANDARD_INPUT = "-"
_TYPES = {"str": str, "int": int, "float": float, "bool": bool, "datetime": datetime.datetime}


def pairs(flag: str, given: Sequence[str]) -> dict[str, str]:
    for each in given:
        if "=" not in each:
            raise UsageError(f"{flag} takes a column, '=' and a value, not {each!r}.")
    return dict(each.split("=", 1) for each in given)


def time(text: str | None) -> int | str | None:
    return int(text) if text and re.fullmatch(r"-?\d+", text) else text


class Inputs:
    def __init__(
        self,
        streams: Iterable[tp.Stream],
        arguments: Sequence[str],
        flags: Mapping[str, Any],
        kafka_config: Path | None = None,
    ) -> None:
        self._sources, self._options = hosting.declarations(*streams), _reading_options(flags)
        self.places = self._by_source(arguments or ([] if sys.stdin.isatty() else [STANDARD_INPUT]), self._sources)
        self.histories: dict[str, list[str]] = {}
        self._kafka_config, self._rows_of = kafka_config, dict[str, int]()
        for name, places in self.places.items():
            if not places:
                raise UsageError(f"The source {name!r} has no input. Give a file after the script, as in {name}=FILE.")
        if self._all.count(STANDARD_INPUT) > 1:
            raise UsageError("Standard input can be read only once.")

    def begin_with(self, histories: Sequence[str], until: str | None) -> None:
        """Each history comes before its source's feed, up to that time."""
        if bool(histories) != (until is not None):
            raise UsageError("Give both --backfill and --backfill-until, the time at which the live input takes over.")
        found = self._by_source(histories, [name for name, source in self._sources.items() if source.kind != "table"])
        self.histories, self._cut = {name: places for name, places in found.items() if places}, time(until)

    def _by_source(self, arguments: Sequence[str], sources: Iterable[str]) -> dict[str, list[str]]:
        places: dict[str, list[str]] = {name: [] for name in sources}
        for argument in arguments:
            name, has_name, place = argument.partition("=")
            if has_name and name in places:
                places[name].append(place)
            elif has_name and name.isidentifier() and not Path(argument).exists():
                raise hosting.unknown_name("source", name, places)
            elif len(places) == 1:
                next(iter(places.values())).append(argument)
            else:
                example = " ".join(f"{each}=FILE" for each in places)
                raise UsageError(f"The query has several sources, so name the input of each: {example}")
        return places

    @property
    def rows_read(self) -> int:
        """A source's rows count once, however many queries read them."""
        return sum(list(self._rows_of.values()))

    @property
    def _all(self) -> list[str]:
        return [place for places in (*self.places.values(), *self.histories.values()) for place in places]

    @property
    def has_topics(self) -> bool:
        return any(place.startswith("kafka://") for place in self._all)

    @property
    def has_pipe(self) -> bool:
        return STANDARD_INPUT in self._all

    def require_untouched(self, *outputs: Path | None) -> None:
        for output in outputs:
            if output and output.resolve() in {Path(place).resolve() for place in self._all}:
                raise UsageError(f"{output} is an input. Write the output elsewhere.")

    @property
    def has_reading_flags(self) -> bool:
        return bool(self._options)

    def topic_of(self, name: str) -> kafka.Topic | None:
        is_topic = any(place.startswith("kafka://") for place in self.places[name])
        return self._feed(name, self.places[name]) if is_topic else None

    def files_of(self, name: str) -> FileData:
        """By absolute paths, for other processes to read. Call it while standard input is `spooled`."""
        places = self._with_spool(self.places[name])
        return self._fitted(name, [each if is_remote(each) else local_path(each).absolute() for each in places])

    @contextlib.contextmanager
    def whole(self) -> Iterator[dict[str, BatchData]]:
        if self.has_topics:
            raise UsageError("A topic cannot be read whole. Save its messages to a file first.")
        with self.spooled():
            yield {name: self._read(name, self._with_spool(places)) for name, places in self.places.items()}

    def _with_spool(self, places: Sequence[str]) -> list[str | Path]:
        return [self._spool if each == STANDARD_INPUT else each for each in places]

    @contextlib.contextmanager
    def spooled(self) -> Iterator[None]:
        """Puts standard input into a file meanwhile, because text is read twice."""
        with tempfile.TemporaryDirectory() as folder:
            self._spool = spooled = Path(folder) / "standard input"
            if self.has_pipe:
                with spooled.open("wb") as file:
                    shutil.copyfileobj(sys.stdin.buffer, file)
            try:
                yield
            except tp.DataError as error:
                error.args = (str(error).replace(repr(str(spooled)), spooled.name),)
                raise

    def feeds(self) -> dict[str, Any]:
        feeds: dict[str, Any] = {
            name: self._read(name, places) if self._sources[name].kind == "table" else self._feed(name, places)
            for name, places in self.places.items()
        }
        for name, places in self.histories.items():
            feeds[name] = Backfill(_Unopened(functools.partial(self._read, name, places)), feeds[name], self._cut)
        return feeds

    def _read(self, name: str, paths: Sequence[str | Path]) -> BatchData:
        return _Counted(self._fitted(name, paths), name, self._rows_of)

    def _fitted(self, name: str, paths: Sequence[str | Path]) -> FileData:
        options, source = dict(self._options), self._sources[name]
        if len(self.places) > 1 and "schema" in options:  # each column is in only some of the files
            options["schema"] = {column: kind for column, kind in options["schema"].items() if column in source.named}
        return cast(FileData, files.read(paths, **options)).fitted_to(source)

    def _feed(self, name: str, places: list[str]) -> Any:
        if len(places) > 1:
            raise UsageError(f"The source {name!r} can follow only one file, folder or topic.")
        if places[0].startswith("kafka://"):
            return topics.feed_at(places[0], self._kafka_config)
        if local_path(places[0]).is_dir():
            return Folder(places[0], **self._options)
        if places[0] == STANDARD_INPUT:
            return Pipe(sys.stdin.fileno(), feed_options(self._options, "A pipe"))  # type: ignore[arg-type]
        if not Path(places[0]).exists():
            files.read(places[0])  # says what was meant
        return GrowingFile(places[0], **self._options)


class _Counted(BatchData):
    def __init__(self, data: BatchData, source: str, counts: dict[str, int]) -> None:
        self._data, self._source, self._counts = data, source, counts

    @property
    def schema(self) -> pa.Schema:
        return self._data.schema

    def _batches(self, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        rows = 0
        for batch in self._data:
            rows += len(batch)
            self._counts[self._source] = max(self._counts.get(self._source, 0), rows)
            yield batch


class _Unopened(BatchData):
    """A history is not looked at once a checkpoint is past it, and so may be deleted by then."""

    def __init__(self, read: Callable[[], BatchData]) -> None:
        self._read = functools.cache(read)

    @property
    def schema(self) -> pa.Schema:
        return self._read().schema

    def _batches(self, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        return iter(self._read())


def _reading_options(flags: Mapping[str, Any]) -> dict[str, Any]:
    options = dict(flags)
    options["format"], types = options.pop("input_format"), pairs("--type", options.pop("types") or [])
    for kind in types.values():
        if kind not in _TYPES:
            raise hosting.unknown_name("type", kind, _TYPES)
    options |= {"missing": flags["missing"] or None, "schema": {name: _TYPES[k] for name, k in types.items()} or None}
    options["names"] = flags["names"].split(",") if flags["names"] else None
    options |= {"delimiter": "\t"} if options["delimiter"] in ("tab", r"\t") else {}
    return {name: value for name, value in options.items() if value is not None}
