"""`playcall serve` in a process of its own, and a real browser on its pages."""

import json
from urllib.parse import urlsplit

import attrs
import httpx
import pytest
from playwright.sync_api import expect

from tests.cli.conftest import cli
from tests.support.processes import running_in

__all__ = ["cli"]


@attrs.frozen
class Server:
    process: object
    port: int
    token: str
    api: httpx.Client

    def url(self, path="/", port=None):
        return f"http://127.0.0.1:{port or self.port}{path}?token={self.token}"

    def status(self, session_id):
        return self.api.get(f"/sessions/{session_id}").json()["status"]


@pytest.fixture
def server(cli):
    process = cli.start("serve", "--json")
    printed = json.loads(process.stdout.readline())
    port, token = urlsplit(printed["url"]).port, printed["token"]
    headers = {"Authorization": f"Bearer {token}"}
    with httpx.Client(base_url=f"http://127.0.0.1:{port}/api", headers=headers, timeout=60) as api:
        yield Server(process, port, token, api)
    if process.returncode is None:
        process.terminate()
        assert cli.finish(process).code == 0
    for left in running_in(cli.work):  # Detached runs, which a failed test may have left.
        left.kill()


@pytest.fixture
def page(browser):
    context, trouble = browser.new_context(), []
    page = context.new_page()
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("console", lambda it: "Content Security" in it.text and trouble.append(it.text))
    page.on("request", lambda it: urlsplit(it.url).hostname == "127.0.0.1" or trouble.append(it))
    expect.set_options(timeout=60_000)
    yield page
    context.close()
    assert trouble == []
