import pytest

from playcall.host import open_store


@pytest.fixture
async def store(tmp_path):
    async with open_store(tmp_path / "state/sessions.db") as opened:
        yield opened
