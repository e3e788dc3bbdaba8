"""Lays out the public names and their docstrings as Markdown."""

import abc
import ast
import functools
import inspect
import itertools
import re
from pathlib import Path

import temporal as tp
from temporal.query.windows import WindowSpec
from tests.public_names import PACKAGES, commands, exported_names, public_names, reading_options
from tests.reference.source import Annotations, definition_of, docstring, own_members
from udm.entries import identify

FOLDER = Path(__file__).parents[2] / "docs" / "reference"
REGENERATE = "python -m tests.reference"

_WINDOWS = [name for name, value in vars(tp).items() if inspect.isclass(value) and issubclass(value, WindowSpec)]
PAGES = {
    "sources.md": ("Sources", r"temporal\.(points|intervals|edges|upserts|changes|table)$"),
    "streams.md": ("Streams", r"temporal\.Stream|group_by|window"),
    "expressions.md": ("Expressions and aggregates", r"temporal\.(Expr|call|col|lit|prev|ref|when|agg)\b|when|str|dt"),
    "windows.md": ("Built-in windows", rf"temporal\.({'|'.join(_WINDOWS)})$"),
    "typing.md": ("The values of options", r"temporal\.typing"),
    "running.md": ("Running queries, changes and errors", "temporal"),
    "library.md": ("The module library, and checking a module", r"udm\.(library|testing)"),
    "modules.md": ("Base classes and repositories", "udm"),
    "spark.md": ("Spark", r"adapters\.spark"),
    "adapters.md": ("Files, the runner, sinks and the timeline", "adapters"),
}
"""Each page's title, and how its names begin. A name goes on the first page that fits."""

ARGS = re.compile(r"^Args:\n((?:    .*\n?)+)", re.MULTILINE)
ARGUMENT = re.compile(r"^    (\w+): (.*(?:\n        .*)*)", re.MULTILINE)


@functools.cache
def pages():
    """The text of each page, by its file's name."""
    names = {file: [] for file in PAGES}
    for public in (each for each in public_names() if not inspect.ismodule(each.value)):
        names[next(file for file, (_, start) in PAGES.items() if re.match(start, public.path))].append(public)
    written = {file: _page(title, _Page().blocks(names[file])) for file, (title, _) in PAGES.items()}
    return written | {"command.md": _page("The command", _command_blocks())}


def described_arguments(doc):
    """The text for each name in a docstring's `Args:` section."""
    return {name: _one_line(text) for name, text in ARGUMENT.findall("".join(ARGS.findall(doc)))}


def _page(title, blocks):
    note = f"<!-- Written from the docstrings by `{REGENERATE}`. Edit those, not this page. -->"
    lead = "Part of the [reference](../reference.md), which links each name to the page that teaches it."
    return "\n\n".join(filter(None, [note, f"# {title}", lead, *blocks])) + "\n"


