"""A whole file in any format as blocks, under the names that the query wants."""

import codecs
import functools
import itertools
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import attrs
import pyarrow as pa

from adapters.files import json_documents
from adapters.files.base import File
from adapters.files.blocks import TEXT, Block
from adapters.files.columnar import ArrowFile, ParquetFile
from adapters.files.decoder import Decoder, declared_decimals, expected_names
from adapters.files.delta import DeltaTable
from adapters.files.json_records import JsonSplitter
from adapters.files.lines import Transcoder
from adapters.files.locating import Location
from adapters.files.options import Options
from adapters.files.reshaping import Reshaper
from adapters.files.spreadsheet import Spreadsheet
from temporal import hosting

BLOCK_BYTES = 1 << 22
_TABLES: dict[str, type[File]] = {"parquet": ParquetFile, "delta": DeltaTable, "arrow": ArrowFile, "xlsx": Spreadsheet}


def blocks_of(location: Location, name: str, options: Options, source: hosting.Declaration | None) -> Iterator[Block]:
    """`name` is how messages speak of the file."""
    reshaper = Reshaper(name, source, options)
    if location.format in _TABLES:
        file = _TABLES[location.format](location, options, expected_names(options, source))
        types = file.stored_types()
        routes, read = reshaper.routes(types), source.named if source and not source.reads_all else options.columns
        names = routes.stored_names(options.columns) or list(types)[:1]
        blocks = file.blocks(names, names if file.has_types else routes.stored_names(read)) if types else iter(())
    else:
        blocks = _one_ahead(_decoded(location, name, options, source))
    for block in blocks:
        constants = {k: v for k, v in location.constants.items() if block.columns and k not in block.columns}
        added = {name: pa.repeat(pa.scalar(value, TEXT), len(block)) for name, value in constants.items()}
        yield reshaper(attrs.evolve(block, columns=block.columns | added))


def _decoded(location: Location, name: str, options: Options, source: hosting.Declaration | None) -> Iterator[Block]:
    parts = _bytes_of(location)
    waiting = next(parts, b"")
    if location.format == "jsonl":
        text = Transcoder(options.encoding)
        if json_documents.is_document(waiting[: 1 << 12].decode(text.learn(waiting, is_start=True), "replace")):
            splitter = JsonSplitter(name, declared_decimals(options, source))
            unread = _after(location.start, itertools.chain([waiting], parts))
            yield from _document(location, name, _texts(location, text, unread), splitter)
            return
    decoder, passed = Decoder(name, location.format, options, source), location.start
    for part in itertools.chain(parts, [b""]):
        while True:
            # What was read before is still split, for the header, the encoding and the line numbers.
            block, used = decoder.decode(waiting[: passed or None], is_final=not part or 0 < passed <= len(waiting))
            yield from [block] if block is not None and not passed else []
            waiting, passed = waiting[used:], max(passed - used, 0)
            if not used or (part and len(waiting) <= decoder.limit):
                break
        waiting += part


def _after(start: int, parts: Iterable[bytes]) -> Iterator[bytes]:
    for part in parts:
        yield part[start:]
        start = max(start - len(part), 0)


def _one_ahead(blocks: Iterator[Block]) -> Iterator[Block]:
    """Splits each block while the one before it is being typed and pushed."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, blocks, None)
        while (block := coming.result()) is not None:
            coming = thread.submit(next, blocks, None)
            yield block


def _bytes_of(location: Location) -> Iterator[bytes]:
    try:
        with location.open() as stream:
            yield from iter(functools.partial(stream.read, BLOCK_BYTES), b"")
    except (pa.ArrowException, OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise location.error(f"it cannot be read: {str(error).rstrip('.')}. It may be cut short or damaged.") from None


def _texts(location: Location, text: Transcoder, parts: Iterable[bytes]) -> Iterator[str]:
    decoder = None
    for part in parts:
        text.learn(part, is_start=False)
        decoder = decoder or (codecs.getincrementaldecoder(text.encoding)() if text.encoding else None)
        try:
            yield decoder.decode(part) if decoder else part.decode()
        except UnicodeError:
            raise location.error(text.complaint) from None


def _document(location: Location, name: str, texts: Iterator[str], splitter: JsonSplitter) -> Iterator[Block]:
    records, first = json_documents.records_in_document(texts, location.error), 1
    while some := _some(records):
        place_of = functools.partial(lambda first, at: f"{name}, record {first + at}", first)
        yield splitter.block(pa.array(some, pa.binary()), place_of, {})
        first += len(some)


def _some(records: Iterator[str]) -> list[str]:
    some, size = list[str](), 0
    while size < BLOCK_BYTES and (record := next(records, "")):
        some.append(record)
        size += len(record)
    return some
