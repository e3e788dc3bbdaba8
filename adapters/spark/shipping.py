"""Gets a task to Spark's Python workers, with the source of the user's modules that it needs."""

import ast
import importlib.util
import io
import pickle
import sys
import sysconfig
import types
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import cloudpickle

import temporal as tp
from adapters.spark import importing

_Task = TypeVar("_Task")
_OURS = ("__main__", "adapters", "temporal", "udm")


def shipped(task: _Task) -> Callable[[], _Task]:
    """A function that gives the task back. It names nothing of ours, so it can report that we are not installed."""
    buffer = io.BytesIO()
    pickler = _Pickler(buffer)
    try:
        pickler.dump(task)
    except Exception as error:
        raise tp.ModuleError(
            f"The query cannot be sent to Spark's executors: {error}. A module, function or on_reject holds "
            "something that cannot be pickled, such as a lock, a connection or the session. Make that "
            "inside it."
        ) from error
    pickled, offer = buffer.getvalue(), pickle.dumps(importing.offer)
    sources = _sources(pickler.modules)

    def receive() -> _Task:
        import sys

        try:
            pickle.loads(offer)(sources)
            received: _Task = pickle.loads(pickled)
        except ImportError as error:
            raise ImportError(
                f"The executors' Python, {sys.executable}, cannot load the query: {error}. Install spanwise "
                "and the packages that your modules import there, or set PYSPARK_PYTHON to a Python that has them."
            ) from None
        return received

    return receive


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Notes the modules that a pickle names."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.modules: set[str] = set()

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, types.ModuleType):
            self.modules.add(value.__name__)
        elif isinstance(name := getattr(value if callable(value) else type(value), "__module__", None), str):
            self.modules.add(name)
        return super().reducer_override(value)


def _sources(names: set[str]) -> importing.Sources:
    """The source of these modules, their packages and all that they import, unless they were installed."""
    sources: dict[str, tuple[str, bool]] = {}
    waiting, seen = set(names), set[str]()
    while waiting:
        seen.add(name := waiting.pop())
        if (module := sys.modules.get(name)) and (text := _own_source(module)) is not None:
            sources[name] = text, hasattr(module, "__path__")
            waiting |= {name.rpartition(".")[0], *_imports(text, module.__package__)} - seen
    return sources


def _own_source(module: types.ModuleType) -> str | None:
    file = getattr(module, "__file__", None)
    if module.__name__.partition(".")[0] in _OURS:
        return None
    if file is None:
        return "" if hasattr(module, "__path__") else None  # a namespace package
    path = Path(file)
    is_installed = {"site-packages", "dist-packages"} & set(path.parts) or path.is_relative_to(
        sysconfig.get_path("stdlib")
    )
    if is_installed or path.suffix != ".py" or not path.is_file():
        return None
    return importlib.util.decode_source(path.read_bytes())


def _imports(text: str, package: str | None) -> Iterator[str]:
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (base, *(f"{base}.{alias.name}" for alias in node.names))
