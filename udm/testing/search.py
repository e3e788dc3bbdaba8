"""Search for a counterexample to each of a module's laws, and report the smallest."""

from collections.abc import Mapping
from random import Random
from typing import Any, get_args

import hypothesis
from hypothesis import strategies as st
from hypothesis.errors import NoSuchExample

from udm.errors import ModuleError, suggest
from udm.events import Clip, Window
from udm.loading import load
from udm.modules import TimeSensitiveScan
from udm.repository import Repository
from udm.testing.inputs import guess_values
from udm.testing.laws import STATEMENTS, Law, Laws
from udm.testing.subject import Broken, Subject
from udm.testing.timers import TimedSubject
from udm.testing.window_laws import WINDOW_STATEMENTS, WindowLaws
from udm.windows import WindowType

_CLIPS = get_args(Clip)
_WINDOW = Window(10, 50)


class LawError(ModuleError):
    """A module broke a law. `law` is its short name, and `example` the shrunk input, by argument."""

    law: str
    example: dict[str, Any]


def check(
    module: Any,
    values: st.SearchStrategy[Any] | Mapping[str, st.SearchStrategy[Any]] | None = None,
    *,
    params: Mapping[str, Any] | None = None,
    repository: Repository | None = None,
    window: Window = _WINDOW,
    clip: Clip = "full",
    examples: int = 100,
    tolerance: float = 1e-6,
    seed: int = 0,
) -> None:
    """Raise a `LawError` with a shrunk example if the module breaks a law or a property that it declares.

    Args:
        module: A class, an instance, a function or a registered name.
        values: A strategy for one value, tuple or payload, or `{column: strategy}` for payloads.
            By default, numbers up to 1000 in size, in whichever of those shapes the module accepts.
        params: The arguments for the class's `__init__`.
        repository: Where to look a name up.
        window: What a time-sensitive module sees. It sets the clock, also for a window type, and the events fall in
            and around it.
        clip: How those events are trimmed, as in a query.
        examples: How many to try for each law.
        tolerance: How far float results may differ, relative to the result or the greatest input.
        seed: The same seed tries the same examples.
    """
    if clip not in _CLIPS:
        raise ModuleError(f"`clip` must be one of {_CLIPS}, not {clip!r}.{suggest(clip, _CLIPS)}")
    if not isinstance(window, Window) or window.end <= window.start:
        raise ModuleError(f"`window` must be a udm.Window that ends after it starts, not {window!r}.")
    if examples < 1 or tolerance < 0:
        raise ModuleError("`examples` must be at least 1, and `tolerance` can't be negative.")
    loaded = load(module, params or {}, repository)
    subject = (TimedSubject if isinstance(loaded.module, TimeSensitiveScan) else Subject)(loaded, window, clip)
    strategy, is_window_type = _strategy(values, subject), isinstance(subject.module, WindowType)
    for law in WindowLaws(subject, strategy) if is_window_type else Laws(subject, tolerance, strategy):
        if found := _search(law, examples, seed):
            example, broken = found
            raise _report(subject, law, example, broken, guessed=values is None) from broken.__cause__


def _strategy(values: object, subject: Subject) -> st.SearchStrategy[Any]:
    if values is None:
        return guess_values(subject)
    if isinstance(values, st.SearchStrategy):
        return values
    if isinstance(values, Mapping) and all(isinstance(each, st.SearchStrategy) for each in values.values()):
        return st.fixed_dictionaries(dict(values))
    raise ModuleError(
        f"`values` must be a Hypothesis strategy, or a dict of them by column, not {values!r}. "
        "The module's parameters go in `params`."
    )


def _search(law: Law, examples: int, seed: int) -> tuple[dict[str, Any], Broken] | None:
    # Hypothesis gives up on a test whose verdict wavers, as a non-deterministic module's would.
    verdicts: dict[str, Broken | None] = {}

    def breaks(example: dict[str, Any]) -> bool:
        key = repr(example)
        if key not in verdicts:
            try:
                law.trial(**example)
                verdicts[key] = None
            except Broken as broken:
                verdicts[key] = broken
        return verdicts[key] is not None

    settings = hypothesis.settings(
        max_examples=examples,
        database=None,
        deadline=None,
        derandomize=False,
        phases=(hypothesis.Phase.generate, hypothesis.Phase.shrink),
        verbosity=hypothesis.Verbosity.quiet,
    )
    try:
        example = hypothesis.find(law.examples, breaks, settings=settings, random=Random(seed))
    except NoSuchExample:
        return None
    broken = verdicts[repr(example)]
    assert broken is not None
    return example, broken


def _report(subject: Subject, law: Law, example: dict[str, Any], broken: Broken, guessed: bool) -> LawError:
    name = broken.law or law.name
    lines = [
        f"Module {subject.loaded.name!r} {(STATEMENTS | WINDOW_STATEMENTS)[name]}.",
        str(broken),
        "Smallest example found:",
    ]
    lines += [f"    {argument} = {value!r}" for argument, value in example.items()]
    if subject.declares("time_sensitive") and not isinstance(subject, TimedSubject):
        lines.append(f"    in {subject.window!r}, with clip={subject.clip!r}")
    if guessed and broken.__cause__ is not None:
        lines.append("If the module isn't meant for such input, pass a strategy as `values`.")
    error = LawError("\n".join(lines))
    error.law, error.example = name, example
    return error
