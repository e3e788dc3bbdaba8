"""The checkpoint folder: a lock, and one zip file that is replaced as a whole."""

import contextlib
import io
import json
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import pyarrow as pa

import temporal as tp
from adapters.files.replacing import DRAFTS, replacing
from adapters.runner.ports import Position, Staged

FORMAT_VERSION = 2
ONLY_QUERY = "output"
"""The name of a query that was given without one."""
_MARK = ".spanwise"


class Output(NamedTuple):
    staged: Staged
    written: int


class Checkpoint(NamedTuple):
    engine: bytes
    feeds: dict[str, Position]
    outputs: dict[str, Output]
    dead_letters: Staged
    read: int
    rejected: int
    is_finished: bool
    text_types: Mapping[str, pa.Schema] = {}
    """For each source of a backfill, the columns whose types a feed would not infer from their text."""

    @property
    def is_of_backfill(self) -> bool:
        """Whether `spark.backfill` left it, and so it has a state but no positions."""
        return bool(self.engine) and not self.outputs


class CheckpointFolder:
    def __init__(self, folder: Path) -> None:
        self.folder, self._path = folder, folder / "checkpoint.zip"

    @property
    def has_checkpoint(self) -> bool:
        return self._path.exists()

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """The system frees the lock however its process ends."""
        lock = filelock.FileLock(self.folder / "lock", timeout=0)
        try:
            self._claim()
            lock.acquire()
        except filelock.Timeout:
            raise tp.TemporalError(
                f"Another runner is using the checkpoint folder {str(self.folder)!r}. Stop it, or use another folder."
            ) from None
        except OSError as error:
            raise tp.DataError(f"{str(self.folder)!r} cannot hold checkpoints: {error.strerror}.") from None
        try:
            for draft in self.folder.glob(DRAFTS):
                draft.unlink()
            yield
        finally:
            lock.release()

    def _claim(self) -> None:
        """Marks the folder before anything else is put there, so that it is known even without a checkpoint."""
        if self.has_checkpoint or (self.folder / _MARK).exists():
            return
        files = (path.relative_to(self.folder) for path in self.folder.rglob("*") if not path.is_dir())
        if other := next((each for each in files if not each.parts[0].startswith(".") and each.name != "lock"), None):
            raise tp.SnapshotError(
                f"{str(self.folder)!r} holds no checkpoint of a runner, but other files, such as {str(other)!r}. It "
                "may be another program's, or Spark's. Give a folder that is new or empty."
            )
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / _MARK).touch()

    def save(self, checkpoint: Checkpoint) -> None:
        manifest = {
            "version": FORMAT_VERSION,
            "feeds": checkpoint.feeds,
            "outputs": {
                name: {"position": staged.position, "written": written, "file": f"output {number}"}
                for number, (name, (staged, written)) in enumerate(checkpoint.outputs.items())
            },
            "dead_letters": checkpoint.dead_letters.position,
            "counts": {"read": checkpoint.read, "rejected": checkpoint.rejected},
            "finished": checkpoint.is_finished,
            "text_types": {name: each.serialize().hex().decode() for name, each in checkpoint.text_types.items()},
        }
        with replacing(self._path) as file, zipfile.ZipFile(file, "w") as archive:
            archive.writestr("manifest.json", json.dumps(manifest))
            archive.writestr("engine.snapshot", checkpoint.engine)
            for number, output in enumerate(checkpoint.outputs.values()):
                archive.writestr(f"output {number}", output.staged.data)
            archive.writestr("dead_letters", checkpoint.dead_letters.data)

    def load(self) -> Checkpoint | None:
        if not self.has_checkpoint:
            return None
        content = self._path.read_bytes()
        try:
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                manifest: dict[str, Any] = json.loads(archive.read("manifest.json"))
                if manifest["version"] > FORMAT_VERSION:
                    raise tp.SnapshotError(
                        f"{str(self._path)!r} has format version {manifest['version']}, but this release reads up to "
                        f"{FORMAT_VERSION}. Upgrade Spanwise."
                    )
                counts = Counter(manifest["counts"])
                if manifest["version"] == 1:
                    only = {"position": manifest["output"], "written": counts["written"], "file": "output"}
                    manifest["outputs"] = {ONLY_QUERY: only}
                return Checkpoint(
                    archive.read("engine.snapshot"),
                    manifest["feeds"],
                    {
                        name: Output(Staged(each["position"], archive.read(each["file"])), each["written"])
                        for name, each in manifest["outputs"].items()
                    },
                    Staged(manifest["dead_letters"], archive.read("dead_letters")),
                    counts["read"],
                    counts["rejected"],
                    manifest["finished"],
                    {
                        name: pa.ipc.read_schema(pa.py_buffer(bytes.fromhex(text)))
                        for name, text in manifest.get("text_types", {}).items()
                    },
                )
        except tp.SnapshotError:
            raise
        except (zipfile.BadZipFile, zlib.error, EOFError, OSError, KeyError, ValueError, RuntimeError) as error:
            raise tp.SnapshotError(
                f"{str(self._path)!r} is damaged: {error}. Put a backup in its place, or start again with an empty "
                "folder and a new output."
            ) from None
