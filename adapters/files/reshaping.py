"""Finds the columns that a query names in a file that spells them otherwise, or has them inside objects and lists."""

import contextlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import reduce
from typing import TypeAlias

import attrs
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

import temporal as tp
from adapters.files.blocks import TEXT, Block
from adapters.files.header import folded
from adapters.files.json_records import as_type, common_type
from adapters.files.options import Options
from adapters.files.type_inference import without
from temporal import hosting

Route: TypeAlias = tuple[str, ...]
"""A column, and the fields that lead to a value in it."""


def respelt(names: Sequence[str], wanted: Collection[str]) -> list[str]:
    """The names, with each that is the only loose match of a wanted one spelt as that."""
    result = list(names)
    for name in sorted(set(wanted) - set(names)):
        near = [place for place, each in enumerate(result) if folded(each) == folded(name) and each not in wanted]
        if len(near) == 1:
            result[near[0]] = name
    return result


class Reshaper:
    """Gives blocks the wanted names. If the time is inside a list, each item of that becomes a row."""

    def __init__(self, name: str, source: hosting.Declaration | None, options: Options) -> None:
        self._name, self._options, self._time = name, options, source.times[0] if source and source.times else None
        self._wanted = {*(options.columns or ()), *options.schema, *(source.named if source else ())}
        self._stored: dict[str, pa.DataType] = {}
        self._routes = self.routes({})

    def routes(self, stored: dict[str, pa.DataType]) -> "Routes":
        return Routes(self._name, stored, self._wanted, self._time, self._options.explode if stored else None)

    def __call__(self, block: Block) -> Block:
        if not block.columns:
            return block
        columns, quoted = self._completed(block) if block.is_json else (block.columns, block.quoted)
        if (stored := {name: column.type for name, column in columns.items()}) != self._stored:
            self._stored, self._routes = stored, self.routes(stored)
        columns, records = self._routes.followed(columns, block.records, self._options.columns)
        if missing := self._options.missing:
            columns |= {k: without(v, pa.array(missing)) for k, v in columns.items() if v.type == TEXT}
        routes = {name: self._routes.by_name[name] for name in columns}
        return attrs.evolve(
            block,
            columns=columns,
            records=records,
            quoted=frozenset(
                k for k, route in routes.items() if block.is_json and (len(route) > 1 or route[0] in quoted)
            ),
            typed=frozenset(name for name, route in routes.items() if route[0] in block.typed),
        )

    def _completed(self, block: Block) -> tuple[dict[str, pa.Array], frozenset[str]]:
        """JSON leaves out what is null, so a block gets the objects and lists that earlier ones had.

        A field that some records spell otherwise becomes one column.
        """
        columns, quoted = dict(block.columns), block.quoted
        for name, kind in self._stored.items():
            found = columns.get(name, pa.nulls(len(block)))
            if pa.types.is_nested(kind) and pa.types.is_nested(wider := common_type(kind, found.type)):
                with contextlib.suppress(pa.ArrowInvalid):  # a rounded integer is refused with its row, later
                    columns[name] = as_type(found, wider)
        for name in self._wanted:
            alike = [
                each for each in columns if each == name or (folded(each) == folded(name) and each not in self._wanted)
            ]
            if len(alike) > 1 and sum(len(block) - columns[each].null_count for each in alike) <= len(block):
                kind = reduce(common_type, (columns[each].type for each in alike))
                quoted = quoted | {name} if quoted.issuperset(alike) else quoted - {name}
                columns[name] = pc.coalesce(*(as_type(columns.pop(each), kind) for each in alike))
        return columns, quoted


