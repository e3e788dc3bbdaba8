"""Plans as text: for people, and as the fingerprint by which a snapshot knows its query."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np
import pyarrow as pa

from temporal.query.modules import ModuleRef, stable_text
from temporal.query.nodes import Node, Revisions
from temporal.query.patterns import Match, Previous
from temporal.query.sequences import Scan
from temporal.query.strategies import window_notes
from temporal.query.window_node import Window
from udm.windows import WindowType


def explain(
    outputs: Sequence[tuple[str, Node, str]], optimized: bool, notes: Mapping[str, list[str]] | None = None
) -> str:
    """Draws prepared plans, each given with its title and output mode. Inputs are indented. `notes` go by title."""
    distinct = {each for _, plan, _ in outputs for each in plan.walk()}
    readers = Counter([*(plan for _, plan, _ in outputs), *(i for each in distinct for i in each.inputs)])
    numbers: dict[Node, int] = {}
    lines = []

    def draw(each: Node, emit: str, indent: str) -> None:
        if each in numbers:
            lines.append(f"{indent}[shared #{numbers[each]}, as above]")
            return
        if readers[each] > 1:
            numbers[each] = len(numbers) + 1
        lines.append(f"{indent}{each}" + (f"  [shared #{numbers[each]}]" if each in numbers else ""))
        if isinstance(each, Window):
            lines.extend(f"{indent}| {note}" for note in window_notes(each, emit, optimized))
        if isinstance(each, Match):
            lines.extend(f"{indent}| {note}" for note in each.pattern.notes(optimized=optimized))
        if isinstance(each, Scan | Previous) and each.expire is None:
            lines.append(f"{indent}| keeps the state of every key; group_by(..., expire=) frees idle ones")
        for upstream in each.inputs:
            draw(upstream, emit, indent + "  ")

    for title, plan, emit in outputs:
        withholds = emit == "final" and plan.traits(emit).revisions != Revisions.NONE
        lines.append(f"{title}, emit={emit}" + (", behind a barrier until it is final" if withholds else ""))
        lines.extend(f"| {note}" for note in (notes or {}).get(title, ()))
        draw(plan, emit, "  ")
    return "\n".join(lines)


def fingerprints(plan: Node) -> dict[Node, str]:
    """For each node, a digest of the plan up to it that is the same in every process.

    Fields at their defaults are left out, so that a new option does not change an old query's digest.
    """
    digests: dict[Node, str] = {}

    def text(part: Any) -> str:
        if isinstance(part, Node) and part in digests:
            return digests[part]
        if isinstance(part, ModuleRef):
            settings = {} if part.module is not part.target else getattr(part.module, "__dict__", {})
            # A window type's state means nothing under other spans, so its lists and times count too.
            counted = object if isinstance(part.module, WindowType) else int | float | str
            plain = {k: v for k, v in settings.items() if isinstance(v, counted) and k[0] != "_"}
            return f"{part.show()}@{part.loaded.version}{stable_text(plain)}"
        if isinstance(part, tuple):
            return f"({','.join(map(text, part))})"
        if attrs.has(type(part)):
            fields = [(field, getattr(part, field.name)) for field in attrs.fields(type(part)) if _counts(field)]
            given = [f"{f.name}={text(v)}" for f, v in fields if v is not f.default and not _is_default(f, v)]
            return f"{type(part).__name__}({','.join(given)})"
        if isinstance(part, pa.Schema):  # what Arrow prints of these is no promise of its own
            return text(tuple((field.name, field.type) for field in part))
        return (
            str(part) if isinstance(part, pa.DataType) else repr(part.item() if isinstance(part, np.number) else part)
        )

    for each in plan.walk():
        own = hashlib.sha256(text(each).encode()).hexdigest()[:32]
        digests[each] = own if each.has_digest else digests[each.inputs[0]]
    return digests


def _counts(field: Any) -> bool:
    return bool(field.metadata.get("shapes_state", True))


def _is_default(field: Any, value: object) -> bool:
    return type(value) is type(field.default) and value == field.default
