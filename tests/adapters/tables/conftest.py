import pytest

from tests.adapters.tables.support import Database, Delta

POSTGRES = pytest.param("postgresql", marks=pytest.mark.xdist_group("postgres"))


def _target(request, folder):
    if request.param == "postgresql":
        return Database(request.getfixturevalue("postgres").create_database())
    return Database(f"sqlite:///{folder}/out.db") if request.param == "sqlite" else Delta(folder / "out 100%")


@pytest.fixture(params=["sqlite", POSTGRES, "delta"])
def target(request, tmp_path):
    return _target(request, tmp_path)


@pytest.fixture(params=["sqlite", POSTGRES])
def database(request, tmp_path):
    return _target(request, tmp_path)
