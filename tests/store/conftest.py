import psycopg
import pytest

from playcall.snapshot.opening import open_store


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state" / "playcall" / "sessions.db"


@pytest.fixture(params=["path", "postgres_url"], ids=["sqlite", "postgres"])
def address(request):
    """An empty store of each kind."""
    return str(request.getfixturevalue(request.param))


@pytest.fixture
async def store(address):
    async with open_store(address) as store:
        yield store


@pytest.fixture
def sql(postgres, postgres_url):
    """Run a statement beside the Postgres store, in its schema."""
    with psycopg.connect(postgres.url(), autocommit=True) as db:
        db.execute(f"SET search_path = {postgres_url.rpartition('=')[2]}")
        yield db.execute
