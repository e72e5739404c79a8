import pytest

from tests.bridges.books import our_threads


@pytest.fixture(autouse=True)
def no_thread_is_left():
    yield
    assert not our_threads()
