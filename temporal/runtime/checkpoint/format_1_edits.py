"""Format 1 knew a query by a digest, so an edit can be told only by undoing it: by leaving out what may be new."""

import functools
import itertools
from collections.abc import Collection, Iterator
from typing import Any

import attrs

from temporal.query.edits import SCREENING, upgrade
from temporal.query.modules import ModuleRef
from temporal.query.nodes import Node, Source, Transform, replace_all
from temporal.query.window_node import Window
from temporal.runtime.checkpoint.format_1_digests import Template, digest

_MOST_TRIED = 2000


def as_stored(plan: Node, fingerprints: Collection[str]) -> Node:
    """The plan without the fewest steps, sources' options and aggregates that make it a stored one, or else itself."""
    digests, additions = {each.split("/")[0] for each in fingerprints}, list(_additions(plan))
    choices = (each for count in range(len(additions) + 1) for each in itertools.combinations(additions, count))
    plans = (_without(plan, choice) for choice in itertools.islice(choices, _MOST_TRIED if digests else 0))
    return next((each for each in plans if digest(each) in digests), plan)


def before_upgrades(plan: Node, queries: list[dict[str, Any]]) -> tuple[Node, dict[str, str]]:
    """The plan with its functions at the versions of a stored query, and the words for the upgrades where it lacks one.

    That query gets the digest of the plan that is returned, since other modules take over from any version.
    """
    by_digest, template = {each["fingerprint"].split("/")[0]: each for each in queries}, Template.of(plan)
    if not (versions := template.versions_in(by_digest)):
        return plan, {}
    query, gone = by_digest[template.digest(versions)], {}

    def earlier(module: ModuleRef) -> ModuleRef:
        version = versions.get((module.name, module.loaded.version), module.loaded.version)
        if (found := module.at_version(version)) is None:
            gone[module.name] = upgrade({"version": version}, {"version": module.loaded.version})
        return found or module

    stored = replace_all(plan, ModuleRef, functools.cache(earlier))
    query["fingerprint"] = f"{digest(stored)}/{query['fingerprint'].partition('/')[2]}"
    return stored, gone


def _additions(plan: Node) -> Iterator[tuple[Node, str]]:
    for node in plan.walk():
        if isinstance(node, Transform):
            yield node, ""
        elif isinstance(node, Window):
            yield from ((node, name) for name, _ in node.aggregates)
        elif isinstance(node, Source):
            yield from ((node, name) for name in SCREENING if getattr(node, name) != _default(name))


def _without(plan: Node, additions: Collection[tuple[Node, str]]) -> Node:
    done: dict[Node, Node] = {}
    for node in plan.walk():
        names = [name for owner, name in additions if owner == node]
        done[node] = rebuilt = node.with_inputs(*(done[each] for each in node.inputs))
        if isinstance(rebuilt, Transform) and names:
            done[node] = rebuilt.input
        elif isinstance(rebuilt, Window):
            done[node] = attrs.evolve(rebuilt, aggregates=tuple(a for a in rebuilt.aggregates if a[0] not in names))
        elif isinstance(rebuilt, Source):
            done[node] = attrs.evolve(rebuilt, **{name: _default(name) for name in names})
    return done[plan]


def _default(option: str) -> Any:
    return attrs.fields_dict(Source)[option].default
