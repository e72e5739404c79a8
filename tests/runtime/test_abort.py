import contextlib
import gc
import signal

import pytest
import trio
import trio.testing

import playcall
from playcall import Abort, PlayerResult
from playcall.testing import MemoryStore, check_trace
from tests.runtime.kit import (
    DONE,
    NESTED,
    ONE,
    PAIR,
    TWO,
    aborting,
    book,
    deaf_for,
    endings,
    forever,
    on_event,
    question,
    raising,
    run,
    running,
    team,
    types,
)


def aborts_then(abort, entry):
    async def answer(call):
        abort.abort("enough")
        return await entry(call) if callable(entry) else entry

    return answer


async def test_an_abort_cancels_the_port_and_leaves_a_usable_session():
    abort = Abort()
    playbook = book(
        "work: {role: coder, prompt: Go, restart: {attempts: 2}, on_error: bad, next: end}"
    )
    async with running(playbook, ports := team([aborts_then(abort, forever), "x"])) as session:
        result = await session.handle_boss_input("it", abort=abort)
        assert (result.outcome, result.state.state_id) == ("aborted", "failed")
        assert result.error == playcall.ErrorInfo("Aborted", "enough")
        assert (await session.handle_boss_input("again")).success
    assert endings(ports, "player") == ["aborted", "ok"]


async def test_a_boundary_entered_aborted_delivers_nothing_even_to_a_finished_machine():
    (abort := Abort()).abort()
    async with running(ONE, ports := team()) as session:
        assert (await session.handle_boss_input("it", abort=abort)).state.state_id == "ready"
        await session.handle_boss_input("it")
        result = await session.handle_boss_input("it", abort=abort)
    assert (result.outcome, result.state.state_id, len(ports.calls)) == ("aborted", "end", 2)


async def test_a_port_that_returns_late_is_awaited_and_its_result_ignored(autojump_clock):
    async def stubborn(call):
        with trio.CancelScope(shield=True):
            await trio.sleep(100)
        return PlayerResult("ok", "late", "token")

    abort = Abort()
    async with running(ONE, ports := team([aborts_then(abort, stubborn)])) as session:
        assert (await session.handle_boss_input("it", abort=abort)).outcome == "aborted"
        assert session.export_snapshot()["roleResumeTokens"] == {}
    assert (trio.current_time(), endings(ports, "player")) == (100, ["aborted"])


async def test_cancellation_is_seen_between_ports_that_never_checkpoint():
    class Eager(playcall.Ports):
        calls = 0

        async def call_player(self, role, prompt, *, resume):
            self.calls += 1
            return PlayerResult("ok", "x")

        async def call_judge(self, prompt):
            return '{"guard": "done"}'

        async def emit_status(self, message, data):
            if message == "→ done":
                scope.cancel()

    async with playcall.open_session(TWO, ports := Eager()) as session:
        with trio.CancelScope() as scope:
            await session.handle_boss_input("it")
    assert (scope.cancelled_caught, ports.calls) == (True, 1)


async def test_only_the_very_reason_counts_as_the_cancellation():
    abort, reason = Abort(), playcall.WorkflowError("stop")
    result = await run(ONE, ports := team([aborting(abort, reason)]), abort=abort)
    assert (result.outcome, endings(ports, "player")) == ("aborted", ["aborted"])

    abort, lookalike = Abort(), playcall.Aborted("enough")
    with pytest.raises(playcall.Aborted) as caught:
        await run(ONE, ports := team([aborts_then(abort, lookalike)]), abort=abort)
    assert (caught.value, endings(ports, "player")) == (lookalike, ["error"])


async def test_a_failure_is_not_forgiven_when_it_later_becomes_the_reason():
    abort, error = Abort(), OSError("down")
    ports = on_event(team([error]), "player.call.finished", aborting(abort, error))
    with pytest.raises(OSError, match="down"):
        await run(ONE, ports, abort=abort)


async def test_cancellation_inside_a_ports_own_nursery_is_still_cancellation():
    async def busy(call):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(trio.sleep_forever)
            await trio.sleep_forever()

    abort = Abort()
    assert (await run(ONE, team([aborts_then(abort, busy)]), abort=abort)).outcome == "aborted"


