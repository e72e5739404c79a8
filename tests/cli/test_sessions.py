"""Questions answered in a new process, and the commands that look at stored sessions."""

import json
import re
import signal

from playcall.testing import check_trace
from tests.cli.plays import marked, one_player, program, scripted, suggested
from tests.support.processes import is_running, wait_for_pids, wait_until


def asks(question):
    return marked(question, "needsBossReply", question=question)


def gate(cli):
    outcomes = {"ship": {"next": "done"}, "wait": {"next": "gate"}}
    return cli.playbook("gate", {"gate": {"ask": "Ship it?", "outcomes": outcomes}})


def test_a_question_exits_3_with_commands_that_answer_it(cli):
    trace = "it's a $trace.jsonl"
    done = cli("run", gate(cli), "--trace", trace)
    assert done.code == 3
    assert "│ Ship it?" in done.out
    ship, wait = suggested(done.out)
    assert [cli.shell(line).code for line in (wait, ship)] == [3, 0]
    check_trace(cli.trace(trace))
    assert cli.trace(trace)[-1]["type"] == "session.disposed"


def test_the_trace_catches_up_with_a_reply_that_did_not_name_it(cli):
    session = cli("run", gate(cli), "--trace", "trace.jsonl", "--json").json["sessionId"]
    cli("reply", session, stdin="wait\n")
    with (cli.work / "trace.jsonl").open("a") as file:
        file.write('{"schemaVersion":3,"torn')
    cli("reply", session, "ship", "--trace", "trace.jsonl")
    check_trace(cli.trace())


def test_a_reply_does_not_take_over_the_trace_of_another_session(cli):
    first, _ = (cli("run", gate(cli), "--trace", "trace.jsonl", "--json").json for _ in range(2))
    before = cli.trace()
    assert cli("reply", first["sessionId"], "ship", "--trace", "trace.jsonl").code == 1
    assert cli.trace() == before


def test_two_parked_branches_are_answered_in_either_order(cli):
    cli.configure(players={role: scripted(asks(f"{role}?"), marked("Ok.")) for role in "ab"})
    branches = {f"side_{role}": {"role": role, "prompt": "Go."} for role in "ab"}
    states = {"both": {"parallel": branches, "next": "done"}}
    playbook = cli.playbook("pair", states, roles=["a", "b"], adjudicate="marker")
    for order in (1, -1):
        done = cli("run", playbook)
        first, second = suggested(done.out)[::order]
        vague = cli("reply", first.split()[2], "yes")
        assert vague.code == 1
        assert "--question" in vague.err
        assert [done.code, cli.shell(first).code, cli.shell(second).code] == [3, 3, 0]


def test_a_reply_with_no_question_points_to_resume(cli):
    playbook = cli.playbook("sad", {"act": {"run": "false", "next": "done"}})
    done = cli("reply", cli("run", playbook, "--json").json["sessionId"], "yes")
    assert done.code == 1
    assert "playcall resume" in done.err


def test_sessions_and_show_say_where_each_stands(cli):
    assert cli("sessions", "--json").json["sessions"] == []
    cli.configure(players={"coder": scripted(asks("Which one?"))})
    cli("run", cli.playbook("plain", {"act": {"run": "true", "next": "done"}}), "--cwd", "..")
    waiting = cli("run", one_player(cli), "the task", "--json").json["sessionId"]

    listed = cli("sessions", "--json").json["sessions"]
    assert [it["status"] for it in listed] == ["waiting", "succeeded"]
    assert cli("sessions", "--here", "--json").json["sessions"] == listed[:1]
    assert cli("sessions", "--limit", 1, "--json").json == {"sessions": listed[:1], "more": True}
    assert re.search(rf"^{waiting[:8]} +work +waiting .* the task$", cli("sessions").out, re.M)

    shown = cli("show", waiting[:6]).out
    assert "Which one?" in shown
    assert suggested(shown) == [f"playcall reply {waiting} 'YOUR ANSWER'"]
    facts = cli("show", waiting, "--json").json
    assert [it["question"] for it in facts["pendingQuestions"]] == ["Which one?"]
    assert [(it["playerId"], it["stateId"]) for it in facts["calls"]] == [("coder", "act")]


