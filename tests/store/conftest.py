import pytest

from playcall.snapshot.sqlite import open_store


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state" / "playcall" / "sessions.db"


@pytest.fixture
async def store(path):
    async with open_store(path) as store:
        yield store
