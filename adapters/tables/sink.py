"""Applies each batch to a table exactly once.

A batch and its `Receipt` are committed together. Before each batch the receipt is read again, and so tells
a batch that is sent twice, a table that has gone back, and a second writer:

    receipt's sequence    below ours     ours         the batch's, from this run    any other
    means                 restored       apply it     its commit did get through    another runner
"""

import abc
import contextlib
import functools
import secrets
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa

import temporal as tp
from adapters.runner.batch_sinks import BatchSink, NumberedChanges
from adapters.tables import layouts
from adapters.tables.netting import Difference, netted
from adapters.tables.parts import Part, Parts, Prepare
from temporal import hosting

T = TypeVar("T")


class Receipt(NamedTuple):
    """What a table records of its last batch."""

    writer: str
    sequence: int
    run: int
    """Tells apart runners that began with copies of one checkpoint."""
    layout: pa.Schema
    is_intact: bool = True
    """False if the rows were seen to be emptied or replaced since."""


FOREIGN = Receipt("", 0, 0, pa.schema([]))
"""Stands for the receipt of a table that no sink made."""


class HistorySink(BatchSink):
    """Keeps a table equal to the canonical history so far. A subclass says how to read and write that table."""

    def __init__(self, place: str, *, retry_for: str, allow_gap: bool) -> None:
        """`place` names the table in messages, without any secret."""
        self._place, self._retry_for, self._allow_gap = place, hosting.seconds(retry_for, "retry_for"), allow_gap
        self._writer, self._run, self._applied, self._layout = "", 0, 0, pa.schema([])

    def connect(self, writer: str, delivered: int, emit: str) -> None:
        self._writer, self._run, self._applied = writer, secrets.randbits(62), delivered
        found = self._in_transaction(self._admit)
        if found > delivered + 1:
            raise self._overtaken()
        self._applied = max(found, delivered)

    def check(self, changes: NumberedChanges) -> None:
        if changes.sequence <= self._applied:
            raise self._overtaken()
        self._fitted(changes.table, self._layout, lambda test: self._in_transaction(lambda _: test()))

    def apply(self, changes: NumberedChanges, rest: Parts = lambda _: ()) -> None:
        """The `rest` of a large batch has the columns of `changes`, and goes into the same transaction."""
        if changes.sequence <= self._applied:
            return
        self._layout, missed = self._in_transaction(functools.partial(self._apply, changes, rest))
        self._applied = changes.sequence
        if missed:
            message = f"{self._place} lacked {missed:,} of the rows that were to be retracted. Were they deleted?"
            warnings.warn(message, tp.TemporalWarning, stacklevel=2)

    @abc.abstractmethod
    def _transaction(self) -> contextlib.AbstractContextManager[Receipt | None]:
        """Gives None if there is no table. A write inside it fails if another has come between."""

    @abc.abstractmethod
    def _write(self, before: Receipt | None, after: Receipt, parts: Iterable[tuple[Difference, Sequence[Any]]]) -> int:
        """Makes or alters the table as needed. Returns how many of the rows to delete were not there.

        Each part has the files that `_preparation` wrote for it.
        """

    def _preparation(self, layout: pa.Schema) -> Prepare:
        return Part

    @abc.abstractmethod
    def _column_type(self, kind: pa.DataType) -> pa.DataType:
        """The type in the layout for a portable type that is not nested."""

    @abc.abstractmethod
    def _objection(self, rows: pa.Table) -> str | None:
        """Why the table can never take these names or values, and the mend."""

    @abc.abstractmethod
    def _has_values(self, name: str) -> bool: ...

    @abc.abstractmethod
    def _try_widening(self, old: pa.Field, new: pa.DataType) -> None:
        """Raises `pa.ArrowInvalid` if a value in the table would change."""

    @abc.abstractmethod
    def _failure(self, error: Exception, waited: float) -> tuple[str, bool] | None:
        """For an error of the storage: its words without secrets, and whether to try again."""

    def _admit(self, receipt: Receipt | None) -> int:
        """Takes the table's layout and returns its sequence, unless it is another's or has lost rows."""
        if receipt and receipt.writer != self._writer:
            owner = "a runner with another checkpoint wrote it" if receipt.writer else "no checkpoint accounts for it"
            raise tp.DataError(f"{self._place} is there already, and {owner}. Drop it, or choose another table.")
        found = receipt.sequence if receipt else 0
        if (found < self._applied or (receipt and not receipt.is_intact)) and not self._allow_gap:
            fault = "was emptied, or restored to an earlier state" if receipt else "is not there"
            raise tp.DataError(
                f"{self._place} {fault}, so results that the checkpoint's runner wrote are missing. Put the table "
                "back, or start again with a new table and checkpoint. To go on without them, pass allow_gap=True."
            )
        self._layout = receipt.layout if receipt else pa.schema([])
        return found

    def _overtaken(self) -> tp.DataError:
        return tp.DataError(
            f"{self._place} holds later results than this checkpoint knows of. Either another runner has a copy of "
            "the checkpoint, or this is an old copy. Run only the newest, or write a new table with allow_gap=True."
        )

    def _apply(self, changes: NumberedChanges, rest: Parts, before: Receipt | None) -> tuple[pa.Schema, int]:
        if self._admit(before) > self._applied:
            if before and (before.run, before.sequence) == (self._run, changes.sequence):
                return before.layout, 0
            raise self._overtaken()
        difference = self._fitted(changes.table, self._layout, lambda test: test())
        after = Receipt(self._writer, changes.sequence, self._run, difference.inserted.schema)

        def parts() -> Iterator[tuple[Difference, Sequence[Any]]]:
            yield difference, ()
            for part in rest(self._preparation(after.layout)):
                yield self._fitted(part.changes, after.layout, lambda test: test()), part.files

        return after.layout, self._write(before, after, parts())

    def _fitted(
        self, changes: pa.Table, old: pa.Schema, with_table: Callable[[Callable[[], None]], None]
    ) -> Difference:
        """The batch's net effect, in a layout with room for it and for the table's rows. Columns are never dropped.

        `with_table` runs a test that reads the table, which only a change of type needs.
        """
        difference = netted(changes)
        given, kinds = difference.inserted.schema, {field.name: field.type for field in old}
        is_fine = getattr(given.field("_start").type, "unit", None) == "ns"

        def leaf(kind: pa.DataType) -> pa.DataType:
            return self._column_type(layouts.portable_type(kind, is_nanosecond_clock=is_fine))

        # Until a query knows its columns, its CTIs do not even tell its clock.
        for field in given if not old or len(given) > 2 or any(map(len, difference)) else ():
            had, kind = kinds.get(field.name, pa.null()), layouts.with_leaves(field.type, leaf)
            try:
                kind = layouts.with_leaves(layouts.common_type(had, kind), leaf)
                test = functools.partial(self._require_widening, pa.field(field.name, had), kind)
            except pa.ArrowTypeError:
                test = functools.partial(self._require_empty, pa.field(field.name, had), kind)
            if had not in (kind, pa.null()):
                with_table(test)
            kinds[field.name] = kind
        try:
            difference = Difference(*(layouts.conformed(rows, pa.schema(kinds)) for rows in difference))
        except pa.ArrowInvalid as error:
            raise self._refusal(f"{error}. Cast that column, for instance to int or str") from None
        if objection := layouts.objection(difference.inserted) or self._objection(difference.inserted):
            raise self._refusal(objection)
        return difference

    def _require_widening(self, old: pa.Field, new: pa.DataType) -> None:
        try:
            self._try_widening(old, new)
        except pa.ArrowInvalid as error:
            raise self._refusal(
                f"{old.name!r} would have to go from {old.type} to {new}, but {error}. Cast it, or give it a new name"
            ) from None

    def _require_empty(self, old: pa.Field, new: pa.DataType) -> None:
        if self._has_values(old.name):
            raise self._refusal(f"{old.name!r} holds {old.type}, and is now {new}. Cast it, or give it a new name")

    def _refusal(self, reason: str) -> tp.DataError:
        return tp.DataError(f"{self._place} cannot take these results: {reason}.")

    def _in_transaction(self, action: Callable[[Receipt | None], T]) -> T:
        """Tries again, at growing intervals, while the storage is away or locked."""
        began, pause, has_warned = time.monotonic(), 0.05, False
        while True:
            try:
                with self._transaction() as receipt:
                    return action(receipt)
            except tp.TemporalError:
                raise
            except Exception as error:
                waited = time.monotonic() - began
                if (failure := self._failure(error, waited)) is None:
                    raise
            # Raised out here, so that the error carries no trace of the storage's own, which may hold a secret.
            problem, may_pass = f"{self._place} cannot be written: {failure[0].rstrip('.')}.", failure[1]
            if not may_pass or waited >= self._retry_for:
                raise tp.DataError(f"{problem} Nothing is lost: mend that, and start the runner again.")
            if not has_warned:
                warnings.warn(f"{problem} Trying again.", tp.TemporalWarning, stacklevel=2)
            time.sleep(pause)
            pause, has_warned = min(2 * pause, 2), True
