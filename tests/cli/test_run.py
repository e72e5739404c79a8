"""``run`` in a pipe: its input, its output and its exit codes."""

import os
import subprocess

import pytest

from playcall.testing import check_trace
from tests.cli.plays import marked, one_player, payloads, program, scripted, suggested

HOSTILE = "[bold red]x[/] :smile: \x1b]0;title\x07\x1b[2J\x9b1m\rover\u202e"


def echoing(cli):
    done = {"final": "success", "description": "Echoed.", "output": {"said": "{{ task }}"}}
    return cli.playbook(
        "echo", {"act": {"run": "true", "next": "done"}, "done": done}, input="task"
    )


def test_the_result_goes_to_stdout_and_progress_to_stderr(cli):
    done = cli("run", echoing(cli), "héllo")
    assert (done.code, done.out) == (0, "✓ Echoed.\nsaid: héllo\n")
    assert "● act  script  true\n  → done" in done.err
    assert "\x1b" not in done.err


def test_json_is_the_run_result_with_the_session_and_its_questions(cli):
    result = cli("run", echoing(cli), "hi", "--json").json
    assert (result["outcome"], result["success"]) == ("terminal", True)
    assert (result["output"], result["pendingQuestions"]) == ({"said": "hi"}, [])
    assert result["sessionId"] == cli.only_session()["sessionId"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_task_comes_from_stdin_however_it_was_saved(cli, encoding):
    done = cli("run", echoing(cli), "--json", stdin="é\r\ntwo\r\n".encode(encoding))
    assert done.json["output"] == {"said": "é\ntwo"}


@pytest.mark.parametrize(
    "words", [["--", "--json"], ["--", "- a list item"], ["[1, 2]"], ["@file"]]
)
def test_a_task_is_taken_as_it_is(cli, words):
    assert cli("run", echoing(cli), *words).out == f"✓ Echoed.\nsaid: {words[-1]}\n"


def test_a_playbook_without_input_never_reads_stdin(cli):
    playbook = cli.playbook("plain", {"act": {"run": "true", "next": "done"}})
    assert cli.start("run", playbook).wait(60) == 0


def test_flags_choose_the_directory_options_and_players(cli):
    (cli.work / "there").mkdir()
    (cli.work / "over.yaml").write_text("players: {other: {model: overlaid}}")
    cli.configure(players={"other": program('echo "$PLAYCALL_MODEL" >model; cat >prompt; echo ok')})
    states = {
        "act": {"role": "coder", "prompt": "{{ options.n }} a={{ options.a }}", "next": "done"}
    }
    playbook = cli.playbook("flags", states, roles=["coder"], options={"n": 1, "a": ""})
    judge = cli.work / "judge.yaml"
    judge.write_text("""players: {j: {adapter: scripted, replies: ['{"guard": "done"}']}}""")
    flags = "--cwd there --option n=5 --option a=b=c --player coder=other --captain j"
    done = cli("run", playbook, *flags.split(), "--with", "over.yaml", "--with", judge)
    assert done.code == 0
    assert (cli.lines("there/model"), cli.lines("there/prompt")[0]) == (["overlaid"], "5 a=b=c")


def test_a_failure_final_exits_2_with_its_output(cli):
    ending = {"final": "failure", "description": "No luck.", "output": "why"}
    done = cli("run", cli.playbook("sad", {"act": {"run": "true", "next": "done"}, "done": ending}))
    assert (done.code, done.out) == (2, "✗ No luck.\nwhy\n")


def test_a_failed_script_shows_its_tail_and_the_command_that_tries_it_again(cli):
    states = {
        "first": {"run": "echo x >>once", "next": "second"},
        "second": {"run": "for n in a b; do echo line-$n; done; test -e mended", "next": "done"},
    }
    done = cli("run", cli.playbook("flaky", states))
    assert (done.code, done.out) == (2, "")
    assert "  │ line-a\n  │ line-b\n" in done.err
    assert "Failed in flaky.second" in done.err
    (cli.work / "mended").touch()
    assert cli.shell(*suggested(done.err)).code == 0
    assert cli.lines("once") == ["x"]


def test_an_agents_text_stays_text(cli):
    cli.configure(players={"coder": scripted(marked(HOSTILE, "needsBossReply", question=HOSTILE))})
    done = cli("run", one_player(cli), HOSTILE)
    shown = [
        done.out,
        done.err,
        cli("sessions").out,
        cli("show", cli.only_session()["sessionId"]).out,
    ]
    for text in shown:
        assert "[bold red]x[/] :smile: \\x1b]0;title\\x07" in text
        assert not set(text) & set("\x1b\x07\x9b\r\u202e")


def test_the_trace_file_holds_the_stored_trace(cli):
    cli.configure(players={"coder": scripted(marked("Did it."))})
    for task in ("an older run", "go"):
        session = cli("run", one_player(cli), task, "--trace", "trace.jsonl", "--json").json
    check_trace(cli.trace())
    assert [it["text"] for it in payloads(cli.trace(), "boss.input.received")] == ["go"]
    cli("show", session["sessionId"], "--trace", "stored.jsonl")
    assert cli.trace("stored.jsonl") == cli.trace()


def test_the_trace_never_overwrites_another_kind_of_file(cli):
    playbook = echoing(cli)
    before = cli.lines(playbook)
    done = cli("run", playbook, "hi", "--trace", playbook)
    assert (done.code, cli.lines(playbook)) == (1, before)
    assert "is not a trace" in done.err


def test_the_trace_can_go_to_a_pipe(cli):
    assert (
        '"type":"session.started"' in cli("run", echoing(cli), "hi", "--trace", "/dev/stdout").out
    )


def test_work_is_finished_quietly_though_nobody_reads(cli):
    reader, writer = os.pipe()
    os.close(reader)
    deaf = cli.start("run", echoing(cli), "hi", stdout=subprocess.DEVNULL, stderr=writer)
    assert (cli.finish(deaf).code, cli.only_session()["status"]) == (0, "succeeded")
    for command in (["sessions"], ["sessions", "--json"], ["--help"], ["list"]):
        done = cli.finish(cli.start(*command, stdout=writer))
        assert (done.code, done.err) == (141, "")
    os.close(writer)


def test_an_ascii_locale_is_no_obstacle(cli):
    cli.env |= {"LC_ALL": "C", "PYTHONIOENCODING": "ascii"}
    assert cli("run", echoing(cli), "hi").code == 0


def test_a_session_keeps_its_players_until_told_to_reload(cli):
    cli.configure(players={"coder": program("echo wrong key >&2; exit 1")})
    session = cli("run", one_player(cli), "go", "--json").json["sessionId"]
    cli.configure(players={"coder": scripted(marked("Mended."))})
    kept = cli("resume", session, "--config", cli.config)
    assert kept.code == 2
    assert "wrong key" in kept.err
    assert cli("resume", session, "--reload").code == 0
