import json

import pytest
import trio

import playcall
from playcall.testing import Recorder, check_trace, replay
from tests.runtime.kit import aborting, book, on_event, run, team, types
from tests.support.processes import is_running, pids_in

CHECK = book(
    """
    check:
      run: 'echo "$SAID"; pwd >&2; exit $STATUS'
      source_item: S-1
      env: {SAID: "{{ task }}", STATUS: "{{ options.status }}"}
      capture: log
      outcomes: {passed: {next: end}, broken: {next: bad}}
    end: {final: success, output: "{{ log }}"}
    bad: {final: failure, output: "{{ exitStatus }}"}
""",
    options={"status": 0},
)


async def for_real(playbook, text="it", **more):
    async with playcall.open_session(playbook, ports := Recorder(), **more) as session:
        result = await session.handle_boss_input(text)
    check_trace(ports.trace)
    replay(playbook, ports.trace)
    return result, ports


async def test_a_script_gets_context_only_as_environment_and_runs_in_cwd(tmp_path):
    result, _ = await for_real(CHECK, '"; $(touch hacked) `x`', cwd=tmp_path)
    assert result.output == f'"; $(touch hacked) `x`\n{tmp_path}'
    assert list(tmp_path.iterdir()) == []


async def test_a_nonzero_exit_takes_the_second_outcome_and_is_reported_without_a_call_pair():
    result, ports = await for_real(CHECK, options={"status": 3})
    assert (result.success, result.output) == (False, 3)
    assert ports.statuses == ["START", "Executed script for check (exit 3).", "→ broken"]
    report = {"stateId": "check", "sourceItem": "S-1", "exitStatus": 3}
    assert ("playbook.script", report) in ports.telemetry
    assert not any(".call." in kind for kind in types(ports))


async def test_output_that_is_not_captured_is_in_no_emission():
    result, ports = await for_real(book("a: {run: 'echo $((6 * 7))secret; exit 4', next: end}"))
    assert "status 4" in result.error.message
    assert "42secret" not in repr(ports.telemetry)


async def test_a_value_that_the_os_cannot_pass_fails_the_step_by_name():
    result, _ = await for_real(CHECK, "a\0b")
    assert result.outcome == "failed"
    assert "SAID holds a NUL character; `stdin` takes any text" in result.error.message


async def test_an_abort_ends_the_whole_group_before_the_boundary_returns(tmp_path):
    playbook = book("a: {run: 'sleep 300 & echo $$ >> pids; echo $! >> pids; wait', next: end}")
    abort, pids = playcall.Abort(), []

    async def stop():
        pids.extend(await pids_in(tmp_path / "pids", 2))
        abort.abort()

    session = playcall.open_session(playbook, Recorder(), cwd=tmp_path)
    async with session, trio.open_nursery() as nursery:
        nursery.start_soon(stop)
        assert (await session.handle_boss_input("it", abort=abort)).outcome == "aborted"
        assert not any(map(is_running, pids))


async def test_an_abort_after_the_exit_prevents_the_outcome_and_later_emissions():
    abort, ports = playcall.Abort(), team(scripts={"check": [0]})

    async def emit_status(message, data):
        ports.statuses.append(message)
        if message.startswith("Executed"):
            abort.abort()

    ports.emit_status = emit_status
    assert (await run(CHECK, ports, abort=abort)).outcome == "aborted"
    assert "playbook.script" not in dict(ports.telemetry)
    assert "→ passed" not in ports.statuses


async def test_an_abort_on_entering_the_state_spawns_nothing():
    abort = playcall.Abort()
    ports = team(scripts={"check": [0]})
    async with playcall.open_session(CHECK, ports, run_script=ports.run_script) as session:
        on_event(ports, "fsm.transition", aborting(abort))
        assert (await session.handle_boss_input("it", abort=abort)).outcome == "aborted"
    assert ports.calls == []


async def test_unconfirmed_teardown_is_raised_in_place_of_a_clean_abort():
    abort = playcall.Abort()

    async def stuck(call):
        abort.abort()
        raise playcall.TeardownError("still there")

    with pytest.raises(playcall.TeardownError):
        await run(CHECK, team(scripts={"check": [stuck]}), abort=abort)


def routed(when, **script):
    state = script | {"next": [{"when": when, "to": "end"}, {"to": "bad"}]}
    return book(f"a: {json.dumps(state)}\nend: {{final: success}}\nbad: {{final: failure}}")


