"""Running results for `timestamps="time_bound"`: each window is cut at its members' starts.

window    [0 .................. 10)
events         2        5
pieces         [2,5)    [5,10)       each over the members that have started
"""

import numpy as np

from temporal.model.compiled import Ints
from temporal.model.ordering import run_starts, sort_order
from temporal.operators.windows.geometry.base import Cut


def running_pieces(windows: Cut, event_start: Ints) -> Cut:
    membership, window = windows.pairs()
    event = windows.event[membership]
    start = np.maximum(event_start[event], windows.start[window])
    order = sort_order(window, start)
    event, window, start = event[order], window[order], start[order]

    is_new = run_starts(window, start)
    whole, piece_start = window[is_new], start[is_new]
    anchor = windows.end[whole]
    end = anchor.copy()
    end[:-1] = np.where(whole[1:] == whole[:-1], piece_start[1:], anchor[:-1])
    stop = np.searchsorted(whole, window, "right")
    return Cut(windows.group[whole], piece_start, end, anchor, event, np.cumsum(is_new) - 1, stop)
