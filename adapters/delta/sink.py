"""The sink for a Delta table. A batch is one commit, whose application transactions are its receipt."""

import contextlib
import functools
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import deltalake
import pyarrow as pa
from deltalake.exceptions import CommitFailedError, DeltaError, TableNotFoundError
from pyarrow import fs

import temporal as tp
from adapters.delta import schemas
from adapters.delta.data_files import DataFiles
from adapters.delta.file_writer import FileWriter, sync, with_inserts_written
from adapters.files.storage import is_remote, local_path, without_credentials
from adapters.tables import layouts
from adapters.tables.netting import Difference
from adapters.tables.parts import Prepare
from adapters.tables.sink import FOREIGN, HistorySink, Receipt
from temporal.hosting import values

PROPERTIES = {
    "delta.checkpointInterval": "10",
    # Delta's own 30 and 7 days are meant for a few commits an hour, not for one a second.
    "delta.logRetentionDuration": "interval 2 hours",
    "delta.deletedFileRetentionDuration": "interval 2 hours",
}
VACUUM_EVERY = 100
_RUN, _SEQUENCE = "spanwise-run", "spanwise.sequence"
_WALL_TIMES = "timestampNtz"


class DeltaSink(HistorySink):
    """Keeps the Delta table at `path` equal to the CHT so far, exactly once: `_start`, `_end` and the payload.

    `path` is a folder, or a URL that `deltalake` opens with the `storage_options`. The sink makes the table, and
    waits up to `retry_for` for storage that is away. With `allow_gap` it goes on with one that has lost results.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        storage_options: Mapping[str, str] | None = None,
        retry_for: str = "5m",
        allow_gap: bool = False,
    ) -> None:
        self._folder = None if is_remote(path) else local_path(path).absolute()
        self._address = self._folder.as_uri() if self._folder else os.fspath(path)
        self._shown = os.fspath(path) if self._folder else without_credentials(self._address)
        self._options = dict(storage_options or {})
        self._file_writer = FileWriter(self._address, self._options, self._folder)
        self._table: Any = None
        self._own_version: int | None = None
        super().__init__(f"The Delta table {self._shown!r}", retry_for=retry_for, allow_gap=allow_gap)

    def __repr__(self) -> str:
        return f"DeltaSink({self._shown!r})"

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[Receipt | None]:
        """The log is read afresh, since a table that was loaded earlier would not notice that it was replaced."""
        yield self._load()

    def _load(self) -> Receipt | None:
        if self._folder and not self._folder.is_dir():
            return FOREIGN if self._folder.exists() else None
        try:
            self._table = deltalake.DeltaTable(self._address, storage_options=self._options)
        except TableNotFoundError:  # a vacuum would delete whatever else is there
            found = self._file_writer.storage().get_file_info(fs.FileSelector("", allow_not_found=True))
            return FOREIGN if any(each.base_name != "_delta_log" for each in found) else None
        return self._receipt()

    def _receipt(self) -> Receipt:
        table = self._table
        if (run := table.transaction_version(_RUN)) is None:
            return FOREIGN
        if (sequence := table.transaction_version(f"spanwise-{self._writer}")) is None:
            return FOREIGN._replace(writer="another")
        protocol = table.protocol()
        if protocol.min_reader_version == 2 or set(protocol.reader_features or ()) - {_WALL_TIMES}:
            raise tp.DataError(
                f"{self._place} was given a feature that the sink cannot keep, such as deletion vectors or column "
                "mapping. Drop the feature, or write a new table with allow_gap=True."
            )
        layout = schemas.layout_of(pa.schema(table.schema().to_arrow()))
        return Receipt(self._writer, sequence, run, layout, self._is_intact())

    def _is_intact(self) -> bool:
        """A restore or an overwrite takes rows back, but leaves the application transactions as they were."""
        for commit in () if self._table.version() == self._own_version else self._table.history():
            if _SEQUENCE in commit:
                break
            operation, mode = commit.get("operation", ""), (commit.get("operationParameters") or {}).get("mode")
            is_emptied = operation == "DELETE" and not self._table.file_uris()
            if is_emptied or mode == "Overwrite" or re.search("RESTORE|REPLACE|TRUNCATE", operation):
                return False
        return True

    def _write(self, before: Receipt | None, after: Receipt, parts: Iterable[tuple[Difference, Sequence[Any]]]) -> int:
        schema = schemas.stored_schema(after.layout)
        is_retyped = before is not None and list(before.layout) != list(after.layout)[: len(before.layout)]
        if before is None:
            self._table = deltalake.DeltaTable.create(
                self._address,
                schema,
                configuration=PROPERTIES,
                storage_options=self._options,
                commit_properties=self._commit(after._replace(sequence=self._applied)),
            )
        elif before.layout != after.layout:
            self._prepare_for(schema, [] if is_retyped else list(schema)[len(before.layout) :])
        files, missed = self._files(), 0
        for number, (difference, written) in enumerate(parts):
            rows = (layouts.conformed(each, schema) for each in difference)
            missed += files.retype(*rows) if is_retyped and not number else files.rewrite(*rows)
            files.adopt(written)
        mode, version = "overwrite" if is_retyped else "append", self._table.version() + 1
        self._table.create_write_transaction(
            files.actions,
            mode,
            schema,
            commit_properties=self._commit(after),
            post_commithook_properties=deltalake.PostCommitHookProperties(cleanup_expired_logs=False),  # it is slow
        )
        self._own_version = version
        if self._folder:
            sync(self._folder / "_delta_log" / f"{version:020}.json")
        if after.sequence % VACUUM_EVERY == 0:
            self._table.update_incremental()
            self._table.cleanup_metadata()
            self._table.vacuum(dry_run=False, full=True)  # in full, for the files of commits that a crash cut short
        return missed

    def _preparation(self, layout: pa.Schema) -> Prepare:
        return functools.partial(with_inserts_written, self._file_writer, layout)

    def _prepare_for(self, schema: pa.Schema, added: list[pa.Field]) -> None:
        """Commits that change no row, and that a crash may leave without the batch's own."""
        alter, exclusive = self._table.alter, deltalake.CommitProperties(max_commit_retries=0)
        if schemas.has_wall_times(schema) and _WALL_TIMES not in (self._table.protocol().reader_features or ()):
            alter.add_feature(deltalake.TableFeatures.TimestampWithoutTimezone, True, commit_properties=exclusive)
        if added:
            alter.add_columns(deltalake.Schema.from_arrow(pa.schema(added)).fields, commit_properties=exclusive)

    def _commit(self, receipt: Receipt) -> Any:
        """The properties of a commit that records the receipt, and fails if another came since the log was read."""
        versions = {f"spanwise-{receipt.writer}": receipt.sequence, _RUN: receipt.run}
        transactions = [deltalake.Transaction(name, version) for name, version in versions.items()]
        return deltalake.CommitProperties({_SEQUENCE: receipt.sequence}, 0, transactions)

    def _files(self) -> DataFiles:
        return DataFiles(self._table, self._file_writer)

    def _column_type(self, kind: pa.DataType) -> pa.DataType:
        return schemas.column_type(kind)

    def _objection(self, rows: pa.Table) -> str | None:
        clash = schemas.case_clash(pa.struct(rows.schema))
        return clash and f"{clash}, which Delta ignores. Rename one"

    def _has_values(self, name: str) -> bool:
        return any(column.null_count < len(column) for column in self._files().column(name))

    def _try_widening(self, old: pa.Field, new: pa.DataType) -> None:
        (kind,) = schemas.stored_schema(pa.schema({old.name: new})).types
        for column in self._files().column(old.name):
            values.exact_cast(column, kind)

    def _failure(self, error: Exception, waited: float) -> tuple[str, bool] | None:
        if not (isinstance(error, DeltaError | OSError) or type(error) is Exception):
            return None
        words = re.split(r"\n\s*0: ", str(error))[0]  # a backtrace of Rust's may follow
        words = without_credentials(" ".join(re.sub(r"\x1b\[\d+m|↳", "", words).split()))
        for key, secret in self._options.items():
            words = words.replace(secret, "***") if secret and re.search("(?i)key|secret|token|pass", key) else words
        is_away = not self._folder and re.search("error sending request|timed out|status code: (429|5)", words)
        return words, isinstance(error, CommitFailedError) or bool(is_away)
