"""`max_jump`: one bad clock must not make all later rows late."""

from typing import NamedTuple

import numpy as np

from temporal.model.compiled import Bools, Ints, kernel
from temporal.model.time import BEGINNING
from temporal.runtime.ingress.arrivals import Arrivals
from temporal.runtime.ingress.strays import CONFIRMATIONS


class Sorted(NamedTuple):
    admitted: Arrivals
    rejected: Arrivals
    held: Arrivals


def sort_out_jumps(arrivals: Arrivals, reference: int, max_jump: int) -> Sorted:
    """`arrivals` begin with the rows that were held. `reference` is where the source was without them."""
    admitted, rejected, held = _sort_out(arrivals.rows.start, arrivals.is_event, reference, max_jump)
    return Sorted(arrivals.take(admitted), arrivals.take(rejected), arrivals.take(held))


@kernel
def _sort_out(start: Ints, is_event: Bools, reference: int, max_jump: int) -> tuple[Ints, Ints, Ints]:
    admitted, rejected, held = (np.empty_like(start), np.empty_like(start), np.empty(CONFIRMATIONS + 1, np.int64))
    admissions = rejections = waiting = 0
    for row in range(len(start)):
        is_ahead = start[row] > reference != BEGINNING and np.uint64(start[row]) - np.uint64(reference) > np.uint64(
            max_jump
        )
        if is_event[row] and is_ahead:
            held[waiting] = row
            waiting += 1
            if waiting > CONFIRMATIONS:
                for each in held:
                    admitted[admissions], reference = each, max(reference, start[each])
                    admissions += 1
                waiting = 0
            continue
        if is_event[row]:
            for place in range(waiting):
                rejected[rejections + place] = held[place]
            rejections, waiting, reference = rejections + waiting, 0, max(reference, start[row])
        admitted[admissions] = row
        admissions += 1
    return admitted[:admissions], rejected[:rejections], held[:waiting]
