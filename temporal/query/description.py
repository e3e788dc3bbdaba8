"""A query as plain data, by which stored state knows it, and the differences between two such descriptions.

Snapshots hold these words and the names of the nodes' fields. A field at its default is left out, so that a new option
does not change an old query's description.
"""

import functools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import attrs
import pyarrow as pa

import udm
from temporal.model.time import Duration
from temporal.query import binary, figure_terms, figures, nodes, patterns, sequences, steps, terms, windows
from temporal.query.aggregates import Aggregate, Aggregated
from temporal.query.modules import ModuleRef
from temporal.query.nodes import Node
from temporal.query.parameters import value_text
from temporal.query.window_node import Window

Description: TypeAlias = dict[str, Any]
"""One operator: its word, the places of its inputs, its options as text, and its modules."""

_WORDS: dict[type, str] = {
    nodes.Source: "source",
    nodes.Transform: "transform",
    nodes.ShiftTime: "shift_time",
    nodes.WithDuration: "with_duration",
    nodes.ToPoints: "to_points",
    nodes.ToEdges: "to_edges",
    binary.Union: "union",
    binary.Join: "join",
    binary.BandJoin: "band_join",
    binary.AsofJoin: "asof_join",
    binary.ClipBy: "clip_by",
    sequences.Merge: "merge",
    sequences.SkipFirst: "skip_first",
    sequences.DistinctWithin: "distinct_within",
    sequences.Top: "top",
    sequences.Scan: "scan",
    sequences.Fill: "fill",
    patterns.Match: "match",
    patterns.Pattern: "pattern",
    Window: "window",
    figures.Figures: "figures",
    figures.WindowJoin: "window_join",
    figure_terms.Shifted: "shifted",
    figure_terms.Smoothed: "ewm_mean",
    figure_terms.Over: "over",
    figure_terms.TieRank: "tie_rank",
    steps.Where: "where",
    steps.Project: "select",
    steps.Rename: "rename",
    steps.Drop: "drop",
    steps.Explode: "explode",
    steps.Unnest: "unnest",
    steps.Prune: "keep",
    terms.PreviousValue: "prev",
    terms.Reference: "ref",
    terms.UserFunction: "call",
    Aggregated: "aggregate",
    windows.Hopping: "hopping",
    windows.Snapshot: "snapshot",
    windows.Count: "count",
    windows.Calendar: "calendar",
    windows.Session: "session",
    windows.Rows: "rows",
    windows.Trailing: "trailing",
    windows.Delimited: "delimited",
    windows.Band: "band",
    windows.LastRows: "last_rows",
    windows.UserWindow: "window_type",
}
_DECLARATIONS = ("incremental", "time_sensitive", "commutative", "compiled", "time_bound", "combine")


def written_operators(plan: Node) -> dict[Node, int]:
    """The place of each operator in the plan's description. Inputs come first."""
    return {node: place for place, node in enumerate(each for each in plan.walk() if each.is_described)}


def describe(plan: Node) -> list[Description]:
    places = written_operators(plan)

    def place_of(node: Node) -> int:
        return places[node] if node.is_described else place_of(node.inputs[0])

    return [_described(node) | {"inputs": list(map(place_of, node.inputs))} for node in places]


def differences(was: list[Description], now: list[Description]) -> Iterator[str]:
    """What has changed between two descriptions of a query, each as a clause."""
    if [(each["operator"], each["inputs"]) for each in was] != [(each["operator"], each["inputs"]) for each in now]:
        before, after = (", ".join(each["operator"] for each in side) for side in (was, now))
        yield f"its operators were {before} and are now {'connected differently' if before == after else after}"
        return
    for place, (old, new) in enumerate(zip(was, now, strict=True)):
        where = f"in operator {place + 1}, the {new['operator']}, "
        yield from changes(old["options"], new["options"], where)
        for before, after in zip(old["modules"], new["modules"], strict=False):
            if before["name"] == after["name"]:
                module = f"{where}module {after['name']!r}: "
                yield from changes(before["declares"], after["declares"], module)
                yield from changes(before["parameters"], after["parameters"], f"{module}parameter ")


