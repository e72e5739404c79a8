import tempfile
from pathlib import Path

import pytest

from tests.support.containers import Podman


@pytest.fixture(scope="session")
def engine():
    podman = Podman(Path(tempfile.mkdtemp(prefix="podman-")))  # Its sockets need a short path.
    yield podman
    podman.close()


@pytest.fixture(autouse=True)
def podman(engine, monkeypatch):
    """No test here uses another engine, or leaves a container behind."""
    monkeypatch.setenv("PLAYCALL_CONTAINER_ENGINE", str(engine.program))
    yield engine
    assert engine.containers() == []
