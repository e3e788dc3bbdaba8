"""Fits the snapshot of a backfill to a service, whose output mode, names and feeds the backfill did not know.

The state of final output serves any mode, since final output only waits: its operators hold the same events, and have
given fewer results. Loaded into those of another mode, they give the rest in the first step. What the barrier has
withheld goes out with that.
"""

from collections.abc import Callable, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from temporal.hosting.backfill.assembling import AssembledEngine
from temporal.model.batch import Progress
from temporal.model.errors import SnapshotError
from temporal.operators.base import Saved
from temporal.operators.state.unsettled import UnsettledEvents
from temporal.query import optimizer
from temporal.query.description import Description, describe, differences, written_operators
from temporal.query.edits import SCREENING
from temporal.query.modules import ModuleRef
from temporal.query.nodes import Node, Source
from temporal.query.slices import Slices
from temporal.query.stream import Stream, plan_of
from temporal.query.uses import parts as parts_of
from temporal.query.window_node import Window
from temporal.runtime.checkpoint import container
from temporal.runtime.checkpoint.filing import Address
from temporal.runtime.checkpoint.format_2 import require_same_days
from temporal.runtime.checkpoint.operator_states import parts_by_address
from temporal.runtime.running import OnReject
from temporal.typing import Emit
from udm.modules import Aggregate, Fold, Operator


def adopted(
    snapshot: bytes,
    streams: Mapping[str, Stream],
    emit: Mapping[str, Emit],
    fitted: Callable[[Stream], Stream] = lambda stream: stream,
    on_reject: OnReject = None,
    **options: Any,
) -> bytes:
    """The snapshot of `merged`, for an engine with these named queries, one of which must be the backfill's.

    `fitted` gives a query as it runs, after `with_partitions`. The `options` are those of that engine.
    """
    _, saved = container.decode(snapshot)
    (query,) = saved["queries"]
    plans = {name: optimizer.resolve(plan_of(stream), options.get("repository")) for name, stream in streams.items()}
    name = _backfilled(query, plans)
    engine = AssembledEngine(fitted(streams[name]), emit[name], name, on_reject=on_reject, **options)
    job, parts = engine.job, parts_by_address(query["operators"])
    before = {node.name: node for node in plans[name].walk() if isinstance(node, Source)}
    partitioned: set[Node] = {now for name, now in job.sources.items() if now.progress_by != before[name].progress_by}
    sources = {
        name: _with_partition_column(saved["sources"][name], now) if now in partitioned else saved["sources"][name]
        for name, now in job.sources.items()
    }
    engine.load_sources(sources, saved["retained"])
    # `with_partitions` has put a step after each such source, which moves the places of the other operators.
    kept = (place for node, place in written_operators(job.resolved).items() if partitioned.isdisjoint(node.inputs))
    places = {new: old for old, new in enumerate(kept)}
    require_same_days(job, query, places, job.mailbox.shape.clock)

    def state_at(address: Address) -> Saved | None:
        is_last = address.role == "output"
        part = parts.get(address._replace(operator=len(places) - 1 if is_last else places.get(address.operator, -1)))
        return part and saved["states"][part["state"]]

    def states_of(address: Address) -> list[Saved]:
        state, node = state_at(address), job.vertices[address].node
        slices = state_at(address._replace(role="slices")) if address.role == "own" else None
        if state and slices and isinstance(node, Window) and node.strategy == "indexed":
            return [state | {"state": slices["state"] | state["state"]}]
        if state and isinstance(node, Slices) and node.as_points:  # final output may have kept the ends
            events = state["state"]["events"]
            points = events.set_column(events.schema.get_field_index("end"), "end", pc.add(events["start"], 1))
            return [state | {"state": state["state"] | {"events": points}}]
        if state and node is None and emit[name] != "final":
            _show_withheld(engine, state["state"])
            return []
        return [state] if state else []

    job.mailbox.load(query["unread"])
    engine.load_operators(states_of)
    return engine.caught_up()


def _backfilled(query: Saved, plans: Mapping[str, Node]) -> str:
    found = {
        name: list(differences(*(_comparable(each, plan) for each in (query["operators"], describe(plan)))))
        for name, plan in plans.items()
    }
    if found[name := min(found, key=lambda each: len(found[each]))]:
        raise SnapshotError(
            f"Query {name!r} is not the one that was backfilled: {'; '.join(found[name])}. Run that one once as it "
            "was, and edit it afterwards, or backfill this one into a new folder."
        )
    return name


def _comparable(query: list[Description], plan: Node) -> list[Description]:
    """Without what may change at the handover: sources' screening, and the versions of aggregates, UDOs and scans."""
    modules = (each for node in plan.walk() for each in parts_of(node) if isinstance(each, ModuleRef))
    free = {each.name for each in modules if isinstance(each.module, Aggregate | Operator | Fold)}

    def unversioned(module: Saved) -> Saved:
        return module | {"declares": module["declares"] | {"version": ""}} if module["name"] in free else module

    def plain(operator: Description) -> Description:
        ignored = SCREENING if operator["operator"] == "source" else ()
        options = {name: text for name, text in operator["options"].items() if name not in ignored}
        return operator | {"options": options, "modules": list(map(unversioned, operator["modules"]))}

    return list(map(plain, query))


def _with_partition_column(saved: Saved, source: Source) -> Saved:
    """Adds the partition column to a source. The history's events lack it, so it is no part of their names."""
    schema = saved["schema"].schema.append(pa.field(source.progress_by, pa.int64()))
    live = saved["live"] and saved["live"] | {"unnamed": [source.progress_by]}
    return saved | {"schema": schema.empty_table(), "live": live}


def _show_withheld(engine: AssembledEngine, barrier: Saved) -> None:
    mailbox = engine.job.mailbox
    if "times" in barrier:
        withheld = UnsettledEvents(mailbox.shape.schema, ends_move=True)
        withheld.load(barrier)
        mailbox.put([withheld.all()] if len(withheld) else [], Progress())
