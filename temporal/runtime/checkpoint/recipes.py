"""Steps as plain data, from which a restore builds them again after they have left the query.

A user's function is stored by its name and version, never by its code. It is looked for in the edited query and among
the other versions of its functions, and else imported.
"""

import contextlib
import pickle
from typing import Any

import attrs

from temporal.model.batch import Batch, Shape
from temporal.model.errors import SnapshotError
from temporal.operators.base import Operator, Saved
from temporal.operators.spans.lifetimes import points_at_starts
from temporal.operators.spans.transform import TransformOperator
from temporal.query import steps, terms
from temporal.query.description import text_of
from temporal.query.modules import ModuleRef
from temporal.query.nodes import Node, Transform, Unary, replace_all

_KINDS: dict[str, type] = {
    "where": steps.Where,
    "select": steps.Project,
    "rename": steps.Rename,
    "drop": steps.Drop,
    "explode": steps.Explode,
    "unnest": steps.Unnest,
    "keep": steps.Prune,
    "column": terms.Column,
    "alias": terms.Alias,
    "literal": terms.Literal,
    "builtin": terms.Builtin,
    "call": terms.UserFunction,
}
_WORDS = {kind: word for word, kind in _KINDS.items()}


class EarlierSteps(Operator):
    """Runs a recipe's steps, and gives what their reader stored of the outcome, in the columns that it has now."""

    is_pure = True

    def __init__(self, recipe: Saved, query: Node, upstream: Shape, shape: Shape) -> None:
        self._steps = TransformOperator(Transform(Unary(query), _decoded(recipe["steps"], query)), upstream)
        self.shape, self._names, self._as_points = shape, recipe["columns"], recipe["as_points"]

    def receive(self, port: int, batch: Batch) -> Batch | None:
        if (output := self._steps.receive(port, batch)) is None:
            return None
        payload = {new: output.payload[old] for old, new in self._names.items() if old in output.payload}
        output = output.with_payload(payload).recast(self.shape.schema)
        return points_at_starts(output) if self._as_points else output


def encoded(part: Any) -> Any:
    if part is None or type(part) in (bool, int, str):
        return part
    if type(part) is tuple:
        return list(map(encoded, part))
    if type(part) is frozenset:
        return {"set": sorted(part)}
    if type(part) in _WORDS:
        fields = attrs.asdict(part, recurse=False)
        return {"kind": _WORDS[type(part)], "fields": {name: encoded(value) for name, value in fields.items()}}
    if isinstance(part, ModuleRef):
        version = part.loaded.version
        target = f"{part.name}@{version}" if isinstance(part.target, str) and version else part.target
        return {"function": text_of(part), "version": version, "pickled": _pickled((target, dict(part.params)))}
    return {"pickled": _pickled(part)}


def _pickled(value: object) -> bytes | None:
    try:
        return pickle.dumps(value)
    except Exception:  # such as a lambda, which matters only if an edit removes it
        return None


def _decoded(saved: Any, query: Node) -> Any:
    if isinstance(saved, list):
        return tuple(_decoded(each, query) for each in saved)
    if not isinstance(saved, dict):
        return saved
    if "set" in saved:
        return frozenset(saved["set"])
    if "kind" in saved:
        return _KINDS[saved["kind"]](**{name: _decoded(value, query) for name, value in saved["fields"].items()})
    return _function(saved, query) if "function" in saved else pickle.loads(saved["pickled"])


def _function(saved: Saved, query: Node) -> ModuleRef:
    present: dict[ModuleRef, ModuleRef] = {}
    replace_all(query, ModuleRef, lambda each: present.setdefault(each, each))
    namesakes = [each for each in present if text_of(each) == saved["function"]]
    version = saved.get("version", namesakes[0].loaded.version if namesakes else None)
    # Lambdas have one name, and no version to tell them apart.
    if (len(namesakes) == 1 or version) and (found := [ref for each in namesakes if (ref := each.at_version(version))]):
        return found[0]
    with contextlib.suppress(Exception):
        if (imported := ModuleRef(*pickle.loads(saved["pickled"])).resolved(None)).loaded.version == version:
            return imported
    if namesakes and (now := namesakes[0].loaded.version) != version:
        raise SnapshotError(
            f"the function {saved['function']} has version {now or 'none'}, but version {version or 'none'} served "
            "events that can still be retracted. Keep both registered until the CTI has passed them"
        )
    raise SnapshotError(
        f"the function {saved['function']} served events that can still be retracted, and is not found again. "
        "Keep it importable by its name until the CTI has passed them"
    )
