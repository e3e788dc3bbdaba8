import pytest

from tests.adapters.cluster import cluster_session


@pytest.fixture(scope="package")
def session():
    with cluster_session() as shared:
        yield shared
