"""Apps that playcall starts itself: a copy for each participant, in a sandbox."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys

import psutil
import pytest

from playcall.files import ValidationError
from playcall.harness import evaluate
from playcall.harness.computer_use import Provider, Turn
from playcall.ports.errors import PlaycallError
from tests.browser.support import EXAMPLE, SCRIPTED, Site, serving, stored_text, verified, write_lab
from tests.harness.labs import start_eval
from tests.support.docs import blocks
from tests.support.processes import wait_until, wait_until_gone

APP = """
import os, pathlib, sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

class Page(BaseHTTPRequestHandler):
    def do_GET(self):
        notes = pathlib.Path("notes")
        if self.path.startswith("/add"):
            notes.write_text(notes.read_text() + "+note")
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        page = f"<form action=/add><input name=note></form>[{notes.read_text()}] at "
        self.wfile.write((page + self.headers["Host"]).encode())

print("the token is", os.environ.get("PASSED"), "and the rest", os.environ.get("KEPT"), flush=True)
ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Page).serve_forever()
"""
START = f"{sys.executable} app.py"


@pytest.fixture
def repo(tmp_path):
    (folder := tmp_path / "repo").mkdir()
    (folder / "app.py").write_text(APP)
    git = "git -c user.name=t -c user.email=t@example.test"
    subprocess.run(
        f"git init -q; git add .; {git} commit -qm app", shell=True, cwd=folder, check=True
    )
    return folder


def subject(source="this-repo", port=3000, serve=(), **keys):
    serve = {"install": "printf made > notes", "start": START, **dict(serve)}
    serve["url"] = f"http://localhost:{port}/"
    return {"source": source, "serve": serve, "envValues": {"PORT": str(port)}, **keys}


async def test_each_participant_has_its_own_app_at_the_same_port(repo, tmp_path, monkeypatch):
    monkeypatch.setenv("PASSED", "plain-looking-value")
    monkeypatch.setenv("KEPT", "ours")
    seeds = [
        {"name": when, "when": when, "command": f"printf +{when} >> notes"}
        for when in ("after-ready", "before-start", "before-build")
    ]
    made = "made+before-build+built+before-start+after-ready"
    with serving(Site({"/": "The machine's own"})) as ours:
        port = ours.server_address[1]
        steps = [
            {"action": "goto", "expect": f"[{made}] at localhost:{port}"},
            {"action": "fill", "selector": "input", "value": "a private note"},
            {"action": "press", "key": "Enter", "expect": f"[{made}+note]"},
            {"action": "press", "selector": "input", "value": "enter", "expect": "+note+note]"},
        ]
        build = {"build": "printf +built >> notes"}
        app = subject(
            "clone", port, build, repos=["../repo"], env=["PASSED"], state={"seed": seeds}
        )
        lab = write_lab(tmp_path / "lab", None, SCRIPTED | {"count": 2}, steps=steps, subject=app)
        run = await evaluate(lab, tmp_path / "run")
    assert [(row.verdict, row.reason) for row in run.rows()] == [("pass", "Every step passed.")] * 2
    assert ours.connections == 0
    assert verified(run.path) == "local_only"
    stored = stored_text(run.path)
    assert "the token is [REDACTED_SECRET] and the rest None" in stored
    head = next((repo / ".git/refs/heads").iterdir()).read_text()
    assert stored.count(f"commit {head}") == 2
    assert "private" not in stored
    assert not (repo / "notes").exists()

    (path,) = run.path.glob("participants/*/traces/mobile.json")
    native = json.loads(path.read_text())
    assert (native["schema"], native["ok"]) == ("humanish.browser-persona-trace.v1", True)
    assert (native["httpStatus"], native["scenario"]["stepCount"]) == (200, 4)
    assert native["surface"]["viewport"]["deviceScaleFactor"] == 2
    assert [step["action"] for step in native["steps"]] == ["goto", "fill", "press", "press"]
    assert native["steps"][2]["url"] == f"http://localhost:{port}/add?[redacted-query]"
    assert [(it["id"], it["status"]) for it in native["steps"][2]["assertions"]] == [
        ("text-present", "passed")
    ]
    assert all((run.path / step["screenshotPath"]).exists() for step in native["steps"])


async def test_the_manuals_lab(tmp_path):
    shutil.copytree(EXAMPLE, folder := tmp_path / "repo/examples/signup")
    (tmp_path / "repo/.git").mkdir()
    text = next(it for it in blocks("docs/browser.md", "yaml") if "this-repo" in it)
    (folder / "served.yaml").write_text(
        text.replace(", count: 2", ", options: {stepTimeoutMs: 200000}")
    )
    assert (await evaluate(folder / "served.yaml", tmp_path / "run")).run().verdict == "pass"


class Onlooker(Provider):
    id = "onlooker"

    async def next_turn(self, request):
        return Turn(actions=[], done=True, message="I saw nothing that I was to see.")


@pytest.mark.parametrize("sandbox", ["auto", "none"])
async def test_computer_use_sees_the_working_tree(repo, tmp_path, sandbox):
    (repo / "notes").write_text("uncommitted")
    with socket.create_server(("127.0.0.1", 0)) as unused:
        app = subject(port=unused.getsockname()[1], serve={"install": None})
    actor = {
        "type": "openai-computer-use",
        "stopWhen": {"any": [{"textIncludes": "[uncommitted]"}]},
    }
    execution = {"sandbox": sandbox, "concurrency": 1}
    lab = write_lab(repo / "labs", None, actor, subject=app, execution=execution)
    run = await evaluate(lab, tmp_path / "run", supplied={"provider": lambda input: Onlooker()})
    assert [row.verdict for row in run.rows()] == ["pass"]
    assert not apps()
    (repo / "notes").write_text("edited")
    with pytest.raises(PlaycallError, match="workspace"):
        await evaluate(lab, tmp_path / "run", supplied={"provider": lambda input: Onlooker()})


@pytest.mark.parametrize(
    ("app", "reason"),
    [
        (
            subject(serve={"build": "echo no compiler; exit 3"}),
            "build exited with status 3. no comp",
        ),
        (subject(serve={"start": "echo no database; exit 4"}), "app exited with status 4. no data"),
        (subject(serve={"start": "sleep 999", "readyTimeoutMs": 200}), "did not answer at its url"),
        (subject("clone", repos=["./nowhere"]), "The clone exited with status 128"),
    ],
)
async def test_an_app_that_does_not_start_is_nobodys_failure(repo, tmp_path, app, reason):
    run = await evaluate(write_lab(repo, None, SCRIPTED, subject=app), tmp_path / "run")
    (row,) = run.rows()
    assert (row.verdict, row.exclusion) == ("excluded", "setup")
    assert reason in row.reason
    verified(run.path)


async def test_another_program_at_the_port_is_not_taken_for_the_app(repo, tmp_path, app):
    keys = {"subject": subject(port=app.server_port), "policies": {"network": "open"}}
    with pytest.raises(ValidationError, match="would want the same port"):
        await evaluate(write_lab(repo, None, SCRIPTED, **keys), tmp_path / "run")
    lab = write_lab(repo, None, SCRIPTED, execution={"concurrency": 1}, **keys)
    (row,) = (await evaluate(lab, tmp_path / "run")).rows()
    assert (row.verdict, row.reason) == (
        "excluded",
        "Another program already listens at the app's port.",
    )


def apps(word="app.py"):
    family = psutil.Process().children(recursive=True)
    return [it for it in family if _last_word(it) == [word]]


def _last_word(process):
    with contextlib.suppress(psutil.Error):
        return process.cmdline()[-1:]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_app_outlives_the_run(repo, tmp_path, number):
    app = subject(serve={"start": "setsid sleep 998 & exec sleep 998"})
    with start_eval(tmp_path, write_lab(repo, None, SCRIPTED, subject=app)) as driver:
        try:
            started = wait_until(lambda: len(found := apps("998")) == 2 and found)
        finally:
            os.kill(driver.pid, number)
        driver.communicate()
    assert driver.returncode == (130 if number == signal.SIGINT else -number)
    wait_until_gone(*(it.pid for it in started))
