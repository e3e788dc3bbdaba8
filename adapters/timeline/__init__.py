"""The event-flow debugger: a page that shows what each operator of a query did, arrival by arrival."""

import html
import json
import os
import warnings
from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import temporal as tp
import udm
from adapters.files.replacing import replacing
from adapters.timeline.recording import Recorder
from temporal.hosting import tracing
from temporal.typing import Emit

__all__ = ["Timeline", "trace"]

_SCRIPTS = ("model", "times", "behind", "panels", "verdicts", "page")
"""They share one scope, in this order."""


class Timeline:
    """One self-contained page. A notebook shows it.

    `html` is its text, `notes` what it says of the run, and `error` the failure at which it ends, if any.
    """

    def __init__(self, html: str, notes: Sequence[str] = (), error: Exception | None = None) -> None:
        self.html, self.notes, self.error = html, list(notes), error

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the page to `path`, whole or not at all."""
        with replacing(Path(path).expanduser()) as file:
            file.write(self.html.encode())

    def __repr__(self) -> str:
        return "<Timeline: call .save('trace.html'), and open that in a browser>"

    def _repr_html_(self) -> str:
        style = "width: 100%; height: 640px; border: 0"
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(self.html)}"></iframe>'


def trace(
    stream: tp.Stream,
    inputs: Any,
    emit: Emit = "final",
    *,
    live: bool = False,
    key: Mapping[str, Any] | None = None,
    since: Any = None,
    until: Any = None,
    max_events: int = 1000,
    repository: udm.Repository | None = None,
) -> Timeline:
    """Runs a query over all of its input, and records what each operator gives as the rows arrive.

    `key`, `since` and `until` choose the rows and results that are shown, and change none. If the data or a module
    fails, the page ends at that step.

    Args:
        stream: The query.
        inputs: Its data, as for `tp.evaluate`. By default the rows are a whole history, so none is late.
        emit: The output mode. Any but "final" implies `live`.
        live: Takes the rows as a feed, as `tp.run` does.
        key: The values to show, by column, such as `{"zone": ["Soho", None]}`.
        since: The start of the range of time to show.
        until: The end of that range.
        max_events: How many of the shown rows get a step each, from the first on.
        repository: Where modules that are given by name are looked up.
    """
    if not isinstance(max_events, int) or max_events < 1:
        raise tp.QueryError(f"max_events must be a whole number, at least 1, not {max_events!r}.")
    if not isinstance(key, Mapping | None):
        raise tp.QueryError(f"key is a dict of columns and values, such as {{'zone': 'Soho'}}, not {key!r}.")
    recorder = Recorder(stream, emit, repository, tracing.Excerpt(key or {}, since, until), live=live)
    recording = recorder.record(inputs, max_events)
    if error := recorder.replay.error:
        warnings.warn(f"The trace ends at a failure, which is its error: {error}", tp.TemporalWarning, stacklevel=2)
    return Timeline(_page(recording), [recording["mode"], *recording["notes"]], error)


def _page(recording: Mapping[str, Any]) -> str:
    def text(name: str) -> str:
        return (resources.files(__name__) / name).read_text("utf-8")

    script = "\n".join(text(f"{name}.js") for name in _SCRIPTS)
    # Inside a script element only "<" can end the JSON. It goes in last, so that users' text is never searched.
    data = json.dumps(recording, separators=(",", ":")).replace("<", "\\u003c")
    return (
        text("page.html").replace("/*style*/", text("page.css")).replace("/*script*/", script).replace("/*data*/", data)
    )
