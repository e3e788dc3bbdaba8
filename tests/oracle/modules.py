"""What is computed in a window, and how each kind of user module is called: afresh, on all its members."""

import udm
from tests.oracle.events import OPEN, Event
from tests.oracle.records import as_arrays, column_names, plain, rows_of

INCREMENTAL = (
    udm.IncrementalUDA,
    udm.IncrementalUDO,
    udm.IncrementalTimeSensitiveUDA,
    udm.IncrementalTimeSensitiveUDO,
)
TIME_SENSITIVE = (
    udm.TimeSensitiveUDA,
    udm.TimeSensitiveUDO,
    udm.IncrementalTimeSensitiveUDA,
    udm.IncrementalTimeSensitiveUDO,
)


def instantiate(module, parameters):
    return module(**parameters) if isinstance(module, type) else module


def invoke(module, values, lifetimes, span):
    if isinstance(module, udm.AlgebraicUDA):
        partial = module.lift(values[0])
        for value in values[1:]:
            partial = module.combine(partial, module.lift(value))
        return module.lower(partial)
    if getattr(module, "vectorized", False):
        values = as_arrays(values)
    window = ()
    if isinstance(module, TIME_SENSITIVE):
        window = (udm.Window(span.start, _for_module(span.end)),)
        values = [
            udm.Event(lifetime.start, _for_module(lifetime.end), value)
            for lifetime, value in zip(lifetimes, values, strict=True)
        ]
    if isinstance(module, (*INCREMENTAL, udm.MergeableUDA)):
        return module.compute_result(module.add(module.create_state(*window), values, *window), *window)
    return module.compute_result(values, *window)


class Aggregation:
    """The body of `aggregate`: one row for a window."""

    gives_lifetimes = False

    def __init__(self, aggregates):
        self.aggregates = aggregates
        self.is_time_sensitive = any(each.is_time_sensitive for each in aggregates.values())
        self.reads_end = any(each.argument.reads_end for each in aggregates.values())

    def columns(self, input_columns):
        return tuple(self.aggregates)

    def results(self, members, lifetimes, span):
        row = {name: plain(each.of(members, lifetimes, span)) for name, each in self.aggregates.items()}
        return [Event(span.start, span.end, row)]


class Application:
    """The body of `apply`: whatever a UDO yields."""

    reads_end = False

    def __init__(self, module, parameters):
        self.module = instantiate(module, parameters)
        self.is_time_sensitive = self.gives_lifetimes = isinstance(self.module, TIME_SENSITIVE)

    def columns(self, input_columns):
        return column_names(getattr(self.module, "output", None) or input_columns)

    def results(self, members, lifetimes, span):
        columns = self.columns(members[0].payload)

        def laid_out(row):
            return {column: row.get(column) for column in columns}

        results = rows_of(invoke(self.module, [dict(event.payload) for event in members], lifetimes, span))
        if self.gives_lifetimes:
            return [Event(each.start, _from_module(each.end), laid_out(each.payload)) for each in results]
        return [Event(span.start, span.end, laid_out(row)) for row in results]


def _for_module(end):
    return udm.INFINITY if end == OPEN else end


def _from_module(end):
    return OPEN if end == udm.INFINITY else end
