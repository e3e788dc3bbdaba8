"""One query's window: it takes its share of a reader's output, and works out its CTI.

The slices that it reads are those of the operator before it, if other windows could share them. A window that keeps
its events has slices of its own, and takes them through each step itself.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pyarrow as pa

from temporal.model.batch import Batch, Progress, Shape
from temporal.model.time import BEGINNING
from temporal.operators.base import Operator, Saved, Standing, saved_ints
from temporal.operators.state.keyed_events import NO_ROW
from temporal.operators.state.saving import prefixed, saved_events, unprefixed
from temporal.operators.windows.output import Subscription
from temporal.operators.windows.reader import WindowReader
from temporal.operators.windows.slices.saved import keyed_table, loaded_keys
from temporal.operators.windows.slicing import SlicingOperator
from temporal.operators.windows.upgrades import require_same_spans, save_open_spans, with_stale_checksums
from temporal.query.nodes import EPISODE


class WindowOperator(Operator):
    """`origins` has, for each column of the output, its name in the reader's."""

    def __init__(
        self,
        shape: Shape,
        origins: Mapping[str, str],
        reader_for: Callable[[SlicingOperator], WindowReader],
        first_whole: int = BEGINNING,
        own_slices: SlicingOperator | None = None,
    ) -> None:
        self.shape, self._origins, self._reader_for, self._own = shape, origins, reader_for, own_slices
        self._subscription, self._promised = Subscription(first_whole), BEGINNING

    def connect(self, inputs: Sequence[Operator | None]) -> None:
        slices = self._own or inputs[0]
        assert isinstance(slices, SlicingOperator)
        reader = self._reader_for(slices)
        # Changes are netted for each key, and keys that differ only in their episodes look alike.
        self.gives_net_changes = EPISODE not in slices.store.keys.names
        self._slices, self._assigner, self._reader = (
            slices,
            reader.assigner,
            slices.subscribe(reader, self._subscription),
        )

    def disconnect(self) -> None:
        self._slices.unsubscribe(self._reader, self._subscription)

    def check(self, batches: list[Batch], progress: Progress) -> None:
        if self._own:
            self._own.check(batches, progress)

    def receive(self, port: int, batch: Batch) -> Batch | None:
        return self._slices.receive(port, batch)

    def advance(self, *inputs: Progress) -> tuple[list[Batch], Progress]:
        (progress,), subscription, output = inputs, self._subscription, []
        if self._own:
            self._own.advance(progress)
            self.busy = self._own.busy
        if subscription.error:
            raise subscription.error
        if subscription.output:
            output, subscription.output = list(map(self._named, subscription.output)), []
        if not self._slices.busy:
            self._promised = max(self._promised, self._reader.promise(self._assigner, progress.cti))
        return output, self._reader.passed_on(self._assigner, progress.with_cti(self._promised))

    def standing(self, *inputs: Standing) -> list[Batch]:
        keys = self._slices.store.keys
        owners, results, _ = self._reader.output.emitted.shown(keys.ids(), self._subscription.number)
        table = pa.table({"start": results.start, "end": results.end} | prefixed("payload", results.payload))
        shown, first = [], 0
        for chunk in filter(len, table.to_batches()):
            payload = keys.values(owners[first : (first := first + len(chunk))])
            payload |= unprefixed("payload", self._reader.calculator.schema, chunk)
            shown.append(self._named(Batch(saved_ints(chunk, "start"), saved_ints(chunk, "end"), None, payload)))
        return shown

    def kept_columns(self, port: int) -> Sequence[str] | None:
        return self._own.kept_columns(port) if self._own else None

    def state_size(self) -> tuple[int, int]:
        return self._own.state_size() if self._own else (0, 0)

    def stats(self) -> dict[str, object]:
        return self._slices.calculator.stats()

    def save(self) -> Saved:
        store, reader, keys = self._slices.store, self._reader, self._slices.store.keys.ids()
        owners, results, fields = reader.output.emitted.shown(keys, self._subscription.number)
        results = results.with_payload(
            {k: results.payload[v] for k, v in self._origins.items() if v in results.payload}
        )
        # A new version of a module must not speak up in a window that has said nothing before the CTI.
        running = keys if reader.policy.runs_with_cti else keys[:0]
        silent, marks = reader.output.emitted.silent(running, self._subscription.number)
        return {
            "silent": keyed_table(store, silent, None, **marks),
            "progress": list(reader.schedule.now),
            "promised": self._promised,
            "keys": keyed_table(
                store, keys, None, **{name: reader.timers.times[name][keys] for name in reader.timers.saved}
            ),
            **save_open_spans(self._assigner, store, reader.schedule.settled),
            "emitted": keyed_table(store, owners, results, **fields),
            **store.frontier.save(),
            **(self._own.save() | self._own.calculator.save() if self._own else {}),
        }

    def load(self, saved: Saved) -> None:
        """Shared slices must have been loaded. A restore adds the modules that are `upgraded`."""
        store, reader, self._promised = self._slices.store, self._reader, saved["promised"]
        store.frontier.load(saved)
        if self._own:
            self._own.load(saved)
            self._own.calculator.load(saved)
        for keys, fields in loaded_keys(store, saved["keys"], *reader.timers.saved):
            reader.reserve()
            for name, times in zip(reader.timers.saved, fields, strict=True):
                reader.timers.times[name][keys] = times
        emitted, names = reader.output.emitted, {origin: name for name, origin in self._origins.items()}
        schema = pa.schema([field.with_name(names[field.name]) for field in emitted.payloads.schema])
        shown, upgraded = saved["emitted"], saved.get("upgraded")
        if upgraded and not reader.calculator.depends_on_earlier_windows:
            shown = with_stale_checksums(shown, self._promised)
        for keys, results, (final_at, checksum) in saved_events(store.keys, schema, shown, "final_at", "checksum"):
            rows = emitted.payloads.append({self._origins[k]: v for k, v in results.payload.items()}, len(keys))
            query = np.full(len(keys), self._subscription.number)
            emitted.record(keys, final_at, rows, checksum, query, results.start, results.end)
        for keys, (final_at, checksum) in loaded_keys(store, saved.get("silent", pa.table({})), "final_at", "checksum"):
            nothing, query = np.full(len(keys), NO_ROW), np.full(len(keys), self._subscription.number)
            emitted.record(keys, final_at, nothing, checksum, query, nothing, nothing)
        reader.cover(np.flatnonzero(store.table.in_use))
        reader.restart(Progress(*saved["progress"]), self._promised)
        reader.timers.on_cti.wake(store.keys.ids())
        if upgraded:
            require_same_spans(saved, self._assigner, store, reader.schedule.settled)

    def _named(self, changes: Batch) -> Batch:
        return changes.with_payload({name: changes.payload[origin] for name, origin in self._origins.items()})
