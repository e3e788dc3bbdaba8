"""What the command says beside its results: progress, warnings and errors. It all goes to standard error."""

import contextlib
import os
import re
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import typer

_FLAGS = {
    r"day_first=True or day_first=False": "--day-first or --month-first",
    r"schema=\{'(.+?)': str\}": r"--type '\1=str'",
    r"(another type in|one type with) schema=": r"\1 --type",
    r"(its|Give) format=": r"\1 --input-format",
    r"\b(decimal|quote|repeated_hour)=('.*?')": r"--\1 \2",
    r"\b(delimiter|encoding|missing|sheet|skip_rows)=": r"--\1",
    r"--(repeated|skip)_": r"--\1-",
    r"\bevolve=True": "--evolve",
    r"\ballow_gap=True": "--allow-gap",
    r"\bmetrics_(port|host)\b=?": r"--metrics-\1",
    r"(row\(s\); each .*) This is said once.*": r"\1 More may follow: --rejects FILE keeps them all.",
    r", such as \{.* on_reject= receives.*": ".",
}
"""Messages name the library's options, which are flags here."""


class UsageError(Exception):
    """A mistake in the command line."""


def printable(text: str) -> str:
    """Users' text must not steer the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)


def say(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


@contextlib.contextmanager
def progress(status: Callable[[], str]) -> Iterator[None]:
    """Shown on a terminal only."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.live import Live
    from rich.spinner import Spinner

    spinner = Spinner("dots")

    def current() -> Spinner:
        spinner.update(text=status())
        return spinner

    with Live(
        console=Console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty(), get_renderable=current
    ):
        yield


@contextlib.contextmanager
def reported(script: str | None = None) -> Iterator[None]:
    """Turns a user's mistake into a message and an exit code. Only a fault of ours gets a traceback."""
    from udm import RepositoryError, TemporalError

    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: say(f"warning: {_with_flags(str(message))}")
            yield
            sys.stdout.flush()
    except KeyboardInterrupt:
        say("Interrupted.")
        raise typer.Exit(130) from None
    except BrokenPipeError:  # as under `head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise typer.Exit(141) from None
    except (UsageError, TemporalError, OSError) as error:
        if os.environ.get("SPANWISE_TRACEBACK"):
            raise
        say(f"error: {place_in(script, error)}{_with_flags(str(error))}")
        is_query = type(error).__name__ == "QueryError"  # the engine may not have been imported
        raise typer.Exit(2 if is_query or isinstance(error, UsageError | RepositoryError) else 1) from None


def place_in(script: str | None, error: BaseException) -> str:
    """The line of the user's script that the error, or its cause, came through."""
    name = Path(re.sub(r":\w+$", "", script or "")).name
    for each in filter(None, (error.__cause__, error)):
        lines = [
            frame.lineno for frame in traceback.extract_tb(each.__traceback__) if Path(frame.filename).name == name
        ]
        if lines:
            return f"{name}, line {lines[-1]}: "
    return ""


def _with_flags(message: str) -> str:
    """Also drops the password of a URL, which may have been given in the wrong place."""
    message = re.sub(r"(\w\w:/+)[^\s/:@]*:\S*@", r"\1", message)
    for option, flag in _FLAGS.items():
        message = re.sub(option, flag, message)
    return message
