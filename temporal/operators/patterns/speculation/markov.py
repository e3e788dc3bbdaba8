"""Learns how likely a partial match is to complete.

It is a Markov chain with a step for each event. A state is how many events a match still needs, in at most `LEVELS`
levels. Level 0 is complete, and the last is abandoned.
"""

import numpy as np

from temporal.model.compiled import IntTable

LEVELS = 32
SMOOTHING = 0.7
"""The weight of the latest counts against all before them."""


class CompletionModel:
    def __init__(self, shortest: int) -> None:
        needed = shortest - np.arange(max(shortest, 1))
        self.levels = np.maximum(-(-needed * min(shortest, LEVELS) // max(shortest, 1)), 1)
        """For each number of bound events."""
        states = int(self.levels[0]) + 2
        self._is_known, self._powers = np.zeros(states, np.bool_), [np.eye(states)]

    def new_counts(self) -> IntTable:
        return np.zeros(self._powers[0].shape, np.int64)

    def learn(self, moves: IntTable) -> None:
        totals, transitions = moves.sum(axis=1), self._powers[0].copy()
        seen = totals > 0
        weight = np.where(self._is_known[seen], SMOOTHING, 1.0)[:, None]
        transitions[seen] = weight * moves[seen] / totals[seen, None] + (1 - weight) * transitions[seen]
        self._is_known, self._powers = self._is_known | seen, [transitions]

    def probability(self, bound: int, events_left: int) -> float:
        level = self.levels[min(bound, len(self.levels) - 1)]
        if not self._is_known[level]:
            return 0.5
        while len(self._powers) < events_left.bit_length():
            self._powers.append(self._powers[-1] @ self._powers[-1])
        chances = np.eye(len(self._is_known))[level]
        for bit, power in enumerate(self._powers):
            if events_left >> bit & 1:
                chances = chances @ power
        return float(chances[0])
