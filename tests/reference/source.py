"""Reads from the source what Python forgets: the aliases in annotations, and the docstrings of attributes."""

import ast
import functools
import importlib
import inspect
import itertools
from types import ModuleType
from typing import NamedTuple

import attrs

WIDTH = 100


class Definition(NamedTuple):
    node: ast.stmt
    module: ModuleType
    doc: str


def is_ours(module_name):
    return module_name.partition(".")[0] in ("temporal", "udm", "adapters")


@functools.cache
def _tree(module):
    return ast.parse(inspect.getsource(module))


def _defined_in(body, module):
    """Of a function with overloads, the last definition stands."""
    found = {}
    for node, following in itertools.zip_longest(body, body[1:]):
        match node, following:
            case ast.FunctionDef(name) | ast.ClassDef(name), _:
                found[name] = Definition(node, module, ast.get_docstring(node) or "")
            case ast.AnnAssign(ast.Name(name)) | ast.Assign([ast.Name(name)]), ast.Expr(ast.Constant(str(doc))):
                found[name] = Definition(node, module, inspect.cleandoc(doc))
            case ast.AnnAssign(ast.Name(name)) | ast.Assign([ast.Name(name)]), _:
                found[name] = Definition(node, module, "")
    return found


@functools.cache
def definition(owner, name):
    """Where a module or class of ours gets a name from, through imports and bases. None if that is not our code."""
    if inspect.isclass(owner):
        for base in (each for each in owner.__mro__ if is_ours(each.__module__)):
            node, module, _ = definition(inspect.getmodule(base), base.__name__)
            if found := _defined_in(node.body, module).get(name):
                return found
    elif inspect.ismodule(owner) and is_ours(owner.__name__):
        if found := _defined_in(_tree(owner).body, owner).get(name):
            return found
        if origin := _imports(owner).get(name):
            return definition(importlib.import_module(origin), name)
    return None


@functools.cache
def _imports(module):
    nodes = (node for node in ast.walk(_tree(module)) if isinstance(node, ast.ImportFrom) and is_ours(node.module))
    return {alias.name: node.module for node in nodes for alias in node.names}


def docstring(public):
    """A decorator may have added to a function's docstring, so that one is not taken from the source."""
    if inspect.isfunction(public.value) or inspect.ismodule(public.value):
        return inspect.cleandoc(public.value.__doc__ or "")
    return definition_of(public).doc


def definition_of(public):
    if inspect.isclass(public.value):
        return definition(inspect.getmodule(public.value), public.value.__name__)
    return definition(public.owner, public.name)


def parameters(public):
    given = inspect.signature(public.value).parameters.values() if public.is_callable else ()
    return [each for each in given if each.name != "self"]


def own_members(public):
    """Without the attributes that only keep an argument, which are described with the constructor."""
    arguments = {each.name for each in parameters(public)}
    return [each for each in public.members if each.is_callable or each.name not in arguments]


class Annotations:
    """Spells annotations for readers, and gathers in `mentioned` the definitions of our names that they use."""

    def __init__(self):
        self.mentioned = {}

    def spell(self, node, module):
        """As in the source, but without the quotes of forward references or the names of modules other than Arrow."""
        match node:
            case ast.Subscript(ast.Name("Literal")):
                for name in (each for each in ast.walk(node.slice) if isinstance(each, ast.Name)):
                    self.spell(name, module)
                return ast.unparse(node).replace("'", '"')
            case ast.Subscript(ast.Name("ClassVar"), inner):
                return self.spell(inner, module)
            case ast.Subscript(generic, inner):
                return f"{self.spell(generic, module)}[{self.spell(inner, module)}]"
            case ast.Tuple(items) | ast.List(items):
                listed = ", ".join(self.spell(item, module) for item in items)
                return f"[{listed}]" if isinstance(node, ast.List) else listed
            case ast.BinOp(left, ast.BitOr(), right):
                return f"{self.spell(left, module)} | {self.spell(right, module)}"
            case ast.Constant(str(quoted)):
                return self.spell(ast.parse(quoted, mode="eval").body, module)
            case ast.Attribute(ast.Name(home), name) if home != "pa":
                return self.spell(ast.Name(name), getattr(module, home))
            case ast.Name(name) if (found := definition(module, name)) and name not in self.mentioned:
                self.mentioned[name] = found
        return ast.unparse(node)

    def signature(self, public):
        """A function's signature, or a class's constructor, on one line if it fits."""
        types, result = self._types(public)
        spelt = [
            each.replace(
                annotation=_Verbatim(types[each.name]) if each.name in types else each.empty,
                default=each.empty if each.default is each.empty else _Verbatim(_default(each.default)),
            )
            for each in parameters(public)
        ]
        parts = [str(each) for each in spelt]
        kinds = [each.kind for each in spelt]
        if inspect.Parameter.KEYWORD_ONLY in kinds and inspect.Parameter.VAR_POSITIONAL not in kinds:
            parts.insert(kinds.index(inspect.Parameter.KEYWORD_ONLY), "*")
        if by_position := kinds.count(inspect.Parameter.POSITIONAL_ONLY):
            parts.insert(by_position, "/")
        if len(line := f"{public.name}({', '.join(parts)}){result}") <= WIDTH:
            return line
        return "\n".join([f"{public.name}(", *(f"    {part}," for part in parts), f"){result}"])

    def _types(self, public):
        """The parameters' types by name, and the arrow to the result's."""
        if not inspect.isclass(public.value):
            node, module, _ = definition_of(public)
            return self._argument_types(node, module), f" -> {self.spell(node.returns, module)}"
        if written := definition(public.value, "__init__") or definition(public.value, "__new__"):
            return self._argument_types(written.node, written.module), ""
        fields = {each.name: definition(public.value, each.name) for each in parameters(public)}
        return {name: self.spell(field.node.annotation, field.module) for name, field in fields.items()}, ""

    def _argument_types(self, function, module):
        arguments = (node for node in ast.walk(function.args) if isinstance(node, ast.arg) and node.annotation)
        return {each.arg: self.spell(each.annotation, module) for each in arguments}


class _Verbatim(str):
    __repr__ = str.__str__


def _default(value):
    if value is attrs.NOTHING:  # stands for a factory
        return "..."
    if inspect.isclass(value) or inspect.isroutine(value):
        return f"{value.__module__}.{value.__name__}".removeprefix("builtins.")
    return f"{value:_}" if isinstance(value, int) and value > 9999 else repr(value).replace("'", '"')
