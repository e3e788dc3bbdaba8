"""Carries the saved state of a query's operators over to the edited query's, on plain data.

Both plans are described alike, as `save_operators` does it. Where the steps before an operator differ and its input
can be retracted, the old steps are kept as an earlier version. Stored events get nulls for the columns that are new.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from temporal.model.columns import HIDDEN, visible
from temporal.model.errors import SnapshotError
from temporal.model.time import BEGINNING
from temporal.operators.base import Saved, saved_ints
from temporal.query.binary import Join
from temporal.query.edits import Comparison, beneath, upgraded
from temporal.query.nodes import HoldEnds, Source
from temporal.query.window_node import Window
from temporal.query.windows import Snapshot
from temporal.runtime.checkpoint.filing import Address
from temporal.runtime.checkpoint.operator_states import parts_by_address, save_operators
from temporal.runtime.graph import Vertex, upstream_of
from temporal.runtime.jobs import Job

_NO_STATE: Saved = {"counts": [0, 0, 0, 0], "state": None}


class EditedStates:
    """`draft` is the edited query with operators that have no state. `refreshed` names the tables with other rows."""

    def __init__(
        self, query: Saved, states: list[Saved], draft: Job, comparison: Comparison, refreshed: Collection[str]
    ) -> None:
        assert draft.output is not None
        self._was, self._states, self._draft, self._refreshed = query["operators"], states, draft, refreshed
        self.operators = save_operators(draft, dict.fromkeys(upstream_of(draft.output), -1))
        self.mixing: list[str] = []
        """What would mix old with new, although the query as it is written does not show it."""
        self.reloaded: list[Address] = []
        """The joins that must be given their tables again."""
        self.held: list[Address] = []
        """The holds of the CTI after the last stateful operator, which must be told of the standing events."""
        self.has_new_tail = False
        is_partial = beneath(draft.description, len(draft.description) - 1)[0] not in comparison.places
        self._last_shared = comparison.places[max(comparison.places)] if is_partial else None
        # Where the unsettled results are known, they are issued anew, and the last steps need no earlier version.
        own = [each for each in upstream_of(draft.output)[1:] if _has_state(each) or query["shown"] is None]
        self._head = {each for vertex in own for each in upstream_of(vertex)} | (
            {draft.output} if query["shown"] is None else set()
        )

        self._old = dict(_by_role(query["operators"], lambda place: place))
        new = dict(_by_role(self.operators, lambda place: comparison.places.get(place, -1 - place)))
        for address, part in parts_by_address(self.operators).items():
            part["address"] = address
        for (key, copy), part in new.items():
            if part["role"] != "slices" or key[0] < 0:
                self._carry(key, copy, part, new)
        self._require_one_past(new.values())
        if query["shown"] is None:
            self._require_same_holds(new)
        for operator in self.operators:
            operator["parts"] = [part for part in operator["parts"] if part["role"] != "steps"]

    def _carry(self, key: tuple[int, str], copy: int, part: Saved, new: Mapping[Any, Saved]) -> None:
        address = part["address"]
        vertex, old = self._draft.vertices[address], self._former(key, copy)
        if key[0] < 0 or (key[0] == self._last_shared and key[1] == "held ends" and old is None):
            old = None  # it follows a shared window, and is new
            self.reloaded += [address] if _joins_table(vertex) else []
        elif isinstance(vertex.node, HoldEnds) and vertex not in self._head:
            self.held.append(address)
            self.has_new_tail |= old is None or not _same_steps(old["inputs"][0], part["inputs"][0])
            old = None
        elif old is None and isinstance(vertex.node, HoldEnds):
            raise SnapshotError("it now reads _end of events that can still change, before an operator with state")
        if old is None:
            part |= {"state": object(), "edited": _NO_STATE}
        elif isinstance(vertex.node, Window):
            slices = new.get(((key[0], "slices"), copy))
            self._carry_window(vertex, (old, self._former((key[0], "slices"), copy)), (part, slices))
            part["edited"]["state"]["upgraded"] = upgraded(self._was[key[0]], self._draft.description[address.operator])
        else:
            part |= {name: old[name] for name in ("state", "cut_off") if name in old}
            state = self._fed(vertex, old, part, self._states[old["state"]], {})
            part["edited"] = self._with_table(vertex, old, part, state)

    def _former(self, key: tuple[int, str], copy: int) -> Saved | None:
        """An operator that now runs twice has the same past in both copies."""
        return self._old.get((key, copy)) or self._old.get((key, 0))

    def _require_one_past(self, parts: Iterable[Saved]) -> None:
        pasts: dict[Vertex, object] = {}
        for part in (each for each in parts if isinstance(each["state"], int)):
            vertex = self._draft.vertices[part["address"]]
            has_past = _has_state(vertex) or any("edited" in each for each in part["inputs"])
            if pasts.setdefault(vertex, part["state"]) != part["state"] and has_past:
                raise SnapshotError(f"two operators with different pasts would now be one: {vertex.label}")

    def _require_same_holds(self, new: Mapping[Any, Saved]) -> None:
        if any(key[1] == "held ends" and (key, copy) not in new for key, copy in self._old):
            raise SnapshotError("it no longer reads _end of events that can still change")

    def _carry_window(self, vertex: Vertex, was: tuple[Saved, Saved | None], now: tuple[Saved, Saved | None]) -> None:
        """Each side is a window's own part and its slices. With an aggregate that needs events, it has one part."""
        (old, old_slices), (part, slices), node = was, now, vertex.node
        assert isinstance(node, Window)
        sees_more = isinstance(node.spec, Snapshot) or node.clip in ("left", "none") or node.stamping == "time_bound"
        if old["time_sensitive"] != part["time_sensitive"] and sees_more:
            raise SnapshotError(f"with or without a time-sensitive aggregate, {node.spec} settles at other times")
        old_keeper, keeper = old_slices or old, slices or part
        own, stored = self._states[old["state"]], self._states[old_keeper["state"]]
        renames = {column: part["arguments"].get(term) for term, column in old["arguments"].items()}
        renames = {before: after for before, after in renames.items() if before.startswith(HIDDEN)}
        store = {name: stored["state"][name] for name in ("slices", "partials", "events", "counted")}
        if keeper.get("as_points") and not old_keeper.get("as_points"):
            store["events"] = store["events"].set_column(1, "end", pc.add(store["events"]["start"], 1))
        reader = vertex.inputs[0] if slices else vertex
        stored = self._fed(reader, old_keeper, keeper, stored | {"state": store}, renames)

        # Each edit has a time of its own, since what its aggregates have missed is counted under that.
        latest = int(saved_ints(store["events"], "start").max(initial=max([BEGINNING, *old["since"].values()])))
        since = max(latest + 1, own["state"]["progress"][0])
        added = {name: since for name in part["aggregates"].values() if name not in old["aggregates"].values()}
        if added and "takes_retractions" in store["slices"].column_names and len(store["slices"]):
            raise SnapshotError("its aggregates all have an exact invert, so it has stored no events for another one")
        part |= {name: old[name] for name in ("state", "cut_off", "waits")} | {"since": old["since"] | added}
        origins = {name: column for column, name in old["aggregates"].items()}
        emitted = own["state"]["emitted"]
        results = {
            f"payload.{column}": emitted[f"payload.{origins[name]}"] if name in origins else pa.nulls(len(emitted))
            for column, name in part["aggregates"].items()
        }
        emitted = pa.table(dict(zip(emitted.column_names, emitted.columns, strict=True)) | results)
        if slices:
            slices |= {"state": old_keeper["state"], "since": part["since"], "edited": stored}
            slices["inverts"] = old_keeper.get("inverts", False)
            part["edited"] = own | {"state": own["state"] | {"emitted": emitted}}
        else:
            part["edited"] = own | {"state": own["state"] | stored["state"] | {"emitted": emitted}}

    def _fed(self, vertex: Vertex, old: Saved, part: Saved, saved: Saved, renames: Mapping[str, str | None]) -> Saved:
        """Gives the part's inputs their earlier versions, and returns its state in the present columns."""
        is_stateful = _has_state(vertex) and not _joins_table(vertex)
        for before, after in zip(old["inputs"], part["inputs"], strict=True):
            unstored = visible([name for name in after["columns"] if name not in before["columns"]])
            if is_stateful and unstored:
                self.mixing.append(f"it needs the columns {unstored}, which were not stored for: {vertex.label}")
            if is_stateful and before["filters"] != after["filters"]:
                was, now = (" and ".join(each["filters"]) or "none" for each in (before, after))
                self.mixing.append(f"the filters that run ahead of {vertex.label} were {was} and are now {now}")
            differs = not _same_steps(before, after) or bool(unstored) or old.get("as_points") != part.get("as_points")
            differs |= any(before != after for before, after in renames.items())
            if vertex not in self._head:
                self.has_new_tail |= differs
            elif before["steps"] is not None:
                recipe = {"steps": before["steps"], "columns": {name: name for name in before["columns"]}}
                earlier = self._states[before["state"]] if "state" in before else _NO_STATE
                state = earlier["state"] or {}
                if differs:
                    state = _superseded(state, recipe | {"as_points": bool(old.get("as_points"))})
                if "versions" in state:
                    versions = [_renamed(each, renames, after["columns"]) for each in state["versions"]]
                    after["edited"] = earlier | {"state": {"versions": versions}}
        names = {name for each in (vertex, *vertex.inputs) for name in each.shape.schema.names}
        names |= {f"{name}_right" for name in names} if isinstance(vertex.node, Join) else set()
        keys = {name: f"key.{name}" for name in names}
        if isinstance(vertex.node, Join):
            keys |= {name: f"key.{place}" for place, name in enumerate(vertex.node.left_keys)}
        return saved | {"state": _padded(saved["state"], keys, renames)}

    def _with_table(self, vertex: Vertex, old: Saved, part: Saved, saved: Saved) -> Saved:
        """A join begins afresh with other rows. It keeps the earlier ones if what they were joined with can change."""
        if not _joins_table(vertex):
            return saved
        (left, before), (_, after) = old["inputs"], part["inputs"]
        table = next(each.node.name for each in upstream_of(vertex.inputs[1]) if isinstance(each.node, Source))
        if table not in self._refreshed and _same_steps(before, after) and before["columns"] == after["columns"]:
            return saved
        self.reloaded.append(part["address"])
        return saved | {"state": None if left["steps"] is None else _superseded(saved["state"], {})}


