"""Compiles an `AlgebraicUDA`'s methods into the loops over events, slices and windows."""

import collections
import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.extending import intrinsic

_SIMPLE = (bool, int, float, np.number, np.bool_)


class UserKernels(NamedTuple):
    """A table's row is a count of values and then a partial result. `at[0]` tells where a loop raised."""

    words: int
    layout: list[str]
    """The types of the numbers in a partial result."""
    form: Any
    """The same, nested as its tuples are."""
    result_type: Any
    add: Callable[..., None]
    run: Callable[..., None]
    lower: Callable[..., None]


def parameters_of(module: object) -> tuple[Any, ...]:
    """What stands in for `self`: the module's numbers, tuples of numbers and NumPy arrays."""
    found = {}
    for name in dir(module):
        value = inspect.getattr_static(module, name)
        items = value if isinstance(value, tuple) and value else (value,)
        if not name.startswith("_") and all(isinstance(item, (*_SIMPLE, np.ndarray)) for item in items):
            found[name] = value
    return _parameters_type(tuple(found))(**found)  # type: ignore[no-any-return]


@functools.cache
def _parameters_type(names: tuple[str, ...]) -> Any:
    return collections.namedtuple("Parameters", names)


@functools.lru_cache(maxsize=128)
def compile_module(cls: type[Any], own: Any, value: Any, inverts: bool) -> UserKernels:
    """`own` and `value` are the numba types of the parameters and of a value. Raises what numba raises."""
    lift, combine, lower = (numba.njit(getattr(cls, name)) for name in ("lift", "combine", "lower"))
    partial = _partial_type(lift, combine, own, value)
    invert = numba.njit(cls.invert) if inverts else combine  # without it, no step asks for it
    if combine.typingctx.unify_pairs(partial, inverted := _returned(invert, own, partial, partial)) != partial:
        raise TypeError(f"combine gives {partial}, but invert gives {inverted}")
    result = _returned(lower, own, partial)
    if not isinstance(result, numba.types.Number | numba.types.Boolean):
        raise TypeError(f"lower must return a number, not {result}")
    read_value, read, write = _reader(value, 0), _reader(partial, 1), _writer(partial, 1)
    words = np.uint64(1 + _numbers_in(partial))
    table, rows = numba.int64[:, ::1], numba.types.Array(numba.int64, 2, "C", readonly=True)
    slots, place = numba.types.Array(numba.int64, 1, "C", readonly=True), numba.int64[::1]

    def add(self: Any, partials: Any, slots: Any, values: Any, at: Any) -> None:
        counts = partials.reshape(-1)
        for row in range(len(slots)):
            at[0], slot = row, np.uint64(slots[row])
            lifted, count = lift(self, read_value(values, row)), counts[slot * words]
            if count:
                write(partials, slot, combine(self, read(partials, slot), lifted))
            else:
                write(partials, slot, lifted)
            counts[slot * words] = count + 1

    def run(self: Any, partials: Any, steps: Any, at: Any) -> None:
        for row in range(len(steps)):
            target, left, right = steps[row, 0], steps[row, 1], steps[row, 2]
            at[0] = target
            if inverts and right < 0:
                count = partials[left, 0] - partials[~right, 0]
                if count and partials[~right, 0]:
                    write(partials, target, invert(self, read(partials, left), read(partials, ~right)))
                else:
                    write(partials, target, read(partials, left))
                partials[target, 0] = count
                continue
            count = partials[left, 0] + partials[right, 0]
            if partials[left, 0] and partials[right, 0]:
                write(partials, target, combine(self, read(partials, left), read(partials, right)))
            else:
                write(partials, target, read(partials, left if partials[left, 0] else right))
            partials[target, 0] = count

    def finish(self: Any, partials: Any, slots: Any, results: Any, at: Any) -> None:
        for row in range(len(slots)):
            at[0] = row
            if partials[slots[row], 0]:
                results[row] = lower(self, read(partials, slots[row]))

    return UserKernels(
        int(words),
        _layout(partial),
        _form(partial),
        np.dtype(result.name),
        numba.njit((own, table, slots, rows, place), nogil=True)(add),
        numba.njit((own, table, rows, place), nogil=True)(run),
        numba.njit((own, table, slots, result[::1], place), nogil=True)(finish),
    )


def _returned(method: Any, *arguments: Any) -> Any:
    method.compile(arguments)
    return method.overloads[arguments].signature.return_type


def _partial_type(lift: Any, combine: Any, own: Any, value: Any) -> Any:
    """Wide enough for what both methods give: `lift` may give an integer where `combine` gives a float."""
    partial = _returned(lift, own, value)
    for _ in range(4):
        _numbers_in(partial)
        wider = combine.typingctx.unify_pairs(partial, combined := _returned(combine, own, partial, partial))
        if wider == partial:
            return partial
        if wider is None:
            break
        partial = wider
    raise TypeError(f"lift gives {partial}, but combine gives {combined}")


def _numbers_in(kind: Any) -> int:
    return len(_layout(kind))


def _layout(kind: Any) -> list[str]:
    if isinstance(kind, numba.types.BaseTuple):
        return [name for each in kind for name in _layout(each)]
    if not isinstance(kind, numba.types.Integer | numba.types.Float | numba.types.Boolean):
        raise TypeError(f"a partial result must be a number or a tuple of numbers, not {kind}")
    return [str(numba.types.unliteral(kind))]


def _form(kind: Any) -> Any:
    return list(map(_form, kind)) if isinstance(kind, numba.types.BaseTuple) else _layout(kind)[0]


def _address(context: Any, builder: Any, signature: Any, arguments: Any, kind: Any, word: int) -> Any:
    """The value fills its row, from this word on."""
    table, row = context.make_array(signature.args[0])(context, builder, arguments[0]), arguments[1]
    first = builder.mul(row, context.get_constant(numba.int64, word + _numbers_in(kind)))
    address = builder.gep(table.data, [builder.add(first, context.get_constant(numba.int64, word))])
    return builder.bitcast(address, context.get_data_type(kind).as_pointer())


def _reader(kind: Any, word: int) -> Any:
    """Reads a number, or a tuple of any mix of them, that lies in a row of words."""

    def typed(typing: Any, table: Any, row: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return context.unpack_value(builder, kind, _address(context, builder, signature, arguments, kind, word))

        return numba.core.typing.signature(kind, table, numba.uint64), generate

    return intrinsic(typed)


def _writer(kind: Any, word: int) -> Any:
    def typed(typing: Any, table: Any, row: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            context.pack_value(
                builder, kind, arguments[2], _address(context, builder, signature, arguments, kind, word)
            )
            return context.get_dummy_value()

        return numba.void(table, numba.uint64, kind), generate

    return intrinsic(typed)
