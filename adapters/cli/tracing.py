"""`spanwise trace`: reads its flags, writes the page, and says what the page holds."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from adapters import timeline
from adapters.cli.inputs import Inputs, pairs
from adapters.cli.reporting import UsageError, progress, say
from adapters.cli.scripts import Script

_PAGE_BEGINS = b"<!doctype html>"


def write_page(script: Script, inputs: Inputs, output: Path, keys: Sequence[str], **options: Any) -> None:
    """A failure of the data or a module is raised once the page is written."""
    inputs.require_untouched(output)
    script.require_untouched(output)
    _require_page(output.expanduser())
    with inputs.whole() as data:
        with progress(lambda: "tracing"), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The trace ends at a failure")
            page = timeline.trace(script.streams[script.main()], data, key=_key(keys), **options)
        page.save(output)
        for note in page.notes:
            say(note)
        if page.error:
            say(f"Wrote {output}, up to the step that failed.")
            raise page.error
    say(f"Wrote {output}. Open it in a browser.")


def _key(flags: Sequence[str]) -> dict[str, list[str | None]]:
    """The word null, or no value, chooses nulls and that text."""
    key: dict[str, list[str | None]] = {}
    for name, value in (pair for flag in flags for pair in pairs("--key", [flag]).items()):
        key.setdefault(name, []).extend([None, value] if value in ("", "null") else [value])
    return key


def _require_page(output: Path) -> None:
    """The command cannot know every file that a script imports or a folder holds, so it replaces only pages."""
    if output.is_file() and output.suffix.lower() not in (".html", ".htm"):
        with output.open("rb") as file:
            if file.read(len(_PAGE_BEGINS)) not in (b"", _PAGE_BEGINS):
                raise UsageError(f"{output} exists, and is no page. Write the output elsewhere, such as trace.html.")
