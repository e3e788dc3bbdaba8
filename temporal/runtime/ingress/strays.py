"""Stray times: a row that is implausibly far ahead moves no clock until the rows after it confirm the jump.

starts   0  1  2  2099  3  4          2027  2027 ... 2027
front    0  1  2  2     3  4          4     4    ... 2027       after ten more
"""

from typing import NamedTuple

import numpy as np

from temporal.model.compiled import Bools, Ints, MutableInts, kernel
from temporal.model.time import BEGINNING, INFINITY, Clock

CONFIRMATIONS = 10


class Plausibility(NamedTuple):
    """A step is plausible up to `least`, or up to `factor` times the longest confirmed one if that is more."""

    least: int
    factor: int

    @classmethod
    def of(cls, clock: Clock, lateness: int) -> "Plausibility":
        if clock.ticks_per_second:
            return cls(min(max(86_400 * clock.ticks_per_second, 10 * lateness), INFINITY), 100)
        return cls(min(10**6 * max(lateness, 1), INFINITY), 10**6)

    def limit(self, longest_step: int) -> int:
        return min(max(self.least, self.factor * longest_step), INFINITY)


class Front(NamedTuple):
    """How far a source's rows have plausibly come. A push makes a new one, so a refused push changes nothing."""

    time: int = BEGINNING
    longest_step: int = 0
    unconfirmed: tuple[int, ...] = ()
    """The starts of the latest rows, if they were all far ahead."""

    def harmless_step(self, rule: Plausibility) -> int:
        """The longest step that is too short to be a jump, or to raise the limit on later ones."""
        return rule.limit(self.longest_step) // rule.factor

    def after(self, start: Ints, is_event: Bools, is_cti: Bools, cti: int, rule: Plausibility) -> tuple["Front", Ints]:
        """Also returns the time that each row moves the clock to, which is `BEGINNING` for a stray one."""
        times, front, row = np.where(is_event, start, BEGINNING), self, 0
        while row < len(start):
            state = np.array([front.time, front.longest_step, len(front.unconfirmed), cti])
            waiting = np.array([*front.unconfirmed, *[0] * (CONFIRMATIONS + 1 - len(front.unconfirmed))])
            row = _follow(start, is_event, is_cti, row, *rule, state, waiting, times)
            time, longest, count, cti = state.tolist()
            front = Front(time, longest, tuple(waiting[:count].tolist()))
            if count > CONFIRMATIONS:
                passed = np.sort(waiting)
                passed = passed[passed <= front._confirmed(passed, np.ones_like(passed), rule).time]
                front = Front(int(passed[-1]), max(longest, int(_steps(passed, max(time, cti)).max())))
                times[row - 1] = front.time
        return front, times

    def after_unordered(self, start: Ints, weights: Ints, cti: int, rule: Plausibility) -> "Front":
        """For rows that have no order, each start standing for `weights` of them. A majority confirms a jump."""
        order = np.argsort(start)
        start, weights = start[order], weights[order]
        known = int(start[0]) if self.time == BEGINNING else max(self.time, cti)
        reached = _reach(start, known, rule.limit(self.longest_step))
        if start[0] <= reached:
            front = Front(max(self.time, int(start[start <= reached][-1])), self.longest_step)
        else:
            start = np.concatenate([start, np.array(self.unconfirmed, np.int64)])
            weights = np.append(weights, np.ones(len(self.unconfirmed), np.int64))[order := np.argsort(start)]
            front, start = self, start[order]
        ahead = int(weights[start > reached].sum())
        if ahead > max(CONFIRMATIONS, int(weights.sum()) - ahead):
            return front._confirmed(start, weights, rule)
        return front._replace(unconfirmed=tuple(np.repeat(start, weights).tolist())) if front is self else front

    def _confirmed(self, start: Ints, weights: Ints, rule: Plausibility) -> "Front":
        """Goes to the median of sorted starts, and on at their usual pace, so a stray among them stays one."""
        median = int(start[np.searchsorted(np.cumsum(weights), weights.sum() // 2, "right")])
        steps = np.sort(_steps(start[1:], int(start[0])))
        longest = max(self.longest_step, int(steps[(len(steps) - 1) // 2]) if len(steps) else 0)
        return Front(_reach(start, median, rule.limit(longest)), longest)


def _steps(ascending: Ints, since: int) -> Ints:
    """The distance of each time from the one before, at most `INFINITY`."""
    times = np.append(since, np.maximum(ascending, since)).view(np.uint64)
    return np.minimum(np.diff(times), INFINITY).astype(np.int64)


def _reach(ascending: Ints, since: int, limit: int) -> int:
    """The last time that steps of at most `limit` lead to."""
    stop = np.append(_steps(ascending, since) > limit, True).argmax()
    return int(ascending[:stop].max(initial=since))


@kernel
def _follow(
    start: Ints,
    is_event: Bools,
    is_cti: Bools,
    first: int,
    least: int,
    factor: int,
    state: MutableInts,
    waiting: MutableInts,
    times: MutableInts,
) -> int:
    """Reads rows from `first` until a jump is confirmed, and returns the next row."""
    front, longest, count, cti, row = state[0], state[1], state[2], state[3], first
    while row < len(start) and count <= CONFIRMATIONS:
        if is_event[row]:
            known = max(front, cti)
            is_step = front != BEGINNING and start[row] > known
            step = np.int64(min(np.uint64(start[row]) - np.uint64(known), np.uint64(INFINITY))) if is_step else 0
            if step > least and (step - 1) // factor >= longest:
                waiting[count], times[row], count = start[row], BEGINNING, count + 1
            else:
                front, longest, count = max(front, start[row]), max(longest, step), 0
        elif is_cti[row]:
            cti = max(cti, start[row])
        row += 1
    state[0], state[1], state[2], state[3] = front, longest, count, cti
    return row
