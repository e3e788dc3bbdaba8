"""Calls a user's function or `udm.UDF` on a batch: once for each row, or once for all if it is vectorized."""

from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa

from temporal.model import columns
from temporal.model.errors import ModuleError, QueryError
from temporal.operators.module_calls import returning
from temporal.operators.results import typed_batch, typed_results
from temporal.operators.user_code import detached, failure
from temporal.query.terms import UserFunction
from udm.frames import function_arguments
from udm.functions import is_function


class FunctionCall:
    """Without rows it only gives the result's type, so planning a query sets nothing up."""

    def __init__(self, term: UserFunction) -> None:
        loaded = self._loaded = term.function.loaded
        if not is_function(loaded.module):
            raise QueryError(
                f"Module {loaded.name!r} is not a function. Use it after window(...), in aggregate or apply."
            )
        is_condition = term.is_condition and not loaded.tells_output
        self._kind = columns.arrow_type(bool if is_condition else loaded.output, f"The output of {loaded.name!r}")
        self._function = loaded.function_getter()
        if loaded.in_columns:
            names = list(map(str, term.operands))
            self._names = [f"{name}_{place}" if name in names[:place] else name for place, name in enumerate(names)]
            self._arguments = function_arguments(loaded.with_parameters, loaded.forms, len(names))

    def __call__(self, arguments: Sequence[pa.Array], count: int) -> pa.Array:
        if not count:
            return pa.nulls(0, self._kind)

        def place(row: int) -> str:
            return f"for the arguments ({', '.join(repr(column[row].as_py())[:200] for column in arguments)})"

        name, function = self._loaded.name, self._function()
        if self._loaded.in_columns:
            return self._for_all(function, arguments, count, place)
        results, call = list[Any](), returning(function, name)
        rows = zip(*map(columns.python_values, arguments), strict=True) if arguments else [()] * count
        try:
            for row in rows:
                results.append(detached(call(*row)))
        except Exception as error:
            raise failure(name, place(len(results)), error) from error
        return typed_results(name, results, self._kind, place, self._loaded.tells_output)

    def _for_all(
        self, function: Callable[..., Any], arguments: Sequence[pa.Array], count: int, place: Callable[[int], str]
    ) -> pa.Array:
        name = self._loaded.name
        try:
            returned = function(*self._arguments(self._names, arguments))
        except Exception as error:
            raise failure(name, f"on a batch of {count} rows", error) from error
        if (column := typed_batch(name, returned, count, self._kind, place, self._loaded.tells_output)) is None:
            raise ModuleError(f"Module {name!r} is vectorized, so it must return one value for each of {count} rows.")
        return column
