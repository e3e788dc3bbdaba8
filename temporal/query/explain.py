"""Plans as text, for people."""

from collections import Counter
from collections.abc import Mapping, Sequence

from temporal.query.binary import AsofJoin, Correlation
from temporal.query.figures import Figures
from temporal.query.nodes import Keyed, Node, Revisions, Source
from temporal.query.patterns import Match, Previous
from temporal.query.per_key import first, key_columns
from temporal.query.sequences import Fill, Merge, Scan
from temporal.query.slices import Slices
from temporal.query.strategies import window_notes
from temporal.query.window_node import Window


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
        lines.extend(f"{indent}| {note}" for note in _progress_notes(each))
        if isinstance(each, Window):
            lines.extend(f"{indent}| {note}" for note in window_notes(each, emit, optimized))
        if isinstance(each, Match):
            lines.extend(f"{indent}| {note}" for note in each.pattern.notes(optimized=optimized))
        if isinstance(each, Figures):
            lines.extend(f"{indent}| {note}" for note in each.notes())
        keeps_keys = isinstance(each, Scan | Previous) or (isinstance(each, Match) and each.pattern.reads_previous)
        if keeps_keys and getattr(each, "expire", None) is None:
            lines.append(f"{indent}| keeps the state of every key; group_by(..., expire=) frees idle ones")
        if isinstance(each, Fill) and each.limit is None:
            holds = ", and an idle one holds the CTI" if each.interpolates else ""
            lines.append(f"{indent}| keeps the last result of every key{holds}; limit= frees idle ones")
        if isinstance(each, AsofJoin) and each.tolerance is None:
            kept = {
                "backward": "keeps the last right event of every key",
                "forward": "an unmatched event holds the CTI",
            }
            lines.append(f"{indent}| {kept[each.direction]}; tolerance= bounds that")
        if isinstance(each, Source) and each.kind == "upserts" and each.remember is None:
            lines.append(f"{indent}| keeps every id for ever, with its last row; remember= frees settled ones")
        if isinstance(each, Scan) and each.timed:
            lines.append(f"{indent}| timers fire as the {'CTI' if emit == 'final' else 'watermark'} passes them")
        for upstream in each.inputs:
            draw(upstream, emit, indent + "  ")

    for title, plan, emit in outputs:
        withholds = emit == "final" and plan.traits(emit).revisions != Revisions.NONE
        lines.append(f"{title}, emit={emit}" + (", behind a barrier until it is final" if withholds else ""))
        if withholds and (column := first(key_columns(plan).output)):
            lines.append(f"| releases each result by the CTI of its {column}")
        lines.extend(f"| {note}" for note in (notes or {}).get(title, ()))
        draw(plan, emit, "  ")
    return "\n".join(lines)


def _progress_notes(node: Node) -> list[str]:
    """Under `per_key=True`, which operators settle by key, and where the CTIs of the values are lost."""
    inputs, output = key_columns(node)
    if not output:
        lost = first(name for each in node.inputs for name in key_columns(each).output)
        return [f"goes by the least CTI, not that of each {lost}"] if lost and not any(inputs) else []
    is_stateful = isinstance(node, Keyed | Merge | Correlation) and not (
        isinstance(node, Slices) or node.inputs[-1].is_static
    )
    return [f"settles each {first(output)} by its own CTI"] if is_stateful else []
