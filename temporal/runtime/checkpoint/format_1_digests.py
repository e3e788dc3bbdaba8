"""The digest by which format 1 knew a query or a source as it was written. It has the names of the nodes' classes.

It has the modules' versions too, which were stored nowhere else. So an upgrade is told by trying earlier versions.
"""

import hashlib
import itertools
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import attrs
import numpy as np
import pyarrow as pa

from temporal.query.description import given_fields
from temporal.query.modules import ModuleRef, stable_text
from temporal.query.nodes import Node
from udm.entries import version_order
from udm.windows import WindowType

Versioned: TypeAlias = tuple[str, str | None]
"""A module's name and its present version."""

_BLANK = re.compile("\0([^\0]*)\0")  # `repr` never gives that character
_PARTS_TRIED, _MAJORS_TRIED, _LIKELIEST, _MOST_COMBINED = 13, 3, 12, 5000


class Template(NamedTuple):
    """The text of each node, inputs first, with blanks for its inputs' digests and its modules' versions."""

    texts: list[str]
    modules: list[Versioned]

    @classmethod
    def of(cls, plan: Node) -> "Template":
        template, blanks = cls([], []), dict[Node, str]()

        def text(part: Any) -> str:
            if isinstance(part, Node) and part in blanks:
                return blanks[part]
            if isinstance(part, ModuleRef):
                settings = {} if part.module is not part.target else getattr(part.module, "__dict__", {})
                counted = object if isinstance(part.module, WindowType) else int | float | str
                plain = {k: v for k, v in settings.items() if isinstance(v, counted) and k[0] != "_"}
                if (module := (part.name, part.loaded.version)) not in template.modules:
                    template.modules.append(module)
                return f"{part.show()}@\0module {template.modules.index(module)}\0{stable_text(plain)}"
            if isinstance(part, tuple):
                return f"({','.join(map(text, part))})"
            if attrs.has(type(part)):
                return f"{type(part).__name__}({','.join(f'{k}={text(v)}' for k, v in given_fields(part).items())})"
            if isinstance(part, pa.Schema):
                return text(tuple((field.name, field.type) for field in part))
            if isinstance(part, pa.DataType):
                return str(part)
            return repr(part.item() if isinstance(part, np.number) else part)

        for each in plan.walk():
            template.texts.extend([text(each)] if each.is_described else [])
            blanks[each] = f"\0node {len(template.texts) - 1}\0" if each.is_described else blanks[each.inputs[0]]
        return template

    def digest(self, earlier: Mapping[Versioned, str | None]) -> str:
        """The plan's digest, with these modules at other versions."""
        filled = {f"module {n}": str(earlier.get(each, each[1])) for n, each in enumerate(self.modules)}
        for number, text in enumerate(self.texts):
            whole = _BLANK.sub(lambda blank: filled.get(blank[1], blank[0]), text)
            filled[f"node {number}"] = hashlib.sha256(whole.encode()).hexdigest()[:32]
        return filled[f"node {len(self.texts) - 1}"]

    def versions_in(self, digests: Collection[str]) -> dict[Versioned, str | None] | None:
        """The earlier versions with which the plan has one of these digests, if they are among those tried."""
        return next((each for each in self._upgrades() if self.digest(each) in digests), None)

    def _upgrades(self) -> Iterator[dict[Versioned, str | None]]:
        yield {}
        earlier = {module: _before(module[1]) for module in self.modules if module[1]}
        for module, versions in earlier.items():
            yield from ({module: version} for version in versions)
        choices = ([module[1], *versions[:_LIKELIEST]] for module, versions in earlier.items())
        for versions in map(list, itertools.islice(itertools.product(*choices), _MOST_COMBINED)):
            yield {module: each for module, each in zip(earlier, versions, strict=True) if each != module[1]}


def digest(plan: Node) -> str:
    return Template.of(plan).digest({})


def _before(version: str) -> list[str | None]:
    """Versions that may have come before this one: those just before it, and then the plainest."""
    own = tuple(map(int, version.split(".")))
    majors, parts = range(max(own[0] - _MAJORS_TRIED + 1, 0), own[0] + 1), range(_PARTS_TRIED)
    plain = [each for count in range(3) for each in itertools.product(majors, *[parts] * count)]
    near = [(*own[:n], own[n] - 1, *[0] * (len(own) - n - 1)) for n in reversed(range(len(own))) if own[n]]
    texts = (".".join(map(str, each)) for each in (*near, *sorted(plain, key=sum)))
    return [None, *dict.fromkeys(each for each in texts if version_order(each) < version_order(version))]
