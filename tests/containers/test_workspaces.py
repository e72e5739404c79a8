"""A lab's workspace in a real container."""

import json
import os
import signal
import subprocess
import time

import pytest

from playcall import harness
from playcall.files import ValidationError
from tests.harness.labs import environment, run_lab, run_one, shell, start_eval, write_lab
from tests.support.containers import BASE
from tests.support.docs import blocks
from tests.support.fake_model import FakeModel

CONTAINER = {"sandbox": "container"}
FETCH = """\
import os, socket, sys
def ask(port, line):
    with socket.create_connection(("127.0.0.1", int(port))) as server:
        server.sendall(f"{line} HTTP/1.1\\r\\nHost: a\\r\\nConnection: close\\r\\n\\r\\n".encode())
        return server.makefile().readline()
model, other = sys.argv[1:]
assert ask(model, "GET /v1/models").startswith("HTTP/")
assert " 403 " in ask(os.environ["https_proxy"].rpartition(":")[2], f"CONNECT localhost:{other}")
assert [name for _, name in socket.if_nameindex()] == ["lo"]
try:
    ask(other, "GET /")
except ConnectionRefusedError:
    open("confined", "w")
"""


async def test_an_agent_reaches_only_its_model_and_only_its_work_reaches_the_check(tmp_path, fake):
    (lab := tmp_path / "lab").mkdir()
    (lab / "fetch.py").write_text(FETCH)
    with FakeModel() as other:
        ports = [it.url.rpartition(":")[2] for it in (fake, other)]
        script = f'python3 "$0" "$@"; test ! -e {lab}/lab.yaml && echo "$ODD" >odd; touch /left'
        agent = {
            "command": ["sh", "-c", script, "fetch.py", *ports],
            "env": {"MODEL_BASE_URL": fake.url, "ODD": "it's\n$(exit 1)"},
        }
        check = "test -e confined -a -e prepared -a ! -e /left && grep -F '$(exit' odd"
        scenario = {"setup": "touch prepared", "check": check}
        directory = await run_lab(
            tmp_path, shell("", agent=agent), scenario=scenario, execution=CONTAINER
        )
    (row,) = directory.rows()
    assert (row.verdict, row.refused_hosts) == ("pass", (f"localhost:{ports[1]}",)), row.reason
    (patch,) = directory.path.rglob("*.patch")
    assert ("b/odd" in patch.read_text(), "prepared" in patch.read_text()) == (True, False)


async def test_a_step_that_runs_out_of_time_ends_inside_the_container(tmp_path):
    states = {
        "slow": {"run": "echo $$ >pid; sleep 600", "timeout": 5, "next": "z", "on_error": "look"},
        "look": {"run": "test -s pid && ! kill -0 $(cat pid)", "next": "done"},
        "done": {"final": "success"},
        "z": {"final": "failure"},
    }
    play = {"schema": 1, "id": "p", "description": "d", "input": "task", "start": "slow"}
    (tmp_path / "lab").mkdir()
    (tmp_path / "lab/play.yaml").write_text(json.dumps(play | {"states": states}))
    actor = {"type": "playbook", "playbook": "play.yaml"}
    row, _ = await run_one(tmp_path, actor, execution={"image": BASE})
    assert row.verdict == "pass", row.reason


async def test_a_broken_image_or_a_missing_program_excludes_and_says_why(tmp_path, podman):
    (broken := tmp_path / "lab/broken").mkdir(parents=True)
    (broken / "Dockerfile").write_text(f"FROM {BASE}\nRUN echo no such $(echo package); exit 7\n")
    cases = [{"id": it, "goal": "Go.", "image": "./broken"} for it in "ab"]
    cases.append({"id": "c", "goal": "Go.", "image": BASE})
    builds, actor = podman.count("build"), shell("", agent={"command": ["date"]})
    rows = sorted((await run_lab(tmp_path, actor, cases=cases)).rows(), key=lambda it: it.case)
    assert [row.verdict for row in rows] == ["excluded"] * 3
    assert ("no such package" in rows[1].reason, podman.count("build") - builds) == (True, 1)
    assert "its image lacks the program" in rows[2].reason


@pytest.mark.parametrize("signum", [signal.SIGINT, signal.SIGKILL])
def test_no_container_outlives_playcall(tmp_path, podman, fake, signum):
    stubborn = shell("trap '' TERM INT HUP; nohup sleep 600 & touch started; wait")
    stubborn["agent"]["env"] = {"MODEL_BASE_URL": fake.url}
    lab = write_lab(tmp_path / "lab", stubborn, execution=CONTAINER)
    env = environment(tmp_path, PLAYCALL_CONTAINER_ENGINE=str(podman.program))
    with start_eval(tmp_path, lab, env=env, start_new_session=True) as process:
        find = ["find", tmp_path / "tmp", "-name", "started"]
        while not subprocess.run(find, capture_output=True).stdout:
            assert process.poll() is None, process.communicate()
            time.sleep(0.2)
        assert len(podman.containers()) == 2
        os.killpg(process.pid, signum)
        process.communicate()
    deadline = time.monotonic() + 60 * (signum == signal.SIGKILL)
    while podman.containers():
        assert time.monotonic() < deadline
        time.sleep(0.2)


async def test_the_lab_of_the_manual(tmp_path):
    (tmp_path / "lab.yaml").write_text(blocks("docs/containers.md", "yaml")[0])
    directory = await harness.evaluate(tmp_path / "lab.yaml", tmp_path / "out")
    assert [row.verdict for row in directory.rows()] == ["pass"]
    assert directory.run().sandbox == "container"


async def test_a_lab_that_cannot_have_its_containers_is_refused(tmp_path, monkeypatch):
    cases = [{"id": "a", "goal": "Go.", "image": BASE}]
    with pytest.raises(ValidationError, match="has an image, which 'none' cannot run"):
        await run_lab(tmp_path, shell("true"), cases=cases, execution={"sandbox": "none"})
    with pytest.raises(ValidationError, match=r"there is no \./typo/Dockerfile"):
        await run_lab(tmp_path, shell("true"), execution={"image": "./typo"})
    monkeypatch.setenv("PLAYCALL_CONTAINER_ENGINE", "false")
    with pytest.raises(harness.HarnessError, match="no container engine is running"):
        await run_lab(tmp_path, shell("true"), cases=cases)
    assert not (tmp_path / "out").exists()
