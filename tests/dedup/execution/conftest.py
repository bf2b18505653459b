import pytest

from bundlekit._corpus import shards
from bundlekit._dedup import search
from tests.support.execution import SHARD_SIZE, Site


@pytest.fixture(autouse=True)
def _small_shards(monkeypatch):
    monkeypatch.setattr(shards, "SHARD_SIZE", SHARD_SIZE)


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


@pytest.fixture
def scanned(monkeypatch):
    """The first file of each shard that this process has scanned."""
    seen, scan = [], search.scan

    def noting(query, shard, *rest):
        seen.append(shard.sources[0].name)
        return scan(query, shard, *rest)

    monkeypatch.setattr(search, "scan", noting)
    return seen
