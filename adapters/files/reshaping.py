"""Finds the columns that a query names in a file that spells them otherwise, or has them inside objects and lists."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from adapters.files.base import File
from adapters.files.header import folded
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


class Reshaped:
    """A file's columns under the wanted names. If the time is inside a list, each item of that is a row."""

    def __init__(self, file: File, wanted: Collection[str], time: str | None) -> None:
        self.file, self._stored = file, file.stored_types()
        names = respelt(list(self._stored), wanted)
        self._routes: dict[str, Route] = {name: (stored,) for name, stored in zip(names, self._stored, strict=True)}
        self._all = dict(_walk((), self._stored))
        self._opened = self._lists_to_open(time)
        for route in self._opened[-1:]:
            for depth in range(1, len(route) + 1):
                self._spread(route[:depth], wanted)
        for name in sorted(set(wanted) - self._routes.keys()):
            if found := self._find(name, [each for each in self._all if self._is_reachable(each)]):
                self._routes = {
                    other: route for other, route in self._routes.items() if route != found or other in wanted
                }
                self._routes[name] = found

    @cached_property
    def types(self) -> dict[str, pa.DataType]:
        return {
            name: _item_type(self._all[r]) if r in self._opened else self._all[r] for name, r in self._routes.items()
        }

    def has_only_strings(self, name: str) -> bool:
        return self.file.has_only_strings(self._routes[name][0])

    def place(self, row: int) -> str:
        return f"{self.file.location}, item {row + 1}" if self._opened else self.file.place(row)

    def batches(self, names: Sequence[str]) -> Iterator[tuple[int, dict[str, pa.Array]]]:
        """The length of each, and these columns."""
        routes = [*(self._routes[name] for name in names), *self._opened]
        stored = list(dict.fromkeys(route[0] for route in routes)) or list(self._stored)[:1]
        for batch in self.file.batches(stored):
            columns: dict[Route, pa.Array] = {(name,): batch[name] for name in stored}
            count = len(batch)
            for route in self._opened:
                items = _reached(columns, route)
                parents = pc.list_parent_indices(items)
                for each in routes:  # before the list's parents are dropped, since they hold it whole
                    if not any(each[:depth] in self._opened for depth in range(1, len(each))):
                        columns[each] = _reached(columns, each)
                kept = [each for each in columns if each in routes or route[: len(each)] != each]
                columns = {each: columns[each].take(parents) for each in kept if each != route}
                columns[route], count = pc.list_flatten(items), len(parents)
            yield count, {name: _reached(columns, self._routes[name]) for name in names}

    def _lists_to_open(self, time: str | None) -> list[Route]:
        if chosen := self.file.options.explode:
            lists = [route for route, kind in self._all.items() if _is_list(kind)]
            if not (route := self._find(chosen, lists)):
                raise self.file.location.error(str(hosting.unknown_name("list", chosen, [".".join(r) for r in lists])))
        else:
            route = (time and (self._routes.get(time) or self._find(time, list(self._all)))) or ()
        return [route[:depth] for depth in range(1, len(route) + 1) if _is_list(self._all[route[:depth]])]

    def _spread(self, route: Route, wanted: Collection[str]) -> None:
        """Puts an object's fields in its place."""
        if fields := [each for each in self._all if each[:-1] == route]:
            self._routes = {name: each for name, each in self._routes.items() if each != route}
            for field, name in zip(fields, respelt([each[-1] for each in fields], wanted), strict=True):
                self._routes[".".join(field) if name in self._routes else name] = field

    def _is_reachable(self, route: Route) -> bool:
        parents = (route[:depth] for depth in range(1, len(route)))
        return all(parent in self._opened or not _is_list(self._all[parent]) for parent in parents)

    def _find(self, name: str, routes: list[Route]) -> Route | None:
        whole = [route for route in routes if folded(".".join(route)) == folded(name)]
        found = whole or [route for route in routes if folded(route[-1]) == folded(name)]
        if len(found) > 1:
            choices = " or ".join(repr(".".join(route)) for route in found)
            raise self.file.location.error(f"{name!r} may mean {choices}. Write one of these in the query.")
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
