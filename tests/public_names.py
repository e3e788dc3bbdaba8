"""Finds the public names, for the pin in `public_api.txt` and for the pages under `docs/reference`."""

import functools
import importlib
import inspect
from typing import Any, NamedTuple

import typer

import temporal as tp
from adapters.cli.commands import app
from adapters.files.options import ReadOptions

PACKAGES = ["temporal", "temporal.agg", "temporal.typing", "udm", "udm.library", "udm.testing"]
PACKAGES += [f"adapters.{name}" for name in ("files", "runner", "kafka", "sql", "delta", "spark", "timeline")]
MADE_BY_US = {"Changes", "Entry", "Expr", "Query", "Rejected", "Stream", "Summary", "Timeline"}
"""Users get these from calls, so their constructors are no promise."""
FOR_THE_ENGINE = {"sets_members", "waits_for_events", "open", "close", "poll", "position", "is_caught_up", "partitions"}
FOR_THE_ENGINE |= {"idle", "stage", "publish", "acknowledge", "is_silent", "count", "index"}
FOR_THE_RUNNER = {"can_go_back", "lag", "connect", "check", "apply"}
"""Members through which our own parts talk to each other, and those that any tuple has."""


class Public(NamedTuple):
    """A public name, such as `temporal.Engine.push` or `window().apply`."""

    path: str
    value: Any
    owner: Any
    """The package or class that has it, or None for a class that only a call leads to."""
    is_callable: bool = False
    """Whether users call it, so that its signature is a promise."""
    base: str | None = None
    """A class's nearest public base, whose members it does not repeat."""
    members: tuple["Public", ...] = ()

    @property
    def name(self):
        return self.path.rpartition(".")[2]


@functools.cache
def exported_names():
    return {name for package in PACKAGES for name in importlib.import_module(package).__all__}


def public_names():
    """What the packages export, and then the classes that calls return. Members come inside their classes."""
    for package in map(importlib.import_module, PACKAGES):
        for name in sorted(package.__all__):
            yield _public(f"{package.__name__}.{name}", getattr(package, name), package)
    stream, value = tp.points("s", time="t"), tp.col("v")
    reached = {
        "group_by()": stream.group_by("k"),
        "window()": stream.window(tp.Snapshot()),
        "str": value.str,
        "dt": value.dt,
        "window_join()": stream.window_join(stream),
        "when()": tp.when(value),
        "when().then()": tp.when(value).then(1),
    }
    yield from (_public(path, type(each), None) for path, each in reached.items())


def reading_options():
    """The keywords of `files.read`, which its signature has as `**options`."""
    return [Public(name, None, ReadOptions) for name in ReadOptions.__annotations__]


def commands(path="spanwise", command=None):
    """Each command by what is typed to run it, a group before those in it."""
    command = command or typer.main.get_command(app)
    yield path, command
    for name, inner in getattr(command, "commands", {}).items():
        yield from commands(f"{path} {name}", inner)


def _public(path, value, owner):
    if not inspect.isclass(value) or inspect.isclass(owner):
        return Public(path, value, owner, is_callable=inspect.isfunction(value))
    bases = [base for base in value.__mro__[1:] if base.__name__ in exported_names()]
    unpromised = FOR_THE_ENGINE | (FOR_THE_RUNNER if path.startswith("adapters.") else set())
    names = sorted(set(dir(value)).difference(unpromised, dir(Exception), *map(dir, bases)))
    members = tuple(_public(f"{path}.{name}", getattr(value, name), value) for name in names if name[0] != "_")
    is_made_by_us = owner is None or value.__name__ in MADE_BY_US or issubclass(value, Exception)
    return Public(path, value, owner, not is_made_by_us, bases[0].__name__ if bases else None, members)
