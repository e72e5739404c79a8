import copy
import time

import pytest
import trio
import trio.testing

import playcall
from playcall.testing import ScriptedPorts, check_trace
from tests.runtime.kit import (
    DONE,
    ONE,
    PAIR,
    TWO,
    book,
    endings,
    on_event,
    question,
    raising,
    run,
    running,
    team,
    types,
)


async def test_a_step_emits_in_a_fixed_order():
    ports, order = team(), []

    async def emit_status(message, data):
        order.append(message)

    async def emit_telemetry(topic, payload):
        order.append(payload["type"] if topic == "playbook.trace" else topic)

    ports.emit_status, ports.emit_telemetry = emit_status, emit_telemetry
    await run(ONE, ports)
    transition = ["fsm.transition", "playbook.fsm.state"]
    assert order == [
        *["session.started", *transition, "boss.input.received", "status.emitted", "START"],
        *[*transition, "status.emitted", "⤷ Coder: Working"],
        *["player.call.started", "player.call.finished", "judge.call.started"],
        *["judge.call.finished", *transition, "status.emitted", "→ done"],
        *["boss.input.settled", "session.disposed"],
    ]


async def test_events_have_the_documented_shape():
    ports = team([playcall.PlayerResult("ok", "coded", "t")])
    result = await run(ONE, ports, identity=playcall.Identity("s", "book"))
    [event] = [event for event in ports.trace if event["type"] == "player.call.finished"]
    assert abs(event.pop("timestamp") - time.time() * 1000) < 60_000
    assert event == {
        "schemaVersion": 3,
        "sessionId": "s",
        "playbookId": "book",
        "rootSessionId": "s",
        "depth": 0,
        "sequence": 8,
        "type": "player.call.finished",
        "turnId": 1,
        "callId": "player-1",
        "payload": {
            "stateId": "work",
            "roleId": "coder",
            "resume": False,
            "prompt": "Do it",
            "status": "ok",
            "finalText": "coded",
            "resumeToken": "t",
        },
    }
    assert ports.payloads("judge.call.finished")[0]["reply"] == '{"guard": "done"}'
    assert ports.payloads("boss.input.settled") == [playcall.to_json(result) | {"stateId": "end"}]
    moved = dict(ports.telemetry)["playbook.fsm.state"]
    assert (moved["from"], moved["to"]) == ("work", "end")
    assert moved["event"] == {"type": "outcome", "stateId": "work", "guard": "done"}
    assert moved["previousState"]["tags"] == ["playbook.busy"]


async def test_no_status_falls_back_on_a_state_id():
    playbook = book("secret: {role: coder, prompt: Go, next: end}")
    await run(playbook, ports := team([playcall.PlayerResult("error", error="no luck")]))
    assert ports.statuses == ["START", "⤷ Coder", "Failed: no luck"]


async def test_a_slow_sink_is_awaited_one_emission_at_a_time_and_slows_the_session(autojump_clock):
    ports = team()
    record = ports.emit_telemetry

    async def emit_telemetry(topic, payload):
        await trio.sleep(100)
        await record(topic, payload)

    ports.emit_telemetry = emit_telemetry
    assert (await run(PAIR, ports)).success
    assert trio.current_time() == 100 * len(ports.telemetry)


def wreck(value):
    for item in value.values() if isinstance(value, dict) else value:
        if isinstance(item, dict | list):
            wreck(item)
    if isinstance(value, dict):
        value.update(dict.fromkeys(value, "wrecked"))
    else:
        value.append("wrecked")


async def test_changing_what_the_session_handed_over_changes_nothing():
    playbook = book(
        """
        a: {role: coder, prompt: Go, outcomes: {done: {fields: {data: Data}, next: b}}}
        b: {captain: true, tools: false, prompt: "{{ data }}", next: end}
        end: {final: success, output: "{{ data }}"}
        """,
        visible=["data"],
    )

    async def observe(meddle):
        seen = []

        async def emit(name, payload):
            seen.append(copy.deepcopy(payload and payload.get("payload", payload)))
            meddle(payload or [])

        verdicts = [question(), DONE | {"data": {"k": [1]}}, {"guard": "needsBossReply"}, DONE]
        ports = team(captain=["Eh?"], judge=verdicts)
        ports.emit_status = ports.emit_telemetry = emit
        async with playcall.open_session(playbook, ports) as session:
            await session.handle_boss_input("it")
            await session.handle_boss_input("x", question_id="a")
            meddle(session.describe().context)
            meddle(session.export_snapshot())
            meddle((await session.handle_boss_input("x", question_id="b")).output)
            return seen, session.result

    assert await observe(wreck) == await observe(lambda value: None)


