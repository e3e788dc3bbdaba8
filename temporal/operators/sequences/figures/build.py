"""Chooses the calculators of some figures. Aggregates over one frame share theirs."""

from collections import defaultdict
from collections.abc import Mapping

import pyarrow as pa

from temporal.model.columns import contains_type
from temporal.model.time import Clock
from temporal.operators.aggregates.combiner import Arguments
from temporal.operators.sequences.figures.calculator import Calculator, Neighbours, TieRanks
from temporal.operators.sequences.figures.combining import Checksums, RunningTotals, SlidingTotals
from temporal.operators.sequences.figures.frames import ALL_ROWS, Frame
from temporal.operators.sequences.figures.modules import ListedFrames, RollingFrames
from temporal.operators.sequences.figures.smoothing import ExponentialMeans
from temporal.query.aggregates import Aggregate
from temporal.query.figure_terms import Over, Shifted, Smoothed
from temporal.query.figures import Figures


def of_figures(node: Figures, arguments: Arguments, clock: Clock, emit: str) -> list[Calculator]:
    calculators, frames = list[Calculator](), defaultdict[Frame, dict[str, Aggregate]](dict)
    for name, figure in node.figures:
        fields = [arguments.schema.field(node.argument_columns[term]) for term in figure.arguments]
        match figure:
            case Shifted():
                calculators.append(Neighbours(name, fields[0], figure.by))
            case Smoothed():
                calculators.append(ExponentialMeans(name, figure, fields[0], clock))
            case Over():
                frames[_frame_of(figure, clock)][name] = figure.aggregate
            case _:
                calculators.append(TieRanks(name))
    for frame, aggregates in frames.items():
        calculators += of_aggregates(aggregates, frame, arguments, clock, emit)
    return calculators


def of_aggregates(
    aggregates: Mapping[str, Aggregate], frame: Frame, arguments: Arguments, clock: Clock, emit: str
) -> list[Calculator]:
    calculators = list[Calculator]()
    running, flat, holistic, listed = (dict[str, Aggregate]() for _ in range(4))
    for name, each in aggregates.items():
        if not each.needs_events:
            is_running = frame.counts_rows and frame.first == -ALL_ROWS and each.has_running_total
            (running if is_running else flat if each.has_running_total else holistic)[name] = each
        elif each.uda and each.uda.module.incremental and not each.uda.module.time_sensitive:
            calculators.append(RollingFrames(name, each, arguments, frame))
        else:
            listed[name] = each
    if running:
        calculators.append(RunningTotals(running, arguments, includes_own=frame.last == 0))
    if listed:
        calculators.append(ListedFrames(listed, arguments, frame, clock))
    calculators += [SlidingTotals(each, arguments, frame) for each in (flat, holistic) if each]
    floats = [f.name for each in calculators for f in each.schema if contains_type(f.type, pa.types.is_floating)]
    rounding = {
        name: each for name, each in aggregates.items() if name in floats and name not in running and _rounds(each)
    }
    return calculators + ([Checksums(rounding, arguments, frame)] if rounding and emit != "final" else [])


def _rounds(aggregate: Aggregate) -> bool:
    """Whether its result follows from its values in any order, but for the last digits of a float."""
    return aggregate.function in ("sum", "mean", "variance", "stddev", "call") and not aggregate.needs_order


def _frame_of(figure: Over, clock: Clock) -> Frame:
    if figure.length:
        return Frame.between(clock.ticks(figure.length, "over's size"), 0, figure.closed, counts_rows=False)
    frame = Frame.between(min(figure.rows or ALL_ROWS, ALL_ROWS), 0, figure.closed, counts_rows=True)
    return frame if figure.rows else frame._replace(first=-ALL_ROWS)
