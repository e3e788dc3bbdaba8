"""Columns in the forms that modules work in: NumPy arrays, and the frames and series of pandas, Polars and Arrow.

None of these libraries is imported until a module has asked for it.
"""

import contextlib
import functools
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from udm.annotations import Scope, result_method, signature_of, type_argument
from udm.events import Event
from udm.functions import is_function
from udm.mergeable import MergeableUDA
from udm.modules import Aggregate, AlgebraicUDA, Input, Operator

_ALIASES = {"pd": "pandas", "pl": "polars", "pa": "pyarrow", "np": "numpy", "npt": "numpy"}


class Form(NamedTuple):
    """A class that holds one column or several."""

    library: str
    name: str

    @property
    def is_frame(self) -> bool:
        return self.name in ("DataFrame", "Table", "RecordBatch")

    @property
    def is_series(self) -> bool:
        return self.name in ("Series", "Array", "ChunkedArray")

    def holding(self, columns: Mapping[str, Any]) -> Any:
        """Return Arrow arrays in this form. For NumPy that is a 2-D array, with a row for each event."""
        import numpy as np
        import pyarrow as pa

        if self in (MATRIX, DICT):
            arrays = {name: _alone(None, name, column) for name, column in columns.items()}
            return arrays if self == DICT else np.column_stack(list(arrays.values()))
        held = pa.record_batch(dict(columns)) if self.is_frame else next(iter(columns.values()))
        if self.library == "pandas":
            import pandas

            if not self.is_frame:
                return pandas.Series(numpy_values(held)) if _would_round(held) else held.to_pandas().copy()
            frame = held.to_pandas().copy()  # else it may share Arrow's memory, and be read-only
            for name in filter(lambda name: _would_round(columns[name]), columns):
                frame[name] = numpy_values(columns[name])
            return frame
        if self.library == "polars":
            import polars

            return polars.DataFrame(held) if self.is_frame else polars.Series(held)
        wrappers = {"Table": pa.table, "ChunkedArray": pa.chunked_array}
        return wrappers[self.name](held) if self.name in wrappers else held


MATRIX, DICT = Form("numpy", "ndarray"), Form("builtins", "dict")
_FORMS = {
    MATRIX,
    *(Form(library, name) for library in ("pandas", "polars") for name in ("DataFrame", "Series")),
    *(Form("pyarrow", name) for name in ("Table", "RecordBatch", "Array", "ChunkedArray")),
}


def form_of(annotation: Any) -> Form | None:
    """Return the form that a class or an annotation stands for. Text is read as in "pd.DataFrame"."""
    if isinstance(annotation, type):
        return _form_of_class(annotation)
    if isinstance(annotation, str):
        path = annotation.removeprefix("udm.").removeprefix("Event[").partition("[")[0].rstrip("]").split(".")
        return _known(_ALIASES.get(path[0], path[0]), path[-1])
    if (origin := typing.get_origin(annotation)) is not None:
        return form_of(typing.get_args(annotation)[0] if origin is Event else origin)
    return _known(str(getattr(annotation, "__module__", "")), getattr(annotation, "__name__", ""))  # a type alias


@functools.lru_cache(maxsize=256)
def _form_of_class(kind: type) -> Form | None:
    return next(filter(None, (_known(base.__module__, base.__name__) for base in kind.__mro__)), None)


def _known(module: str, name: str) -> Form | None:
    form = Form(module.partition(".")[0], name)
    return MATRIX if form == ("numpy", "NDArray") else form if form in _FORMS else None


def input_forms(module: Any) -> tuple[Form | None, ...]:
    """Return the form that a module's annotations ask for: of a function, one for each positional parameter."""
    takes_lists = isinstance(module, Aggregate | Operator) and not isinstance(module, AlgebraicUDA)
    if not (is_function(module) or takes_lists):
        return ()
    has_state = takes_lists and (module.incremental or isinstance(module, MergeableUDA))
    method = module.add if has_state else result_method(module)
    parameters = signature_of(method).parameters.values()
    written = [each.annotation for each in parameters if each.kind <= each.VAR_POSITIONAL]
    forms = [_asked_for(annotation, Scope(module, method)) for annotation in written]
    if takes_lists:
        return (next(filter(None, [*forms[has_state:][:1], form_of(type_argument(module, Input))]), None),)
    return tuple(forms)


def _asked_for(annotation: Any, scope: Scope) -> Form | None:
    with contextlib.suppress(Exception):  # the library may be imported only for type checkers
        annotation = scope.resolve(annotation)
    return DICT if (typing.get_origin(annotation) or annotation) in (dict, Mapping) else form_of(annotation)


def function_arguments(
    function: Callable[..., Any], forms: Sequence[Form | None], count: int
) -> Callable[[Sequence[str], Sequence[Any]], list[Any]]:
    """Return what makes a vectorized function's arguments from the names and Arrow arrays of `count` columns.

    A function that takes one argument gets several columns in it.
    """
    first = forms[0] if forms else None
    if count and (bool(first and first.is_frame) or not _takes(function, count)) and _takes(function, 1):
        together = first if first and not first.is_series else MATRIX
        return lambda names, columns: [together.holding(dict(zip(names, columns, strict=True)))]
    padded = [*forms, *[forms[-1] if forms else None] * count]  # the last may be that of `*columns`
    return lambda names, columns: list(map(_alone, padded, names, columns))


def _takes(function: Callable[..., Any], count: int) -> bool:
    try:
        signature_of(function).bind(*[None] * count)
    except TypeError:
        return False
    return True


def _alone(form: Form | None, name: str, column: Any) -> Any:
    if form and (form.is_frame or form.is_series):
        return form.holding({name: column})
    return numpy_values(column)


def numpy_values(column: Any) -> Any:
    """Return a copy of an Arrow array that a module may change. Nulls in a numeric column become NaN.

    Integers become floats for that, unless one would be rounded. Then they stay, as Python objects.
    """
    values = column.to_numpy(zero_copy_only=False, writable=True)
    if not _would_round(column):
        return values
    exact = column.fill_null(0).to_numpy().astype(object)
    exact[values != values] = float("nan")
    return exact


def _would_round(column: Any) -> bool:
    """Whether these are integers with a null among them, some beyond those that a float holds without gaps."""
    if not 0 < column.null_count < len(column) or str(column.type) not in ("int64", "uint64"):
        return False
    known = column.drop_null().to_numpy()
    return max(int(known.max()), -int(known.min())) > 2**53
