"""The event-flow debugger: a page that shows what each operator of a query did, arrival by arrival."""

import html
import json
import os
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any

import temporal as tp
import udm
from adapters.files.replacing import replacing
from adapters.timeline.recording import Recorder
from temporal.typing import Emit

__all__ = ["Timeline", "trace"]


class Timeline:
    """One self-contained page. A notebook shows it."""

    def __init__(self, html: str) -> None:
        self.html = html

    def save(self, path: str | os.PathLike[str]) -> None:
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
    emit: Emit = "speculative",
    *,
    key: Mapping[str, Any] | None = None,
    since: Any = None,
    until: Any = None,
    max_events: int = 1000,
    repository: udm.Repository | None = None,
) -> Timeline:
    """Feeds the rows to the query one by one, in their order, and records every operator's output.

    Only rows are fed that have the values of `key`, such as `{"zone": "Soho"}`, and overlap `[since, until)`, and
    only the first `max_events` of them. `inputs`, `emit` and `repository` are as for `tp.run`.
    """
    if not isinstance(max_events, int) or max_events < 1:
        raise tp.QueryError(f"max_events must be a whole number, at least 1, not {max_events!r}.")
    if not isinstance(key, Mapping | None):
        raise tp.QueryError(f"key is a dict of columns and values, such as {{'zone': 'Soho'}}, not {key!r}.")
    recording = Recorder(stream, emit, repository).record(inputs, key or {}, since, until, max_events)
    page, style, script = (
        (resources.files(__name__) / f"page.{kind}").read_text("utf-8") for kind in ("html", "css", "js")
    )
    # Inside a script element only "<" can end the JSON. It goes in last, so that users' text is never searched.
    data = json.dumps(recording, separators=(",", ":")).replace("<", "\\u003c")
    return Timeline(page.replace("/*style*/", style).replace("/*script*/", script).replace("/*data*/", data))
