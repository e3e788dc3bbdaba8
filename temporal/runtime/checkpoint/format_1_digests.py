"""The digest by which format 1 knew a query or a source as it was written. It has the names of the nodes' classes."""

import hashlib
from typing import Any

import attrs
import numpy as np
import pyarrow as pa

from temporal.query.description import given_fields
from temporal.query.modules import ModuleRef, stable_text
from temporal.query.nodes import Node
from udm.windows import WindowType


def digest(plan: Node) -> str:
    digests: dict[Node, str] = {}

    def text(part: Any) -> str:
        if isinstance(part, Node) and part in digests:
            return digests[part]
        if isinstance(part, ModuleRef):
            settings = {} if part.module is not part.target else getattr(part.module, "__dict__", {})
            counted = object if isinstance(part.module, WindowType) else int | float | str
            plain = {k: v for k, v in settings.items() if isinstance(v, counted) and k[0] != "_"}
            return f"{part.show()}@{part.loaded.version}{stable_text(plain)}"
        if isinstance(part, tuple):
            return f"({','.join(map(text, part))})"
        if attrs.has(type(part)):
            return f"{type(part).__name__}({','.join(f'{k}={text(v)}' for k, v in given_fields(part).items())})"
        if isinstance(part, pa.Schema):
            return text(tuple((field.name, field.type) for field in part))
        return (
            str(part) if isinstance(part, pa.DataType) else repr(part.item() if isinstance(part, np.number) else part)
        )

    for each in plan.walk():
        own = hashlib.sha256(text(each).encode()).hexdigest()[:32]
        digests[each] = own if each.is_described else digests[each.inputs[0]]
    return digests[plan]