def test_stop_ends_a_waiting_session_for_good(cli):
    session = cli("run", gate(cli), "--json").json["sessionId"]
    assert cli("stop", session, "--json").json["status"] == "stopped"
    assert (cli("reply", session, "ship").code, cli("resume", session).code) == (1, 1)
    assert cli("stop", session).code == 0


def test_stop_ends_a_session_that_another_process_runs(cli):
    states = {"act": {"run": "echo $$ >>pids; exec sleep 300", "next": "done"}}
    owner = cli.start("run", cli.playbook("slow", states))
    [script] = wait_for_pids(cli.work / "pids")
    session = cli.only_session()
    assert (
        session["status"] == cli("show", session["sessionId"], "--json").json["status"] == "running"
    )
    assert cli("stop", session["sessionId"]).code == 0
    assert (cli.finish(owner).code, is_running(script)) == (143, False)
    assert cli.only_session()["status"] == "stopped"


def test_of_two_simultaneous_resumes_one_is_refused(cli):
    script = "test -e mended || exit 1; echo x >>ran; until test -e go; do sleep 0.02; done"
    playbook = cli.playbook("race", {"act": {"run": script, "next": "done"}})
    session = cli("run", playbook, "--json").json["sessionId"]
    (cli.work / "mended").touch()
    rivals = [cli.start("resume", session, "--trace", "trace.jsonl") for _ in range(2)]
    wait_until(lambda: any(it.poll() is not None for it in rivals), "one refusal")
    (cli.work / "go").touch()
    assert sorted(cli.finish(it).code for it in rivals) == [0, 1]
    assert cli.lines("ran") == ["x"]
    check_trace(cli.trace())


def test_a_flag_that_names_a_player_replaces_no_other_agent(cli):
    cli.configure(players={"coder": program("touch wrong"), "spare": program("echo Unmarked.")})
    failed = cli("run", one_player(cli), "Go.", "--player", "coder=spare", "--json")
    assert failed.code == 2
    cli("resume", failed.json["sessionId"], "--captain", "coder")
    assert "players    spare=command\n" in cli("show", failed.json["sessionId"]).out


def test_a_failed_script_is_not_blamed_on_the_config(cli):
    cli.configure(players={"coder": scripted("No."), "reviewer": scripted("No.")})
    done = cli("run", "code", "Go.")
    assert "not a git repository" in done.err
    assert "--reload" not in done.err


def test_a_chat_gives_help_and_the_cause_of_a_refusal_itself(cli):
    cli.configure(captain=scripted("Sorry."))
    assert "/stop" in cli("chat", "/help").out
    refused = cli("chat", "/code Go.")
    assert (refused.code, refused.out) == (2, "Sorry.\n")
    assert "pass --player coder=AGENT" in refused.err


def test_stop_reaches_a_run_that_is_suspended(cli):
    states = {"act": {"run": "echo $$ >>pids; exec sleep 300", "next": "done"}}
    host = cli.start("run", cli.playbook("slow", states))
    [script] = wait_for_pids(cli.work / "pids")
    session = cli.only_session()["sessionId"]
    host.send_signal(signal.SIGSTOP)
    assert cli("stop", session, "--json").json["status"] == "stopped"
    assert not is_running(script)


def test_the_advice_to_reload_reads_the_config_that_the_run_had(cli):
    cli.configure(players={"coder": program("touch wrong")})
    other = cli.work / "other.yaml"
    other.write_text(json.dumps({"players": {"coder": program("exit 1")}}))
    failed = cli("run", one_player(cli), "Go.", "--config", other.name)
    other.write_text(json.dumps({"players": {"coder": scripted(marked("Done."))}}))
    assert cli.shell(f"cd / && {suggested(failed.err)[0]} --reload").code == 0
    assert not (cli.work / "wrong").exists()
