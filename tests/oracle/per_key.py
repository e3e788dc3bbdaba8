"""`progress_by=column, per_key=True`: each value has a CTI of its own, which is never below the source's."""

from dataclasses import replace

from tests.oracle.changes import Cti, Insert, ticks
from tests.oracle.events import OPEN
from tests.oracle.ingress import Ingress


class KeyedIngress(Ingress):
    """While it takes a change, `cti` is that of the change's value. It knows no stray times."""

    def __init__(self, policy):
        super().__init__(replace(policy, lateness=None))
        self.lateness, self.least = policy.lateness, -OPEN
        self.greatest = dict.fromkeys(policy.partitions, -OPEN)

    def cti_of(self, payload):
        value = payload.get(self.policy.progress_by)
        return self.least if self.lateness is None else max(self.least, self.greatest.get(value, -OPEN) - self.lateness)

    def take(self, change):
        if isinstance(change, Cti):
            super().take(change)
            self.least = self.cti
            return
        named = [] if isinstance(change, Insert) or self.policy.id is None else self._with_id(change.payload)
        self.cti = self.cti_of(named[0].payload if named else change.payload)
        try:
            super().take(change)
        finally:
            self.cti = self.least
        if isinstance(change, Insert) and change.start is not None and change.start < ticks(change.end):
            value = change.payload.get(self.policy.progress_by)
            self.greatest = self.greatest | {value: max(change.start, self.greatest.get(value, -OPEN))}
            if self.lateness is not None:
                self.take(Cti(min(self.greatest.values()) - self.lateness))

    def _report_for_unmatched(self, retraction):
        return frozenset({"late", "invalid"})


def ingress_of(policy):
    return KeyedIngress(policy) if policy.per_key else Ingress(policy)
