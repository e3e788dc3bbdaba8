import pytest

from tests.adapters.servers.kafka import broker, shared_broker  # noqa: F401
from tests.adapters.servers.postgres import postgres, shared_postgres  # noqa: F401


@pytest.fixture
def saved(tmp_path):
    def save(content, name="data.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture(autouse=True)
def _files_are_still_at_once(monkeypatch):
    monkeypatch.setattr("adapters.runner.listing.STILL_SECONDS", 0)
