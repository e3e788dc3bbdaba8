"""Binding a plan to data."""

from copy import copy
from dataclasses import replace

from tests.oracle.changes import Cti
from tests.oracle.per_key import ingress_of


class Run:
    """One query over input that arrives push by push."""

    def __init__(self, stream, whole_history=False):
        self.stream = stream
        self.ingresses = {
            name: ingress_of(replace(source.policy, lateness=None) if whole_history else source.policy)
            for name, source in stream.sources.items()
        }

    def push(self, source, items):
        """Takes all the items, or raises `RefusedError` and takes none."""
        ingress = copy(self.ingresses[source])
        for item in items:
            ingress.take(item if isinstance(item, Cti) else self.stream.sources[source].as_change(item))
        self.ingresses[source] = ingress

    def advance(self, source, time):
        self.push(source, [Cti(time)])

    def history(self):
        return self.stream.compute(self.ingresses)


def evaluate(stream, inputs):
    """The events that a whole history gives. Each retraction must come after what it retracts."""
    run = Run(stream, whole_history=True)
    for source, items in inputs.items():
        run.push(source, items)
    return run.history().events