def changes(was: Mapping[str, object], now: Mapping[str, object], prefix: str = "") -> Iterator[str]:
    for name in {**was, **now}:
        if was.get(name) != now.get(name):
            yield f"{prefix}{name} was {was.get(name, 'not given')} and is now {now.get(name, 'not given')}"


def aggregate_names(aggregates: Iterable[Aggregate]) -> dict[Aggregate, str]:
    """The name under which each aggregate's partial results are stored. Those that read alike are numbered."""
    names, seen = {}, Counter[str]()
    for aggregate in dict.fromkeys(aggregates):
        seen[name := text_of(aggregate)] += 1
        names[aggregate] = name if seen[name] == 1 else f"{name} #{seen[name]}"
    return names


def text_of(part: object) -> str:
    """A part of a plan, such as a step or an aggregate, with the parameters of its modules."""
    modules: list[dict[str, Any]] = []
    text = _text(part, modules)
    return text + "".join(f", {k}={v}" for module in modules for k, v in sorted(module["parameters"].items()))


def given_fields(part: Any) -> dict[str, Any]:
    """The fields of a plan's part that bear on its state, and are not at their defaults."""
    fields = [(field, getattr(part, field.name)) for field in attrs.fields(type(part))]
    return {
        field.name: value
        for field, value in fields
        if field.metadata.get("shapes_state", True)
        and not (type(value) is type(field.default) and value == field.default)
    }


def _described(node: Node) -> Description:
    modules: list[dict[str, Any]] = []

    text = functools.partial(_text, modules=modules)
    options = {}
    for name, value in sorted(given_fields(node).items()):
        if name == "aggregates":
            options[name] = ", ".join(column for column, _ in value)
            options |= {f"aggregate {column!r}": text(aggregate) for column, aggregate in value}
        elif name == "pattern":
            options |= {f"the pattern's {field}": text(each) for field, each in sorted(given_fields(value).items())}
        elif not isinstance(value, Node):
            options[name] = text(value)
    return {"operator": _word(node), "options": options, "modules": modules}


def _text(part: Any, modules: list[dict[str, Any]]) -> str:
    """A part of a plan as text. Adds the modules that it meets to `modules`."""
    text = functools.partial(_text, modules=modules)
    match part:
        case ModuleRef():
            modules.append({"name": part.name, "declares": _declarations(part), "parameters": part.parameters})
            return part.name
        case terms.Column():
            return f"col({part.name!r})"
        case terms.Literal():
            return value_text(part.value)
        case terms.Builtin() if not part.function[0].isalpha() and len(part.operands) == 2:
            return f"({text(part.operands[0])} {part.function} {text(part.operands[1])})"
        case terms.Builtin():
            return f"{part.function}({', '.join(map(text, (*part.operands, *part.options)))})"
        case tuple():
            return f"[{', '.join(map(text, part))}]"
        case Duration():
            return str(part)
        case pa.Schema():
            return text(tuple((field.name, str(field.type)) for field in part))
    if not attrs.has(type(part)):
        return value_text(part)
    fields = given_fields(part)
    word = fields.pop("function") if isinstance(part, Aggregate) else _word(part)
    return f"{word}({', '.join(f'{name}={text(value)}' for name, value in sorted(fields.items()))})"


def _declarations(reference: ModuleRef) -> dict[str, str]:
    """What a module says of itself that decides which state is kept for it."""
    module, version = reference.module, reference.loaded.version
    declared = {name: "declared" for name in _DECLARATIONS if getattr(module, name, False)}
    declared |= {"mergeable": "declared"} if isinstance(module, udm.MergeableUDA) else {}
    reads = getattr(module, "reads", None)
    return declared | ({} if reads is None else {"reads": ", ".join(reads)}) | ({"version": version} if version else {})


def _word(part: object) -> str:
    return next(_WORDS[kind] for kind in type(part).__mro__ if kind in _WORDS)
