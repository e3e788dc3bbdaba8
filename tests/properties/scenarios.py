"""One complete trial of a query, whose printed form can be pasted back to replay it."""

from dataclasses import dataclass, fields

from tests.properties import modules, natural_modules, window_types


@dataclass(frozen=True)
class Push:
    source: str
    items: list


@dataclass(frozen=True)
class Advance:
    source: str
    time: int


@dataclass(frozen=True)
class Restore:
    """Take a snapshot, and go on in a new engine."""


@dataclass(frozen=True)
class Scenario:
    query: str
    # The text that builds each source, by the name that the query knows it by.
    sources: dict
    steps: list
    emit: str = "final"
    optimize: bool = True
    # Whether a CTI far beyond the data comes before `finish()`, where that should free all state.
    drains: bool = False
    # For `evaluate`: the seed of the order in which it gets the rows, and its `until`.
    shuffle: int = 0
    until: int | None = None

    def build(self, api):
        """The query as a plan of `api`, which is the engine's package or the oracle's."""
        return build(self.query, api, **{name: build(text, api) for name, text in self.sources.items()})

    def replay_script(self):
        settings = [field.name for field in fields(self) if field.name != "steps"]
        return "\n".join(
            [
                "from math import inf, nan",
                "from tests.oracle import Cancel, Cti, Insert, Retract",
                "from tests.properties.harness import check",
                "from tests.properties.scenarios import Advance, Push, Restore, Scenario",
                "check(Scenario(",
                *(f"    {name}={getattr(self, name)!r}," for name in settings),
                "    steps=[",
                *(f"        {step!r}," for step in self.steps),
                "    ],",
                "))",
            ]
        )


def build(text, api, **sources):
    return eval(
        text,
        vars(natural_modules)
        | vars(modules)
        | vars(window_types)
        | {"tp": api, "agg": api.agg, "col": api.col}
        | sources,
    )
