import pytest
import trio

import playcall
from playcall.testing import Recorder, check_trace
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
    return result, ports


async def test_a_script_gets_context_only_as_environment_and_runs_in_cwd(tmp_path):
    result, _ = await for_real(CHECK, '"; $(touch hacked) `x`', cwd=tmp_path)
    assert result.output == f'"; $(touch hacked) `x`\n{tmp_path}\n'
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
    assert "SAID" in result.error.message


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
