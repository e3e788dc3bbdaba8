"""Every line of `public_api.txt` is a promise. Add lines and optional parameters, but never take one back.

`python -m tests.test_public_api` prints the API as it is.
"""

import importlib
import inspect
import re
from pathlib import Path

import temporal as tp

PACKAGES = ["temporal", "temporal.agg", "temporal.typing", "udm", "udm.library", "udm.testing"]
PACKAGES += [f"adapters.{name}" for name in ("files", "runner", "kafka", "sql", "delta", "spark", "timeline")]
MADE_BY_US = {"Changes", "Entry", "Expr", "Query", "Rejected", "Stream", "Summary", "Timeline"}
"""Users get these from calls, so their constructors are no promise."""
FOR_THE_ENGINE = {"sets_members", "waits_for_events", "open", "close", "poll", "position", "is_caught_up", "partitions"}
FOR_THE_ENGINE |= {"idle", "stage", "publish", "acknowledge", "is_silent", "count", "index"}
FOR_THE_RUNNER = {"can_go_back", "lag", "connect", "check", "apply"}
"""Members through which our own parts talk to each other, and those that any tuple has."""


def signature(function):
    parameters = (each.replace(annotation=each.empty) for each in inspect.signature(function).parameters.values())
    return str(inspect.Signature(list(parameters))).replace("(self, ", "(").replace("(self)", "()")


def class_lines(name, kind, *, is_made_by_us):
    bases = [base.__name__ for base in kind.__mro__[1:] if base.__name__ in exported_names()]
    is_constructed = not (is_made_by_us or issubclass(kind, Exception))
    yield name + (signature(kind) if is_constructed else "") + (f" is a {bases[0]}" if bases else "")
    unpromised = FOR_THE_ENGINE | (FOR_THE_RUNNER if name.startswith("adapters.") else set())
    inherited = {member for base in kind.__mro__[1:] if base.__name__ in bases for member in dir(base)}
    for member in sorted(set(dir(kind)) - set(dir(Exception)) - unpromised - inherited):
        if not member.startswith("_"):
            value = getattr(kind, member)
            yield f"{name}.{member}{signature(value) if inspect.isfunction(value) else ''}"


def exported_names():
    return {name for package in PACKAGES for name in importlib.import_module(package).__all__}


def library_lines():
    for package in map(importlib.import_module, PACKAGES):
        for name in sorted(package.__all__):
            value, full_name = getattr(package, name), f"{package.__name__}.{name}"
            if inspect.isclass(value):
                yield from class_lines(full_name, value, is_made_by_us=name in MADE_BY_US)
            else:
                yield full_name + (signature(value) if inspect.isfunction(value) else "")
    groups, value = tp.points("s", time="t").group_by("k"), tp.col("v")
    steps = {"group_by()": groups, "window()": groups.window(tp.Snapshot()), "str": value.str, "dt": value.dt}
    steps["window_join()"] = tp.points("s", time="t").window_join(tp.points("r", time="t"))
    for name, reached in (steps | {"when()": tp.when(value), "when().then()": tp.when(value).then(1)}).items():
        yield from class_lines(name, type(reached), is_made_by_us=True)


def command_lines(command, path="spanwise"):
    flags = (flag for each in command.params for flag in (*each.opts, *each.secondary_opts))
    yield from (f"{path} {flag}" for flag in flags)
    for name, inner in getattr(command, "commands", {}).items():
        yield from command_lines(inner, f"{path} {name}")


def public_api():
    import typer

    from adapters.cli.commands import app
    from adapters.files.options import ReadOptions

    options = [f"adapters.files.read({name}=)" for name in ReadOptions.__annotations__]
    return [*library_lines(), *options, *command_lines(typer.main.get_command(app))]


def test_the_public_api_is_as_promised():
    assert public_api() == Path(__file__).with_name("public_api.txt").read_text().splitlines()


def test_the_reference_lists_every_public_name():
    listed = re.findall(r"`(\w+)`", (Path(__file__).parents[1] / "docs" / "reference.md").read_text("utf-8"))
    methods = {name for name in dir(tp.Stream) if not name.startswith("_")}
    assert (exported_names() | methods) - set(listed) == set()


if __name__ == "__main__":
    print(*public_api(), sep="\n")
