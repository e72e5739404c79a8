import pytest

from tests.browser.support import App, serving


@pytest.fixture
def app():
    with serving(App(0)) as server:
        yield server
