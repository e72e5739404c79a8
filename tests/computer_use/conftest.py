import pytest

from tests.browser.conftest import app  # noqa: F401
from tests.support.fake_model import FakeModel, HttpError
from tests.support.real_agents import KEY


@pytest.fixture
def vendor(monkeypatch):
    """A fake server in the place of both vendors. Fill its ``script``."""
    with FakeModel(default=HttpError(400)) as fake:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{fake.url}/v1")
        monkeypatch.setenv("ANTHROPIC_BASE_URL", fake.url)
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
        yield fake
