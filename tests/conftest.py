"""What holds for every test: no network, no real home folder, no keys, and no skipping in CI."""

import functools
import os
import shutil
import signal
import sys
import tempfile
import uuid
from pathlib import Path

import hypothesis
import platformdirs
import pytest
import trio
import trio.testing

from playcall.git.snapshots import Snapshots
from tests.support import network
from tests.support.fake_model import FakeModel
from tests.support.postgres import Postgres

hypothesis.settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("quick")

AGENT_VARIABLES = ("ANTHROPIC_", "CLAUDE", "CODEX_", "GEMINI_", "GOOGLE_", "OPENAI_")
PROJECT = Path(__file__).resolve().parents[1]
SANDBOX_TOOLS = PROJECT / ".tools/bin"


def pytest_addoption(parser):
    parser.addoption("--online", action="store_true", help="run only the tests marked `online`")


def pytest_configure(config):
    config.addinivalue_line("markers", "online: needs the package index; runs under --online")
    # A background job or nohup ignores these, and so would every child. Handlers are not inherited.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda number, frame: None)
    os.environ["PATH"] = os.pathsep.join([str(SANDBOX_TOOLS), *os.get_exec_path()])
    if config.getoption("--online"):
        return
    network.confine()
    # Playwright's browsers lie under the real home folder.
    browsers = platformdirs.user_cache_path("ms-playwright")
    os.environ.setdefault("PLAYWRIGHT_BROWSERS_PATH", str(browsers))
    for name in list(os.environ):
        if name.startswith(AGENT_VARIABLES) or name.lower().endswith("_proxy"):
            del os.environ[name]


def pytest_collection_modifyitems(config, items):
    kept, others = [], []
    for item in items:
        wanted = bool(item.get_closest_marker("online")) == config.getoption("--online")
        (kept if wanted else others).append(item)
    config.hook.pytest_deselected(items=others)
    items[:] = kept


def _fail_if_skipped(report):
    if report.skipped and os.environ.get("CI") and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"nothing may be skipped in CI: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _fail_if_skipped((yield))


@pytest.fixture(autouse=True)
def home(request, tmp_path_factory, monkeypatch):
    """A throw-away home folder. Online tests keep the real one, where pip's settings are."""
    folder = Path(tempfile.mkdtemp(prefix="home-", dir=tmp_path_factory.getbasetemp()))
    monkeypatch.setenv("XDG_STATE_HOME", str(folder / ".local/state"))
    if not request.node.get_closest_marker("online"):
        monkeypatch.setenv("HOME", str(folder))
        monkeypatch.setenv("XDG_CONFIG_HOME", str(folder / ".config"))
    return folder


@pytest.fixture(autouse=True)
def no_history_in_the_project(monkeypatch):
    """A stored run keeps its files as refs of the repository that it works in."""
    keep = Snapshots.keep

    async def keep_elsewhere(self, snapshot):
        assert Path(self._worktree.top) != PROJECT, "give the run a `cwd` of its own"
        await keep(self, snapshot)

    monkeypatch.setattr(Snapshots, "keep", keep_elsewhere)


@pytest.fixture
def fake():
    with FakeModel() as model:
        yield model


@pytest.fixture(scope="session")
def postgres():
    """A server that tests share. One that stops or restarts a server starts its own."""
    with Postgres(fsync="off") as server:
        yield server


@pytest.fixture
def postgres_url(postgres):
    """An empty store."""
    return postgres.url(schema=f"test_{uuid.uuid4().hex}")


@pytest.fixture
async def skip_long_waits(mock_clock, nursery, caplog):
    """Time passes as usual, but jumps by two hours once the harness says that it is waiting.

    The test must take ``mock_clock`` too, or pytest-trio does not use it.
    """

    async def skip():
        while "waiting" not in caplog.text:  # noqa: ASYNC110
            await trio.sleep(0.05)
        await trio.testing.wait_all_tasks_blocked()
        mock_clock.jump(7200)

    mock_clock.rate = 1
    nursery.start_soon(skip)


@pytest.fixture(scope="module")
def browser():
    """A real Chromium, for looking at the pages that playcall writes."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        program = os.environ.get("PLAYCALL_CHROMIUM") or shutil.which("chromium")
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])


def drop_arguments(number, frame):
    del number, frame
    sys.exit(7)


@pytest.fixture(params=[drop_arguments, functools.partial(lambda *_: sys.exit(7))])
def exits_on_sigterm(request):
    """One handler is known only by its code, and the other only by its arguments."""
    before = signal.signal(signal.SIGTERM, request.param)
    yield
    signal.signal(signal.SIGTERM, before)