def _same_steps(before: Saved, after: Saved) -> bool:
    return bool(before["text"] == after["text"] and before.get("versions", after["versions"]) == after["versions"])


def _has_state(vertex: Vertex) -> bool:
    return bool(vertex.operator and vertex.node and not (vertex.operator.is_pure or isinstance(vertex.node, HoldEnds)))


def _joins_table(vertex: Vertex) -> bool:
    return isinstance(vertex.node, Join) and vertex.node.right.is_static


def _by_role(operators: list[Saved], earlier_place: Callable[[int], int]) -> Iterator[tuple[Any, Saved]]:
    """The parts, by a key that transforms do not shift: the earlier place of an operator, the role, and a count."""
    copies = Counter[tuple[int, str]]()
    for address, part in parts_by_address(operators).items():
        if address.role != "steps":
            place = beneath(operators, address.operator)[0]
            yield ((earlier_place(place), address.role), copies[place, address.role]), part
            copies[place, address.role] += 1


def _superseded(state: Saved, recipe: Saved) -> Saved:
    """The state of a `Versions` in which what was current is an earlier version."""
    blank: Saved = {"state": None, "events": None, "recipe": {}, "unlisted": None}
    current, *earlier = state.get("versions") or [blank | {"state": state}]
    return {"versions": [blank, current | {"recipe": recipe}, *earlier]}


