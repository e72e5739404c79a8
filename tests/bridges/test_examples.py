import contextlib
import json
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
def service(folder):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        fd, port = listener.fileno(), listener.getsockname()[1]
        argv = [sys.executable, "-m", "uvicorn", "app:app", "--app-dir", SERVICE, "--fd", str(fd)]
        server = subprocess.Popen(argv, cwd=folder, pass_fds=[fd])
    with server, httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60) as client:
        try:
            yield client
        finally:
            server.terminate()


def events(client, session):
    lines = client.get(f"{session}/events").text.splitlines()
    return [json.loads(line[5:]) for line in lines if line.startswith("data:")]


def test_the_services_sessions_survive_a_restart(tmp_path):
    with service(tmp_path) as client:
        session = "/sessions/" + client.post("/sessions", json={"text": "v2"}).json()["sessionId"]
        assert events(client, session)[-1]["type"] == "boss.input.settled"
    with service(tmp_path) as client:
        assert client.get(session).json()["status"] == "waiting"
        assert client.post(f"{session}/reply", json={"text": "yes"}).status_code == 202
        trace = events(client, session)
        check_trace(trace)
        assert trace[-1]["type"] == "session.disposed"
        assert client.get(session).json()["status"] == "succeeded"
        assert client.post(f"{session}/reply", json={"text": "yes"}).status_code == 409
        assert client.get("/sessions/nothing").status_code == 404


def test_the_service_streams_live_events_and_resumes_what_a_restart_stopped(tmp_path, monkeypatch):
    waiting = "start: wait\nstates:\n  wait: {run: 'test -e go || sleep 600', next: draft}"
    notes = (SERVICE / "notes.yaml").read_text().replace("start: draft\nstates:", waiting)
    (tmp_path / "slow.yaml").write_text(notes)
    monkeypatch.setenv("PLAYBOOK", "slow.yaml")
    with service(tmp_path) as client:
        session = "/sessions/" + client.post("/sessions", json={"text": "v2"}).json()["sessionId"]
        with client.stream("GET", f"{session}/events") as stream:
            assert any('"wait"' in line for line in stream.iter_lines())
        assert client.post(f"{session}/resume").status_code == 409
    (tmp_path / "go").touch()
    with service(tmp_path) as client:
        assert client.post(f"{session}/resume").status_code == 202
        check_trace(events(client, session))
        assert client.get(session).json()["status"] == "waiting"
