"""Takes the states that one version of a module has stored over to the version that restores them."""

import copy
from collections.abc import Callable
from typing import Any

from temporal.model.errors import SnapshotError
from temporal.operators.base import Saved
from temporal.operators.module_calls import returning
from temporal.operators.module_input import ModuleInput

Migration = Callable[[Any], Any]


def written_by(feed: ModuleInput) -> Saved:
    """What to save beside a module's states."""
    return {"written_by": {"version": feed.version, "state_version": feed.module.state_version}}


def migration(saved: Saved, feed: ModuleInput) -> Migration | None:
    """What each of the saved states must go through, if anything. Refuses those that the module cannot take over."""
    writer, module = saved.get("written_by", {"version": None, "state_version": 1}), feed.module
    if (was := writer["state_version"]) == module.state_version:
        return None

    def refusal(cause: str) -> SnapshotError:
        before, now = _label(writer["version"], was), _label(feed.version, module.state_version)
        return SnapshotError(f"Module {feed.name!r} has {now}, but its state was stored with {before}. {cause}")

    if was > module.state_version:
        raise refusal(f"State cannot go back. Run a version with state_version {was}, or give the query a new name.")
    if module.migrate is None:
        raise refusal("Give it a method migrate(state, from_version), or give the query a new name to start afresh.")
    migrate = returning(module.migrate, "migrate")

    def migrated(state: Any) -> Any:
        try:
            return migrate(copy.deepcopy(state), was)  # stored states share parts, and none may be migrated twice
        except Exception as error:
            cause = f"{type(error).__name__}: {str(error).rstrip('.')}"
            raise refusal(f"Its migrate failed with {cause}. Mend it, or run the earlier version.") from error

    return migrated


def _label(version: str | None, state_version: int) -> str:
    return f"version {version} and state_version {state_version}" if version else f"state_version {state_version}"