def _renamed(version: Saved, renames: Mapping[str, str | None], kept: Collection[str]) -> Saved:
    """An earlier version whose outcome has the names that its reader now stores. What that drops is gone for good."""
    if not version["recipe"]:
        return version
    names = {old: renames.get(new, new) for old, new in version["recipe"]["columns"].items()}
    return version | {"recipe": version["recipe"] | {"columns": {k: v for k, v in names.items() if v in kept}}}


def _padded(state: Any, names: Mapping[str, str], renames: Mapping[str, str | None]) -> Any:
    """The state with these columns in each table of events. `names` says where each is stored if it is a key."""
    if isinstance(state, dict):
        return {key: _padded(value, names, renames) for key, value in state.items()}
    if isinstance(state, list):
        return [_padded(value, names, renames) for value in state]
    if not (isinstance(state, pa.Table) and "start" in state.column_names):
        return state
    found = {f"{prefix}.{name}": pa.nulls(len(state)) for prefix in ("key", "payload") for name in names}
    found |= {f"payload.{name}": state[key] for name, key in names.items() if key in state.column_names}
    for name, column in zip(state.column_names, state.columns, strict=True):
        stored = name.removeprefix("payload.")
        found[f"payload.{renames[stored]}" if stored in renames else name] = column
    return pa.table(found)
