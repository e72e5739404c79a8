"""``submit``, ``worker`` and ``--store``, with workers that are killed."""

import json
import signal

from tests.cli.plays import suggested
from tests.support.docs import blocks
from tests.support.processes import wait_until


def next_report(worker):
    return json.loads(worker.stdout.readline())


def test_a_dead_workers_run_goes_on_or_waits_for_a_person(cli):
    def job(name, idempotent):
        slow = f"echo two >> {name}; until [ -e go ]; do sleep 0.05; done"
        states = {
            "one": {"run": f"echo one >> {name}", "next": "two"},
            "two": {"run": slow, "idempotent": idempotent, "next": "done"},
        }
        return cli("submit", cli.playbook(name, states)).out.strip()

    safe, unsafe = job("safe", True), job("unsafe", False)
    first = cli.start("worker")
    wait_until(lambda: cli.lines("safe") == cli.lines("unsafe") == ["one", "two"])
    first.kill()
    first.wait()
    (cli.work / "go").touch()

    second = cli.start("worker", "--json")
    reports = {it["sessionId"]: it for it in (next_report(second), next_report(second))}
    assert (reports[safe]["status"], reports[unsafe]["repeats"]) == ("succeeded", ["unsafe.two"])
    assert (cli.lines("safe"), cli.lines("unsafe")) == (["one", "two", "two"], ["one", "two"])
    second.send_signal(signal.SIGTERM)
    assert cli.finish(second).code == 0
    [waiting] = cli("sessions", "--status", "Interrupted", "--json").json["sessions"]
    assert waiting["sessionId"] == unsafe


def test_a_run_that_keeps_killing_its_workers_is_set_aside(cli):
    fatal = "echo try >> log; [ -e mended ] || until xargs kill -9 < pid; do :; done"
    playbook = cli.playbook("job", {"act": {"run": fatal, "idempotent": True, "next": "done"}})
    session = cli("submit", playbook, "--json").json["sessionId"]
    for _ in range(5):
        (cli.work / "pid").write_text("")
        worker = cli.start("worker")
        (cli.work / "pid").write_text(str(worker.pid))
        assert worker.wait(60) == -signal.SIGKILL
    report = next_report(cli.start("worker", "--json"))
    assert (report["status"], report["error"]["name"]) == ("interrupted", "SetAside")
    assert len(cli.lines("log")) == 5
    assert "5 processes in a row died" in cli("show", session).out
    (cli.work / "mended").touch()
    assert cli("resume", session).code == 0


def test_stopping_one_run_leaves_its_worker_at_work(cli):
    slow = "echo began >> log; until [ -e go ]; do sleep 0.05; done"
    playbook = cli.playbook("job", {"act": {"run": slow, "next": "done"}})
    unwanted, wanted = (cli("submit", playbook).out.strip() for _ in range(2))
    worker = cli.start("worker", "--json", "--concurrency", "1")
    wait_until(lambda: cli.lines("log") == ["began"])
    assert cli("stop", unwanted, "--json").json["status"] == "stopped"
    (cli.work / "go").touch()
    reports = [next_report(worker), next_report(worker)]
    assert [(it["sessionId"], it["status"]) for it in reports] == [
        (unwanted, "aborted"),
        (wanted, "succeeded"),
    ]


def test_show_says_why_a_run_is_not_taken(cli):
    (gone := cli.work / "gone").mkdir()
    playbook = cli.playbook("job", {"act": {"run": "true", "next": "done"}})
    session = cli("submit", playbook, "--cwd", gone).out.strip()
    gone.rmdir()
    worker = cli.start("worker", "--json")
    wait_until(lambda: "left it: there is no directory" in cli("show", session).out)
    gone.mkdir()
    assert next_report(worker)["status"] == "succeeded"
    assert "left" not in cli("show", session, "--json").json


def test_another_store_is_named_by_a_flag_or_a_variable(cli):
    playbook = cli.playbook("job", {"ask": {"ask": "Go on?", "next": "done"}})
    asked = cli("run", playbook, "--store", "other.db")
    assert cli("sessions", "--json").json["sessions"] == []
    assert "waiting" in cli.shell("PLAYCALL_STORE=other.db playcall sessions").out
    assert cli.shell(f"cd / && {suggested(asked.out + asked.err)[0]}").code == 0
    assert "--store takes" in cli("sessions", "--store").err


def test_the_manuals_example_runs(cli):
    (cli.work / "greet.yaml").write_text(blocks("docs/service.md", "yaml")[0])
    assert cli("-ec", blocks("docs/service.md", "sh")[0], program=["bash"]).code == 0
    assert sorted(cli.lines("greetings.txt")) == ["Hello, Ada", "Hello, Bob"]
