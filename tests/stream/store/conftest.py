from contextlib import closing

import pytest
from support.store_fixture import FakeClock, StoreFixture

from flagpost_stream.store.database import Store


@pytest.fixture
def store(tmp_path):
    with closing(Store(tmp_path / "data")) as database:
        yield StoreFixture(database)


@pytest.fixture
def clock(monkeypatch):
    fake_clock = FakeClock()
    fake_clock.patch_time_module(monkeypatch)
    return fake_clock
