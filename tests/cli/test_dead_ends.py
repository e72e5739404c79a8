"""One trouble must not block what has nothing to do with it, and advice must work."""

import json
import signal
import stat
import sys

import pytest

from tests.cli.plays import marked, one_player, scripted, suggested
from tests.harness.labs import shell, write_lab
from tests.support.fake_model import HttpError, Text
from tests.support.real_agents import agent_block

HOLD_AND_STOP = """
import os, signal, sqlite3, sys
db = sqlite3.connect(sys.argv[1], isolation_level=None)
db.execute("BEGIN IMMEDIATE")
print(flush=True)
os.kill(os.getpid(), signal.SIGSTOP)
"""
INTERRUPT_AT_IMPORT = """
import os, signal, sys
from playcall.cli import main
module = sys.argv.pop(1)
sys.addaudithook(
    lambda event, args: event == "import" and args[0] == module and signal.raise_signal(2)
)
sys.exit(main())
"""


def read_until(process, words):
    line = next(it.decode() for it in process.stderr if words in it.decode())
    print(line)
    return line


def test_a_stopped_holder_of_the_store_is_named_and_costs_no_step(cli):
    states = {
        "one": {"run": "echo began >> log; until [ -e go ]; do sleep 0.05; done", "next": "two"},
        "two": {"run": "[ -e again ] || sleep 300", "next": "done"},
    }
    running = cli.start("run", cli.playbook("job", states))
    read_until(running, "one")
    session = cli.only_session()["sessionId"]
    holder = cli.start("-c", HOLD_AND_STOP, cli.database, program=[sys.executable])
    holder.stdout.readline()
    (cli.work / "go").touch()
    assert f"process {holder.pid}, which is stopped" in read_until(running, "locked by")
    read_until(running, "two")
    running.send_signal(signal.SIGINT)
    assert cli.finish(running).code == 130

    (cli.work / "again").touch()
    given_up, patient = cli.start("resume", session), cli.start("resume", session[:8])
    for process in (given_up, patient):
        assert f"kill -CONT {holder.pid}" in read_until(process, "waiting for it")
    given_up.send_signal(signal.SIGINT)
    assert cli.finish(given_up).code == 130
    holder.send_signal(signal.SIGCONT)
    assert (cli.finish(patient).code, cli.lines("log")) == (0, ["began"])


def too_long(message):
    error = {"type": "invalid_request_error", "message": message}
    return HttpError(400, body={"type": "error", "error": error})


@pytest.mark.parametrize(
    ("adapter", "message"),
    [
        ("claude", "prompt is too long: 250000 tokens > 200000 maximum"),
        ("codex", "Your input exceeds the context window of this model."),
    ],
)
def test_the_advice_for_a_conversation_that_is_too_long_works(
    cli, fake, tmp_path, adapter, message
):
    def reject(request):  # Claude Code's request for a summary, too.
        return too_long(message) if "First-reply" in json.dumps(request.body) else None

    fake.script.append(Text(marked("First-reply")))
    fake.intercept, fake.default = reject, Text(marked("Done."))
    cli.configure(players={"coder": agent_block(adapter, fake, tmp_path / "coder")})
    states = {
        "one": {"role": "coder", "prompt": "First-job", "next": "two"},
        "two": {"role": "coder", "prompt": "Second-job", "next": "done"},
    }
    failed = cli("run", cli.playbook("job", states, roles=["coder"], adjudicate="marker"), "--json")
    assert (failed.code, failed.json["failedCall"]["cause"]) == (2, "context_too_long")
    [advice] = suggested(failed.err)
    assert suggested(cli("show", failed.json["sessionId"]).out) == [advice]
    assert cli.shell(advice).code == 0


@pytest.mark.parametrize("who", [{"role": "coder"}, {"captain": True}])
def test_the_advice_for_a_prompt_that_is_too_long_by_itself_works(cli, fake, who):
    fake.default = too_long("maximum context length exceeded")
    small = {"adapter": "openai", "model": "small", "baseUrl": f"{fake.url}/v1"}
    large = scripted(marked("Done."), '{"guard": "done"}')
    cli.configure(captain=small, players={"coder": small, "large": large})
    states = {"one": who | {"prompt": "Go.", "next": "done"}}
    failed = cli("run", cli.playbook("job", states, roles=["coder"], adjudicate="marker"))
    assert cli.shell(suggested(failed.err)[0].replace("AGENT", "large")).code == 0


@pytest.mark.parametrize("module", ["cyclopts", "trio", "playcall.host"])
def test_ctrl_c_during_start_up_prints_nothing(cli, module):
    job = cli.playbook("job", {"work": {"run": "true", "next": "done"}})
    done = cli("-c", INTERRUPT_AT_IMPORT, module, "run", job, program=[sys.executable])
    assert (done.code, done.err) == (130, "")


def test_a_trace_is_private_even_if_the_file_was_not(cli):
    job = cli.playbook("job", {"work": {"run": "true", "next": "done"}})
    (cli.work / "old").touch(0o644)
    session = cli("run", job, "--trace", "new", "--json").json["sessionId"]
    cli("show", session[:4], "--trace", "old")
    assert {stat.S_IMODE((cli.work / it).stat().st_mode) for it in ("old", "new")} == {0o600}


def test_a_broken_playbook_in_the_config_breaks_only_itself(cli):
    job = cli.work / cli.playbook("job", {"work": {"run": "touch ran", "next": "done"}})
    books = {"gone": {"from": "gone.yaml"}, "job": {"from": str(job)}}
    cli.configure(captain=scripted("Ready.", "Ready."), playbooks=books)
    listed = cli("list", "--json")
    assert (listed.code, listed.json["playbooks"][0]["playbookId"]) == (0, "job")
    assert "there is no file" in listed.json["broken"]["gone"]
    chatted = cli("chat", "/job")
    assert (chatted.code, (cli.work / "ran").exists()) == (0, True)
    assert "warning: /gone cannot run" in chatted.err


@pytest.mark.parametrize(
    "config",
    [
        "players: {other: {adapter: nope}}\ncaptain: other",
        "playbooks: {code: {roles: 3}}\ncolour: red",
        "players: [",
    ],
)
def test_a_fault_in_the_config_stops_only_what_needs_that_part(cli, config):
    ask = {"ask": "Go on?", "outcomes": {"go": {"next": "done"}, "not": {"next": "done"}}}
    session = cli("run", cli.playbook("job", {"ask": ask}), "--json").json["sessionId"]
    cli.configure()
    cli.config.write_text(config)
    for command in (("run", one_player(cli), "Go.", "--dry-run"), ("reply", session, "go")):
        done = cli(*command)
        assert (done.code, f"warning: {cli.config}:1" in done.err) == (0, True)
    assert cli("check", "code").code == (0 if "other" in config else 1)
    assert cli("run", "job.yaml").code == 1


def test_a_new_run_directory_is_private(cli):
    cli("eval", write_lab(cli.work / "lab", shell("echo Done.")), "--out", "out")
    assert stat.S_IMODE((cli.work / "out").stat().st_mode) == 0o700
