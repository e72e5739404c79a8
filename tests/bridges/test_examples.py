import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys

import httpx
import pytest

from playcall.testing import check_trace
from tests.support.docs import ROOT, blocks

SERVICE = ROOT / "examples/service"
EXAMPLES = [*blocks("docs/asyncio.md", "python"), *blocks("docs/opentelemetry.md", "python")]


@pytest.mark.parametrize("code", EXAMPLES, ids=range(len(EXAMPLES)))
def test_the_manuals_examples_run(code, tmp_path, monkeypatch, capsys):
    shutil.copy(SERVICE / "notes.yaml", tmp_path)
    monkeypatch.chdir(tmp_path)
    exec(code, {})
    assert "It is faster. Publish them?" in capsys.readouterr().out


def test_the_trio_host_runs_a_playbook(tmp_path):
    example, playbook = ROOT / "examples/trio_host.py", tmp_path / "fix.yaml"
    assert len(example.read_text().splitlines()) <= 30
    fix = (ROOT / "examples/fix.yaml").read_text()
    playbook.write_text(fix.replace("copy=$(mktemp -d)", "exit 0"))
    said = subprocess.check_output([sys.executable, example, playbook, "mend it"], text=True)
    assert said.endswith("terminal {'task': 'mend it'}\n")


@contextlib.contextmanager
def service(folder, **env):
    """Yield a client of the example, and its process."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        fd, port = listener.fileno(), listener.getsockname()[1]
        argv = [sys.executable, "-m", "uvicorn", "app:app", "--app-dir", SERVICE, "--fd", str(fd)]
        server = subprocess.Popen(argv, cwd=folder, pass_fds=[fd], env=os.environ | env)
    with server, httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60) as client:
        try:
            yield client, server
        finally:
            server.terminate()


def follow(client, session, trace, cursor, until):
    """Add events to ``trace`` up to a status or a type of event, and return the cursor."""
    with client.stream("GET", f"{session}/events", headers={"Last-Event-ID": cursor}) as stream:
        for line in stream.iter_lines():
            if line.startswith("data:"):
                news = json.loads(line[5:])
                trace += news["events"]
            elif line.startswith("id:") and until in (
                news["status"],
                *(it["type"] for it in trace),
            ):
                return line[3:].strip()
    raise AssertionError(f"the stream ended before {until}")


@pytest.mark.parametrize("on_postgres", [False, True], ids=["sqlite", "postgres"])
def test_the_service_recovers_from_a_kill_and_loses_no_event(tmp_path, request, on_postgres):
    store = request.getfixturevalue("postgres_url") if on_postgres else "sessions.db"
    order = {"json": {"text": "v2"}, "headers": {"Idempotency-Key": "release 2"}}
    trace = []
    with service(tmp_path, STORE=store, DELAY="600") as (client, server):
        session = "/sessions/" + client.post("/sessions", **order).json()["sessionId"]
        cursor = follow(client, session, trace, "0", "boss.input.received")
        server.kill()
    with service(tmp_path, STORE=store) as (client, _):
        assert session.endswith(client.post("/sessions", **order).json()["sessionId"])
        cursor = follow(client, session, trace, cursor, "waiting")
        assert "Publish them?" in client.get(session).json()["pendingQuestions"][0]["question"]
        assert client.post(f"{session}/reply", json={"text": "yes"}).status_code == 202
        follow(client, session, trace, cursor, "succeeded")
        check_trace(trace)
        assert trace[-1]["type"] == "session.disposed"
        assert client.post(f"{session}/reply", json={"text": "yes"}).status_code == 409
        assert client.get("/sessions/nothing/events").status_code == 404
        half = {"content": r'{"text": "\ud83d"}', "headers": {"Content-Type": "application/json"}}
        assert client.post("/sessions", **half).status_code == 422