@pytest.mark.parametrize("reason", [None, OSError("the reason, raised by the sink")])
@pytest.mark.parametrize(
    ("kind", "outcome", "players", "judges"),
    [
        ("boss.input.received", "aborted", [], []),
        ("player.call.started", "aborted", ["aborted"], []),
        ("player.call.finished", "aborted", ["ok"], []),
        ("judge.call.started", "aborted", ["ok"], ["aborted"]),
        ("judge.call.finished", "terminal", ["ok"], ["ok"]),
        ("boss.input.settled", "terminal", ["ok"], ["ok"]),
    ],
)
async def test_an_abort_settles_by_its_phase(kind, outcome, players, judges, reason):
    abort = Abort()
    result = await run(ONE, ports := on_event(team(), kind, aborting(abort, reason)), abort=abort)
    assert (result.outcome, endings(ports, "player"), endings(ports, "judge")) == (
        outcome,
        players,
        judges,
    )
    assert len(ports.calls) == (players + judges).count("ok")
    assert ports.payloads("boss.input.settled")[0]["outcome"] == outcome


async def test_an_abort_after_the_outcome_is_computed_rewrites_nothing():
    abort = Abort()
    ports = on_event(team(judge=[question()]), "boss.input.settled", aborting(abort, OSError()))
    assert (await run(ONE, ports, abort=abort)).outcome == "quiescent"


async def test_an_abort_outranks_a_failure_and_keeps_it_from_on_error():
    abort = Abort()
    ports = on_event(team([PlayerResult("error")]), "player.call.finished", aborting(abort))
    playbook = book("work: {role: coder, prompt: Go, on_error: bad, next: end}")
    result = await run(playbook, ports, abort=abort)
    assert (result.outcome, result.state.state_id) == ("aborted", "failed")


async def test_an_abort_during_classification_leaves_the_question_pending():
    abort = Abort()
    async with running(ONE, ports := team(judge=[question(), {"type": "BOSS_REPLY"}])) as session:
        await session.handle_boss_input("it")
        on_event(ports, "judge.call.finished", aborting(abort))
        result = await session.handle_boss_input("red", abort=abort)
    assert (result.outcome, result.state.state_id) == ("aborted", "awaitBossReply")


async def test_a_pending_call_outranks_an_abort():
    abort = Abort()
    ports = team(playbooks={"child": [playcall.Suspended("kid")]}, judge=[aborts_then(abort, DONE)])
    async with running(NESTED, ports) as session:
        await session.handle_boss_input("it")
        assert (await session.handle_boss_input("hm", abort=abort)).outcome == "suspended"


async def test_a_cancelled_caller_gets_a_bare_cancellation_after_the_same_settlement(
    autojump_clock,
):
    async with running(ONE, ports := team([forever, "x"])) as session:
        with trio.move_on_after(5), pytest.raises(trio.Cancelled):
            await session.handle_boss_input("it")
        assert ports.payloads("boss.input.settled")[0]["outcome"] == "aborted"
        assert (await session.handle_boss_input("it")).success


async def test_a_caller_that_is_shielded_after_its_cancellation_gets_the_aborted_result():
    async def play(call):
        outer.cancel()
        inner.shield = True
        await trio.sleep_forever()

    with trio.CancelScope() as outer, trio.CancelScope() as inner:
        result = await run(ONE, team([play]))
    assert (result.outcome, outer.cancelled_caught) == ("aborted", False)


async def test_a_control_error_is_raised_in_place_of_the_callers_cancellation():
    async def fail(call):
        scope.cancel()
        raise OSError("down")

    with pytest.raises(OSError, match="down"), trio.CancelScope() as scope:
        await run(ONE, team([fail]))


async def test_a_finished_machine_is_reported_to_a_cancelled_caller():
    async def cancel():
        scope.cancel()

    with trio.CancelScope() as scope:
        result = await run(ONE, on_event(team(), "judge.call.finished", cancel))
    assert result.success


async def press_ctrl_c(call):
    signal.raise_signal(signal.SIGINT)
    await trio.sleep_forever()


@pytest.mark.parametrize("interrupt", [press_ctrl_c, raising(KeyboardInterrupt())])
def test_a_keyboard_interrupt_is_an_abort_that_propagates_bare(interrupt):
    async def main():
        async with running(ONE, ports := team([interrupt, "x"])) as session:
            with pytest.raises(KeyboardInterrupt):
                await session.handle_boss_input("it")
            assert (await session.handle_boss_input("it")).success
        assert endings(ports, "player") == ["aborted", "ok"]

    trio.run(main)


async def test_emissions_are_shielded_from_an_abort(autojump_clock):
    async def slow():
        await trio.sleep(20)
        ports.statuses.append("delivered")

    ports = on_event(team(), "player.call.started", slow)
    with trio.move_on_after(1):
        await run(ONE, ports)
    assert "delivered" in ports.statuses


async def test_a_sink_that_hangs_after_an_abort_has_thirty_seconds_in_all(autojump_clock):
    ports = on_event(team(), "player.call.started", trio.sleep_forever)
    on_event(ports, "boss.input.settled", trio.sleep_forever)
    with pytest.raises(playcall.EmissionTimeout), trio.move_on_after(1):
        await run(ONE, ports)
    assert (trio.current_time(), types(ports)[-1]) == (31, "session.disposed")
    check_trace(ports.trace)