class Routes:
    """Where each column is among the stored ones."""

    def __init__(
        self, name: str, stored: dict[str, pa.DataType], wanted: Collection[str], time: str | None, explode: str | None
    ) -> None:
        self._name, self._all = name, dict(_walk((), stored))
        self.by_name: dict[str, Route] = {k: (v,) for k, v in zip(respelt(list(stored), wanted), stored, strict=True)}
        self._opened = self._lists_to_open(time, explode)
        for route in self._opened[-1:]:
            for depth in range(1, len(route) + 1):
                self._spread(route[:depth], wanted)
        for name in sorted(set(wanted) - self.by_name.keys()):
            if found := self._find(name, [each for each in self._all if self._is_reachable(each)]):
                self.by_name = {k: route for k, route in self.by_name.items() if route != found or k in wanted}
                self.by_name[name] = found

    def stored_names(self, names: Collection[str] | None) -> list[str]:
        """The stored columns that these, or all, are in."""
        routes = [route for name, route in self.by_name.items() if names is None or name in names]
        return list(dict.fromkeys(route[0] for route in (*routes, *self._opened)))

    def followed(
        self, stored: dict[str, pa.Array], records: NDArray[np.int64], names: Sequence[str] | None
    ) -> tuple[dict[str, pa.Array], NDArray[np.int64]]:
        """The columns with these names, or all, taken out of the stored ones, and the record of each row."""
        names = [name for name in names or self.by_name if name in self.by_name]
        routes = [*(self.by_name[name] for name in names), *self._opened]
        columns: dict[Route, pa.Array] = {(name,): column for name, column in stored.items()}
        for route in self._opened:
            items = _reached(columns, route)
            parents = pc.list_parent_indices(items)
            for each in routes:  # before the list's parents are dropped, since they hold it whole
                if not any(each[:depth] in self._opened for depth in range(1, len(each))):
                    columns[each] = _reached(columns, each)
            kept = [each for each in columns if each in routes or route[: len(each)] != each]
            columns = {each: columns[each].take(parents) for each in kept if each != route}
            columns[route], records = pc.list_flatten(items), records[parents.to_numpy()]
        return {name: _reached(columns, self.by_name[name]) for name in names}, records

    def _lists_to_open(self, time: str | None, chosen: str | None) -> list[Route]:
        if chosen:
            lists = [route for route, kind in self._all.items() if _is_list(kind)]
            if not (route := self._find(chosen, lists)):
                raise tp.DataError(
                    f"{self._name}: {hosting.unknown_name('list', chosen, ['.'.join(r) for r in lists])}"
                )
        else:
            route = (time and (self.by_name.get(time) or self._find(time, list(self._all)))) or ()
        return [route[:depth] for depth in range(1, len(route) + 1) if _is_list(self._all[route[:depth]])]

    def _spread(self, route: Route, wanted: Collection[str]) -> None:
        """Puts an object's fields in its place."""
        if fields := [each for each in self._all if each[:-1] == route]:
            self.by_name = {name: each for name, each in self.by_name.items() if each != route}
            for field, name in zip(fields, respelt([each[-1] for each in fields], wanted), strict=True):
                self.by_name[".".join(field) if name in self.by_name else name] = field

    def _is_reachable(self, route: Route) -> bool:
        parents = (route[:depth] for depth in range(1, len(route)))
        return all(parent in self._opened or not _is_list(self._all[parent]) for parent in parents)

    def _find(self, name: str, routes: list[Route]) -> Route | None:
        whole = [route for route in routes if folded(".".join(route)) == folded(name)]
        found = whole or [route for route in routes if folded(route[-1]) == folded(name)]
        if len(found) > 1:
            choices = " or ".join(repr(".".join(route)) for route in found)
            raise tp.DataError(f"{self._name}: {name!r} may mean {choices}. Write one of these in the query.")
        return found[0] if found else None


def _walk(above: Route, types: Mapping[str, pa.DataType]) -> Iterator[tuple[Route, pa.DataType]]:
    for name, kind in types.items():
        yield (*above, name), kind
        if pa.types.is_struct(inner := _item_type(kind)):
            yield from _walk((*above, name), {field.name: field.type for field in inner})


def _is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind))


def _item_type(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if _is_list(kind) else kind


def _reached(columns: Mapping[Route, pa.Array], route: Route) -> pa.Array:
    if route in columns:
        return columns[route]
    parent = _reached(columns, route[:-1])
    return pc.struct_field(parent, parent.type.get_field_index(route[-1]))