@pytest.mark.parametrize("kind", ["player", "judge"])
async def test_a_sink_that_fails_on_a_start_prevents_the_call(kind):
    ports = on_event(team(), f"{kind}.call.started", raising(OSError("start")))
    on_event(ports, f"{kind}.call.finished", raising(KeyError("finish")))
    with pytest.raises(OSError, match="start"):
        await run(ONE, ports)
    assert kind not in [call.port for call in ports.calls]
    [finish] = ports.payloads(f"{kind}.call.finished")
    assert (finish["status"], finish["error"]["message"]) == ("error", "start")
    check_trace(ports.trace)


@pytest.mark.parametrize("kind", ["player", "judge"])
async def test_a_sink_that_fails_on_a_finish_stops_the_run_and_spoils_no_later_turn(kind):
    async with running(
        ONE, ports := on_event(team(), f"{kind}.call.finished", raising(OSError("sink")))
    ) as session:
        with pytest.raises(OSError, match="sink"):
            await session.handle_boss_input("it")
        assert (session.result.outcome, endings(ports, kind)) == ("failed", ["ok"])
        assert types(ports)[-1] == "boss.input.settled"
        assert (await session.handle_boss_input("again")).success


async def test_a_failing_finish_sink_does_not_replace_the_ports_error():
    ports = on_event(team([OSError("port")]), "player.call.finished", raising(KeyError("sink")))
    with pytest.raises(OSError, match="port"):
        await run(ONE, ports)


def drop(kind):
    def damage(trace):
        trace.remove(next(event for event in trace if event["type"] == kind))
        for sequence, event in enumerate(trace, 1):
            event["sequence"] = sequence

    return damage


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda trace: trace.pop(5), "should have the sequence 6"),
        (drop("session.started"), "comes first"),
        (drop("player.call.started"), "not open"),
        (drop("player.call.finished"), "player-1 is unfinished"),
        (drop("boss.input.received"), "not under way"),
        (drop("boss.input.settled"), "turn 1 is unfinished"),
        (lambda trace: trace.__delitem__(slice(7, None)), "never finishes player-1"),
        (lambda trace: trace[7]["payload"].pop("status"), "no status"),
        (lambda trace: trace[7]["payload"].update(prompt="other"), "details of its start"),
        (lambda trace: trace[6]["payload"].update(stateId="check"), "not active"),
        (lambda trace: trace[4]["payload"]["previousState"].update(value="x"), "start from ready"),
        (lambda trace: trace[3].update(callId=None), "null"),
        (lambda trace: trace.append(trace[3] | {"sequence": len(trace) + 1}), "after session.disp"),
        (lambda trace: trace[-1].update(trace[3] | {"sequence": len(trace)}), "not under way"),
    ],
)
async def test_the_trace_checker_catches_damage(damage, message):
    await run(TWO, ports := team())
    damage(trace := ports.trace)
    with pytest.raises(AssertionError, match=message):
        check_trace(trace)


async def test_events_that_nobody_hears_are_numbered_all_the_same():
    class Deaf(ScriptedPorts):
        emit_status = playcall.Ports.emit_status
        emit_telemetry = playcall.Ports.emit_telemetry

    async def snapshot(kind):
        ports = kind({"coder": ["x"], "reviewer": ["y"]}, judge=[DONE, question()])
        async with playcall.open_session(TWO, ports, identity=playcall.Identity("s", "book")) as it:
            await it.handle_boss_input("it")
            return it.park()

    assert await snapshot(Deaf) == await snapshot(ScriptedPorts)


async def test_a_host_that_takes_only_statuses_gets_them_all():
    class OnlyStatuses(ScriptedPorts):
        emit_telemetry = playcall.Ports.emit_telemetry

    async def heard(kind):
        ports = kind({"coder": ["x"], "reviewer": ["y"]}, judge=[DONE, question()])
        async with playcall.open_session(TWO, ports, identity=playcall.Identity("s", "book")) as it:
            await it.handle_boss_input("it")
            return ports.statuses, it.park()

    statuses, snapshot = await heard(ScriptedPorts)
    assert statuses
    assert await heard(OnlyStatuses) == (statuses, snapshot)


async def test_entering_a_session_is_a_checkpoint_with_no_sinks_too():
    session = playcall.open_session(ONE, playcall.Ports())
    with trio.testing.assert_checkpoints():
        await session.__aenter__()
    await session.dispose()
    with trio.CancelScope() as scope:
        scope.cancel()
        async with playcall.open_session(ONE, playcall.Ports()):
            pytest.fail("it was entered")
    assert scope.cancelled_caught