async def test_one_abort_reaches_every_session_that_shares_it(autojump_clock):
    abort, outcomes = Abort(), []

    async def one():
        outcomes.append((await run(ONE, team([forever]), abort=abort)).outcome)

    async with trio.open_nursery() as nursery:
        for _ in range(3):
            nursery.start_soon(one)
        await trio.sleep(1)
        abort.abort()
    assert outcomes == ["aborted"] * 3


@pytest.mark.parametrize("playbook", [ONE, PAIR])
async def test_a_port_that_takes_minutes_to_end_costs_the_trace_nothing(playbook, autojump_clock):
    ports, store = team([deaf_for(300)]), MemoryStore()
    async with running(playbook, ports, store=store) as session:
        with trio.move_on_after(1) as scope:
            await session.handle_boss_input("it")
        assert scope.cancelled_caught
        assert (store.checkpoints[-1].status, store.trace) == ("failed", ports.trace)


@pytest.mark.parametrize(("playbook", "seconds"), [(ONE, 305), (PAIR, 310)])
async def test_a_sink_that_hangs_after_a_late_port_is_given_up(playbook, seconds, autojump_clock):
    async def hang_late():
        if trio.current_time():
            await trio.sleep_forever()

    ports = on_event(team([deaf_for(300)]), "player.call.finished", hang_late, times=2)
    on_event(ports, "boss.input.settled", hang_late)
    with pytest.raises(playcall.EmissionTimeout), trio.move_on_after(1):
        await run(playbook, ports)
    assert trio.current_time() == seconds
    check_trace(ports.trace)


def test_a_second_ctrl_c_does_not_cut_the_settlement_short():
    async def interrupted(call):
        signal.raise_signal(signal.SIGINT)
        try:
            await trio.sleep_forever()
        finally:
            signal.raise_signal(signal.SIGINT)
            await deaf_for(1)(call)

    ports = team([interrupted], [forever])
    with pytest.raises(KeyboardInterrupt):
        trio.run(run, PAIR, ports, clock=trio.testing.MockClock(autojump_threshold=0))
    assert types(ports)[-2:] == ["boss.input.settled", "session.disposed"]
    check_trace(ports.trace)


async def test_an_abort_that_outlives_its_boundaries_keeps_nothing_of_them():
    abort = Abort()
    await run(ONE, team(), abort=abort)
    size = len(gc.get_referents(*gc.get_referents(abort)))
    for _ in range(3):
        await run(ONE, team(), abort=abort)
    assert len(gc.get_referents(*gc.get_referents(abort))) == size


async def test_a_ports_own_group_of_errors_is_raised_without_the_cancellation_in_it():
    abort, reason, error = Abort(), OSError("reason"), ValueError("distinct")

    async def play(call):
        abort.abort(reason)
        raise ExceptionGroup("the port's", [reason, error])

    with pytest.raises(ExceptionGroup) as raised:
        await run(ONE, team([play]), abort=abort)
    assert raised.value.exceptions == (error,)


async def test_an_abort_while_an_event_is_announced_keeps_it_from_the_machine():
    abort = Abort()
    ports = on_event(team(), "status.emitted", aborting(abort))
    result = await run(ONE, ports, abort=abort)
    assert (result.outcome, result.state.state_id) == ("aborted", "ready")


async def test_text_that_comes_already_aborted_is_aborted_even_with_a_child_pending():
    (abort := Abort()).abort()
    ports = team(playbooks={"child": [playcall.Suspended("kid")]})
    async with running(NESTED, ports) as session:
        await session.handle_boss_input("it")
        assert (await session.handle_boss_input("more", abort=abort)).outcome == "aborted"
        assert session.result.outcome == "suspended"


@pytest.mark.parametrize("playbook", [ONE, PAIR])
@pytest.mark.parametrize("event", ["player.call.finished", "fsm.transition"])
@pytest.mark.parametrize("by_sink", [False, True])
async def test_an_agents_error_outlasts_what_stops_the_run_next(playbook, event, by_sink):
    abort = playcall.Abort()
    ports = team(coder=[playcall.PlayerResult("error", error="no credit")], reviewer=[forever])
    stop = raising(OSError("disk full")) if by_sink else aborting(abort)

    async def stop_after_the_error():
        if "player.call.finished" in types(ports):
            await stop()

    async with running(playbook, on_event(ports, event, stop_after_the_error, times=9)) as session:
        with pytest.raises(OSError, match="disk full") if by_sink else contextlib.nullcontext():
            result = await session.handle_boss_input("it", abort=abort)
            assert result.outcome == "aborted"
        assert session.describe().last_error.message == "no credit"