class _Page:
    def __init__(self):
        self._annotations, self._first_path = Annotations(), {}

    def blocks(self, names):
        for package, group in itertools.groupby(names, lambda each: each.owner and each.owner.__name__):
            yield (f"In `{package}`: " if package else "From calls: ") + _links(each.path for each in group)
        introduced = {None, "temporal"}  # which has several pages
        for public in names:
            if (package := public.owner and public.owner.__name__) not in introduced:
                introduced.add(package)
                yield from (f"## `{package}`", inspect.cleandoc(public.owner.__doc__))
            yield from self._entry(public, "##")
            yield from self._members(public)
        yield from self._types({each.name for each in names})

    def _members(self, public):
        methods = [each for each in own_members(public) if each.is_callable]
        attributes = [each for each in own_members(public) if not each.is_callable]
        if public.path == "adapters.files.read":
            yield self._table("option", reading_options())
        yield attributes and self._table("attribute", attributes)
        yield len(methods) > 3 and f"Methods: {_links(each.path for each in methods)}"
        for method in methods:
            yield from self._entry(method, "###")

    def _entry(self, public, level):
        yield f"{level} {_heading(public.path)}"
        is_function = inspect.isfunction(public.value)
        if is_function and (first := self._first_path.setdefault(public.value, public.path)) != public.path:
            yield f"The same as [`{_title(first)}`](#{_anchor(first)})."
            return
        yield f"```py\n{self._declaration(public)}\n```"
        doc = docstring(public)
        yield ARGS.sub("", doc).strip()
        if public.path.startswith("udm.library."):
            yield f'Its registered name is `"{identify(public.value)[0]}"`.'
        yield "\n".join(f"- `{name}`: {text}" for name, text in described_arguments(doc).items())

    def _declaration(self, public):
        if inspect.isfunction(public.value):
            is_abstract = getattr(public.value, "__isabstractmethod__", False)
            return "@abstractmethod\n" * is_abstract + self._annotations.signature(public)
        if not inspect.isclass(public.value):
            node, module, _ = definition_of(public)
            return f"{public.name} = {self._annotations.spell(node.value, module)}"
        generics = ", ".join(each.__name__ for each in getattr(public.value, "__parameters__", ()))
        head = f"class {public.value.__name__}" + f"[{generics}]" * bool(generics)
        head += f"({public.base})" * bool(public.base)
        if not public.is_callable or inspect.isabstract(public.value) or abc.ABC in public.value.__bases__:
            return head
        return f"{head}\n" * bool(public.base or generics) + self._annotations.signature(public)

    def _table(self, heading, attributes):
        rows = []
        for each in attributes:
            node, module, doc = definition_of(each)
            annotation = node.returns if isinstance(node, ast.FunctionDef) else node.annotation
            kind = self._annotations.spell(annotation, module)
            if isinstance(getattr(node, "value", None), ast.Constant):
                kind += f" = {node.value.value!r}"
            rows.append((f"`{each.name}`", f"`{kind}`", doc))
        return _table((heading, "type", "meaning"), rows)

    def _types(self, on_this_page):
        """Explains the aliases and unexported classes in this page's signatures."""
        rows, mentioned = {}, self._annotations.mentioned
        has_entry = on_this_page | (exported_names() - set(tp.typing.__all__))
        while waiting := sorted(mentioned.keys() - rows.keys() - has_entry):  # an alias may mention more
            node, module, doc = mentioned[name := waiting[0]]
            if isinstance(node, ast.ClassDef):
                rows[name] = (f"`{name}`", "a class", doc.partition("\n\n")[0])
            elif isinstance(node.value, ast.Call):
                rows[name] = (f"`{name}`", "a type variable", doc)
            else:
                rows[name] = (f"`{name}`", f"`{self._annotations.spell(node.value, module)}`", doc)
        if rows:
            yield "## Types in these signatures"
            yield _table(("name", "is", "meaning"), [rows[name] for name in sorted(rows)])


def _command_blocks():
    yield ", ".join(f"[`{path}`](#{path.replace(' ', '-')})" for path, _ in commands())
    for path, command in commands():
        yield from (f"## `{path}`", inspect.cleandoc(command.help), command.epilog)
        yield _table(("argument", "default", "meaning"), map(_flag_row, command.params))


def _flag_row(parameter):
    value = parameter.metavar or parameter.name.upper()
    if parameter.param_type_name == "argument":
        spelt = value + "..." * (parameter.nargs < 0)
    else:
        spelt = ", ".join([*parameter.opts, *parameter.secondary_opts]) + f" {value}" * (not parameter.is_flag)
    repeats = " It may be repeated." * (parameter.multiple and "repeat" not in parameter.help.lower())
    return f"`{spelt}`", f"`{parameter.default}`" if parameter.default else "", parameter.help + repeats


def _table(headings, rows):
    lines = (" | ".join(_one_line(cell).replace("|", r"\|") for cell in row) for row in (headings, *rows))
    head, *body = (f"| {line} |" for line in lines)
    return "\n".join([head, "|---" * len(headings) + "|", *body])


def _one_line(text):
    return " ".join(text.split())


def _title(path):
    """A name as programs write it, such as `tp.points`, `files.read` or `Engine.push`."""
    package = max((each for each in PACKAGES if path.startswith(f"{each}.")), key=len, default=None)
    if package is None:
        return f"Expr.{path}" if re.match(r"(str|dt)\b", path) else path
    name = path.removeprefix(f"{package}.")
    return name if "." in name else f"{'tp' if package == 'temporal' else package.rpartition('.')[2]}.{name}"


def _heading(path):
    return f"What `{path}` returns" if path.endswith(")") else f"`{_title(path)}`"


def _anchor(path):
    return re.sub(r"[^\w ]", "", _heading(path).lower()).replace(" ", "-")


def _links(paths):
    return ", ".join(
        f"[`{path if path.endswith(')') else path.rpartition('.')[2]}`](#{_anchor(path)})" for path in paths
    )
