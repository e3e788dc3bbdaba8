"""`spanwise modules`."""

import ast
import inspect
import sys
from collections.abc import Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

import udm
from adapters.cli.reporting import UsageError, printable
from adapters.cli.scripts import load_modules

_PROPERTIES = ("output", "commutative", "compiled", "exact_invert", "vectorized", "time_bound", "reads")


def show_all(modules: Sequence[str]) -> None:
    load_modules(modules)
    rows = [(entry.reference, entry.kind, printable(entry.description)) for entry in udm.default_repository]
    if not sys.stdout.isatty():
        print(*("\t".join(row) for row in rows), sep="\n")
        return
    table = Table("module", "kind", "description", box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*map(Text, row))
    Console().print(table)


def describe(name: str, modules: Sequence[str]) -> None:
    load_modules(modules)
    entry = udm.default_repository.get(name)
    lines = [f"{entry.reference}({', '.join(map(str, entry.parameters))})", f"  kind: {entry.kind}"]
    for each in _PROPERTIES:
        if (value := getattr(entry.target, each, None)) and not isinstance(value, property):
            lines.append(f"  {each}: {inspect.formatannotation(value)}")
    print(printable("\n".join([*lines, "", inspect.cleandoc(entry.target.__doc__ or entry.description)])))


def check(names: Sequence[str], parameters: Sequence[str], modules: Sequence[str]) -> bool:
    """Checks the modules, prints how each fared, and returns whether all passed."""
    try:
        from udm import testing
    except ModuleNotFoundError as error:
        raise UsageError(str(error)) from None
    load_modules(modules)
    params, failures = {name: _literal(value) for name, _, value in (each.partition("=") for each in parameters)}, 0
    for name in names:
        entries = load_modules([name]) if name.endswith(".py") else [udm.default_repository.get(name)]
        if not entries:
            raise UsageError(f"{name} registers no module. Put @udm.register('a_name') above one.")
        for entry in entries:
            taken = {each.name for each in entry.parameters}
            try:
                testing.check(entry.target, params={k: v for k, v in params.items() if k in taken or len(entries) == 1})
                print(f"ok      {entry.reference}", flush=True)
            except udm.ModuleError as error:
                failures += 1
                mend = " Give them with --param NAME=VALUE." * ("needs a value" in str(error))
                print(printable(f"FAILED  {entry.reference}: {error}{mend}"), flush=True)
    return not failures


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text
