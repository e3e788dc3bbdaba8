"""Describes the stages of a query as text."""

from temporal.hosting import live
from temporal.hosting.pushdown import Pushdown
from temporal.hosting.stages import Exchange, Placement, Spread, Stage, sources_by_port
from temporal.hosting.stripes import Stripes
from temporal.query.nodes import Source


def describe(last: Stage | live.Stage) -> str:
    """Each stage, inputs first: how its input is spread, and what it runs."""
    lines: list[str] = []
    numbers: list[int] = []
    unit, first = ("bucket", last._cut) if isinstance(last, live.Stage) else ("partition", last)

    def draw(stage: Stage) -> int:
        senders, sources = [draw(each) for each in stage.inputs], sources_by_port(stage._plan)
        numbers.append(len(numbers) + 1)
        lines.append(f"stage {numbers[-1]}, {_extent(stage, sources, unit)}")
        for sender, source in zip(senders, sources, strict=False):
            assert isinstance(source, Exchange)
            lines.append(f"  from stage {sender}, {_spread(source.placement)}")
        lines.extend(f"  {node}" for node in stage._plan.walk() if not isinstance(node, Exchange))
        return numbers[-1]

    draw(first)
    return "\n".join(lines)


def _extent(stage: Stage, sources: list[Source], unit: str) -> str:
    if stage.source and unit == "bucket" and sources[0].max_jump is not None:
        return "in ONE bucket, because max_jump compares each row with the next"
    if stage.source and (sources[0].is_static or not (unit == "bucket" or stage.source.together_by)):
        return "where the rows lie" + _pushed(stage.source.pushdown)
    keyless = [each for each in sources if isinstance(each, Exchange) and each.placement == ()]
    if keyless:
        reader = next(node for node in stage._plan.walk() if keyless[0] in node.inputs)
        return f"in ONE {unit}, because this has no keys to split by: {reader}"
    return f"in {stage.partitions} {unit}{'s' * (stage.partitions > 1)}"


def _pushed(pushdown: Pushdown | None) -> str:
    if pushdown is None:
        return ""
    done = ["filtered them"] * bool(pushdown.conditions) + ["folded them into slices"] * bool(pushdown.slicing)
    return f", once the host has {' and '.join(done)}"


def _spread(placement: Placement) -> str:
    if isinstance(placement, Spread):
        return "evenly" if placement is Spread.ANYWHERE else "to all"
    if isinstance(placement, Stripes):
        return f"by {''.join(f'{key}, ' for key in placement.keys)}time range ({placement.count} stripes)"
    return f"by {', '.join(placement)}" if placement else "all together"
