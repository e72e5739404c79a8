from tests.cli.plays import suggested
from tests.support.processes import is_running, written_pids


def test_a_value_that_no_environment_holds_gets_advice_that_works(cli):
    text, count = "x" * 140_000, {"capture": "size", "next": "done"}
    done = {"final": "success", "output": "{{ size }}"}

    script = {"run": 'printf %s "$TEXT" | wc -c', "env": {"TEXT": "{{ task }}"}}
    mended = {"run": "wc -c", "stdin": "{{ task }}"}
    playbook = cli.playbook("count", {"count": script | count, "done": done}, input="task")
    failed = cli("run", playbook, stdin=text)
    assert failed.code == 2
    assert "`stdin` takes any text" in failed.out + failed.err
    [advice] = suggested(failed.out + failed.err)
    cli.playbook("count", {"count": mended | count, "done": done}, input="task")
    assert "140000" in cli.shell(advice).out


def test_a_reload_is_advised_where_a_resume_would_judge_the_same_words_again(cli):
    routes = [{"when": "said | int > 0", "to": "done"}, {"to": "ask"}]
    ask = {"ask": "How many?", "outcomes": {"told": {"verbatim": ["said"], "next": routes}}}
    session = cli("run", cli.playbook("ask", {"ask": ask}), "--json").json["sessionId"]
    failed = cli("reply", session, "a few")
    assert "'a few' is not a number" in failed.out + failed.err
    assert suggested(failed.out + failed.err) == [f"playcall resume {session} --reload"]


def test_what_a_script_printed_before_its_timeout_is_shown(cli):
    hang = {"run": "echo $((6 * 7)) so far; sleep 300", "timeout": 2, "next": "done"}
    assert "│ 42 so far" in cli("run", cli.playbook("hang", {"hang": hang})).err


def test_a_server_that_logs_outlives_the_command_until_stop(cli):
    start = """setsid sh -c 'echo $$ > pids; while echo logging; do sleep 0.05; done' &
        until [ -s pids ]; do sleep 0.02; done"""
    states = {"serve": {"run": start, "next": "ask"}, "ask": {"ask": "Good?", "next": "done"}}
    session = cli("run", cli.playbook("serve", states), "--json").json["sessionId"]
    (server,) = written_pids(cli.work / "pids")
    cli("show", session)
    survived = is_running(server)
    cli("stop", session)
    assert (survived, is_running(server)) == (True, False)


def test_a_dry_run_shows_stdin_and_routes_on_given_json(cli):
    routes = [{"when": "report.bugs == 0", "to": "fix"}, {"to": "bad"}]
    states = {
        "scan": {"run": "scan", "stdin": "of {{ task }}", "capture_json": "report", "next": routes},
        "fix": {"run": "fix", "env": {"BUGS": "{{ report.bugs }}"}, "next": "done"},
        "bad": {"final": "failure"},
    }
    walk = ("run", cli.playbook("scan", states, input="task"), "it", "--dry-run", "--json")
    assumed = cli(*walk).json
    assert (assumed["success"], assumed["steps"][0]["stdin"]) == (True, "of it")
    assert cli(*walk, "--field", "report={bugs: 3}").json["success"] is False


def test_check_points_at_a_text_field_that_is_used_as_a_boolean(cli):
    routes = [{"when": "not bugs and risks == ''", "to": "done"}, {"to": "done"}]
    outcome = {"fields": {"bugs": "The bugs", "risks": "The risks"}, "next": routes}
    work = {"captain": True, "prompt": "Audit.", "outcomes": {"audited": outcome}}
    [warning] = cli("check", cli.playbook("job", {"work": work}), "--json").json["warnings"]
    assert "write bugs != ''" in warning


def test_a_restart_is_announced_but_not_what_the_steps_show(cli):
    slow_once = "test -e tried || { touch tried; sleep 300; }"
    fetch = {"run": slow_once, "timeout": 2, "restart": {"attempts": 3}, "next": "done"}
    shown = cli("run", cli.playbook("fetch", {"fetch": fetch})).err
    assert shown.count("Starting attempt 2 after: ") == 1
    assert "Executed script" not in shown
    assert "START" not in shown