@pytest.mark.parametrize("command", ["echo failure", r"printf 'failure\r\n\n'"])
async def test_a_capture_has_no_newline_at_its_end(command):
    result, _ = await for_real(routed("ci == 'failure'", run=command, capture="ci"))
    assert result.success


async def test_a_trace_whose_capture_kept_its_newline_still_replays():
    playbook = routed("ci == 'failure'", run="echo other", capture="ci")
    _, ports = await for_real(playbook)
    earlier = json.dumps(ports.trace).replace('"ci": "other"', r'"ci": "failure\n"')
    assert replay(playbook, json.loads(earlier)) == 1


async def test_a_cut_capture_cannot_say_that_something_is_not_in_it():
    playbook = routed("'FAILED' not in log", run="echo FAILED; seq 10000", capture="log")
    result, _ = await for_real(playbook)
    assert result.outcome == "failed"
    assert "was cut" in result.error.message


async def test_stdin_takes_any_text_and_capture_json_all_of_stdout():
    text = "a\0$(b) é" * 50_000
    playbook = book("""
        copy:
          run: echo warning >&2; cat
          stdin: '{{ options.value }}'
          capture_json: value
          next: ignore
        ignore: {run: echo fine >&2, stdin: '{{ task }}', capture: log, next: end}
        end: {final: success, output: ['{{ value.texts.0 }}', '{{ log }}']}
    """, options={"value": None})  # fmt: skip
    result, _ = await for_real(playbook, text, options={"value": {"texts": [text]}})
    assert result.output == [text, "fine"]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("true", "printed empty"),
        ("echo 'done: {}'", "printed the text 'done: {}'"),
        ("echo {}; echo {}", "not one JSON value"),
        ("echo NaN", "not one JSON value"),
        (r"""printf '"\377"'""", "not valid Unicode"),
        ("yes [ | head -n 100000", "capture_json"),
        ("yes", "over 16 MiB"),
    ],
)
async def test_output_that_is_not_json_fails_the_step(command, cause):
    result, _ = await for_real(routed("not report.bugs", run=command, capture_json="report"))
    assert result.outcome == "failed"
    assert cause in result.error.message


@pytest.mark.parametrize(("printed", "kept"), [("[1]", [1]), ("crashed", None)])
async def test_a_script_that_failed_need_not_have_printed_json(printed, kept):
    playbook = book("""
        a:
          run: cat; exit 1
          stdin: '{{ task }}'
          capture_json: found
          outcomes: {clean: {next: end}, faulty: {next: bad}}
        bad: {final: failure, output: '{{ found }}'}
    """, context={"found": "stale"})  # fmt: skip
    result, _ = await for_real(playbook, printed)
    assert (result.success, result.output) == (False, kept)


async def test_a_key_of_a_text_is_not_passed_to_a_script_as_nothing():
    playbook = book("""
        a: {run: 'echo ''{"bugs": 3}''', capture: report, next: b}
        b: {run: 'test -z "$BUGS"', env: {BUGS: "{{ report.bugs }}"}, next: end}
    """)
    result, _ = await for_real(playbook)
    assert result.error.message == "{{ report.bugs }} reads a key of a text, which has none"


async def test_a_later_branchs_exit_0_does_not_hide_a_failure():
    lint = {"run": "exit 3", "outcomes": {"clean": {}, "dirty": {}}}
    playbook = routed("exitStatus == 0", parallel={"lint": lint, "test": {"run": "true"}})
    result, _ = await for_real(playbook)
    assert result.success is False


HANGS = "run: 'echo so far; sleep 0.3; echo $$ > pids; sleep 300', capture: log, timeout: 1000"


@pytest.mark.parametrize("work", [HANGS, f"parallel: {{branch: {{{HANGS}}}}}"])
async def test_a_script_that_timed_out_keeps_its_output(tmp_path, mock_clock, work):
    playbook = book(f"""
        first: {{run: echo earlier, capture: log, next: hang}}
        hang: {{{work}, on_error: bad, next: end}}
        bad: {{final: failure, output: ["{{{{ log }}}}", "{{{{ exitStatus }}}}"]}}
    """)

    async def let_time_run_out():
        await pids_in(tmp_path / "pids")
        mock_clock.jump(1000)
        mock_clock.rate = 1

    async with trio.open_nursery() as nursery:
        nursery.start_soon(let_time_run_out)
        result, _ = await for_real(playbook, cwd=tmp_path)
    assert result.output == ["so far", None]
