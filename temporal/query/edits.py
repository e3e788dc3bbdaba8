"""Compares the descriptions of a query before and after an edit, and says what the edit means for stored state."""

from collections.abc import Mapping

from temporal.query.description import Description, changes, differences

SCREENING = ("lateness", "max_jump", "idle", "late", "invalid", "delete", "remember")
"""The options of a source that bear only on the input that is yet to come."""
PARTITION = "_partition"
"""The column in which a host says which partition of a feed a row came from. A feed may gain partitions."""
_STATELESS = ("source", "shift_time", "with_duration", "to_points", "union", "skip_first")


class Comparison:
    """Walks both queries from their outputs. Apart from filters and formulas, they must have the same operators."""

    def __init__(self, was: list[Description], now: list[Description]) -> None:
        self._was, self._now, self._visited = was, now, set[tuple[int, int, bool]]()
        self.places: dict[int, int] = {}
        """The earlier place of each operator that is no transform."""
        self.refused: list[str] = []
        """The differences that no state survives, each as a clause."""
        self.mixing: list[str] = []
        """Those that would mix old results with new ones."""
        self.head: set[int] = set()
        """The places of the transforms that a stateful operator follows."""
        self._has_state = False
        if not self._visit(len(was) - 1, len(now) - 1, None):
            self.refused = list(differences(was, now)) or ["its operators are connected differently"]
        self.refused, self.mixing = list(dict.fromkeys(self.refused)), list(dict.fromkeys(self.mixing))

    @property
    def can_share(self) -> bool:
        """Whether they have stateful operators, and differ only after the last of them."""
        return self._has_state and not (self.refused or self.mixing)

    def _visit(self, old: int, new: int, stateful: int | None) -> bool:
        """Whether the operators from here up are the same. `stateful` is the nearest such one that follows."""
        if (old, new, stateful is None) in self._visited:
            return True
        self._visited.add((old, new, stateful is None))
        (old, old_steps), (new, new_steps) = beneath(self._was, old), beneath(self._now, new)
        if stateful is not None:
            self.head.update(new_steps)
            self._compare_steps([self._was[n] for n in old_steps], [self._now[n] for n in new_steps], stateful)
        before, after = self._was[old], self._now[new]
        if before["operator"] != after["operator"]:
            return False
        if self.places.setdefault(new, old) != old:
            self.refused.append(f"operators {self.places[new] + 1} and {old + 1} had different inputs, and are now one")
        self._compare_options(before, after, _where(self._now, new))
        if after["operator"] not in _STATELESS and not self._joins_table(after):
            stateful, self._has_state = new, True
        return all(self._visit(*pair, stateful) for pair in zip(before["inputs"], after["inputs"], strict=True))

    def _joins_table(self, operator: Description) -> bool:
        last = self._now[beneath(self._now, operator["inputs"][-1])[0]]
        return bool(last["operator"] == "source" and last["options"]["kind"] == repr("table"))

    def _compare_steps(self, was: list[Description], now: list[Description], stateful: int) -> None:
        where = f"before operator {stateful + 1}, the {self._now[stateful]['operator']}, "
        old, new = (" ".join(each["options"]["steps"] for each in side) or "none" for side in (was, now))
        if old != new:
            self.mixing.append(f"{where}the steps were {old} and are now {new}")
        else:
            for before, after in zip(was, now, strict=True):
                self._compare_modules(before, after, where, self.mixing)

    def _compare_options(self, before: Description, after: Description, where: str) -> None:
        is_source, aggregates = (
            after["operator"] == "source",
            all("aggregates" in d["options"] for d in (before, after)),
        )
        is_listed_by_host = after["options"].get("progress_by") == repr(PARTITION)
        for name in {**before["options"], **after["options"]}:
            found = list(changes(_only(name, before["options"]), _only(name, after["options"]), where))
            if (is_source and name == "schema") or (aggregates and name.startswith("aggregate")):
                self.mixing += found
            elif not (is_source and (name in SCREENING or (name == "partitions" and is_listed_by_host))):
                self.refused += found
        # An aggregate with other parameters is another aggregate. A window type with others cuts time differently.
        are_aggregates = aggregates and not after["options"]["spec"].startswith("window_type")
        self._compare_modules(before, after, where, self.mixing if are_aggregates else self.refused)

    def _compare_modules(self, before: Description, after: Description, where: str, parameters: list[str]) -> None:
        """Pairs the modules of one name in their order, and adds their changed parameters to the list."""
        waiting = [each for each in before["modules"] if each not in after["modules"]]
        for new in (each for each in after["modules"] if each not in before["modules"]):
            if old := next((each for each in waiting if each["name"] == new["name"]), None):
                waiting.remove(old)
                was, now = old["declares"], new["declares"]
                module = f"{where}module {new['name']!r}{upgrade(was, now)}: "
                self.refused += changes(_binding(was, now), _binding(now, was), module)
                parameters += changes(old["parameters"], new["parameters"], f"{module}parameter ")
        if before["modules"] != after["modules"] and sorted(map(str, before["modules"])) == sorted(
            map(str, after["modules"])
        ):
            parameters.append(f"{where}modules have exchanged their parameters")


def beneath(query: list[Description], place: int) -> tuple[int, list[int]]:
    """The nearest operator that is no transform, and the transforms from there up to this place."""
    if query[place]["operator"] != "transform":
        return place, []
    origin, transforms = beneath(query, query[place]["inputs"][0])
    return origin, [*transforms, place]


def upgraded(before: Description, after: Description) -> dict[str, str]:
    """The modules of one operator that have another version, each with the words for that."""
    was = [each for each in before["modules"] if each not in after["modules"]]
    pairs = ((old, new) for old in was for new in after["modules"] if new not in before["modules"])
    found = {new["name"]: upgrade(old["declares"], new["declares"]) for old, new in pairs if old["name"] == new["name"]}
    return {name: words for name, words in found.items() if words}


def upgrade(was: Mapping[str, str | None], now: Mapping[str, str | None]) -> str:
    """The words for a change of version between two sets of declarations, to follow a name. Empty if it has none."""
    old, new = was.get("version"), now.get("version")
    return "" if old == new else f" (version {new or 'none'}, after {old or 'none'})"


def _binding(declared: Mapping[str, str], other: Mapping[str, str]) -> dict[str, str]:
    """The declarations that a module's other version must share. Partial results must be combined in the same order."""
    free = ("version", "incremental", "compiled", "reads", *(() if "combine" in declared else ("commutative",)))
    return {name: text for name, text in declared.items() if not (upgrade(other, declared) and name in free)}


def _where(query: list[Description], place: int) -> str:
    return f"in operator {place + 1}, the {query[place]['operator']}, "


def _only(name: str, options: Mapping[str, str]) -> dict[str, str]:
    return {name: options[name]} if name in options else {}
