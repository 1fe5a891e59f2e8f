import pytest

from tests.storage.servers import Moto, Site


@pytest.fixture(scope="session")
def moto_server():
    pytest.importorskip("s3fs")
    pytest.importorskip("moto.server")
    with Moto().serving() as server:
        yield server


@pytest.fixture
def moto(moto_server):
    moto_server.reset()
    yield moto_server
    moto_server.reset()


@pytest.fixture
def site():
    pytest.importorskip("fsspec")
    pytest.importorskip("aiohttp")
    with Site().serving() as server:
        yield server


@pytest.fixture
def no_pauses(monkeypatch):
    monkeypatch.setattr("typedrecord._storage.remote.errors.RETRY_PAUSES", (0, 0, 0, 0))
    monkeypatch.setattr("typedrecord._storage.remote.errors.BUSY_PAUSES", (0,) * 8)


@pytest.fixture
def small_blocks(monkeypatch):
    """Downloads take many requests for a small file."""
    monkeypatch.setattr("typedrecord._storage.remote.location._BLOCK_BYTES", 1000)
