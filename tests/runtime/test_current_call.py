import jsonschema
import pytest
import trio

import playcall
from playcall.testing import ScriptedPorts
from tests.runtime.kit import DONE, ONE, PAIR, book, child_result, forever, question, run, running


def noting(seen, *answers):
    """An entry for ScriptedPorts that keeps what `current_call` says, after a wait."""
    left = list(answers)

    async def answer(call):
        await trio.lowlevel.checkpoint()
        seen.append(playcall.current_call())
        return left.pop(0) if left[1:] else left[0]

    return [answer]


async def test_every_kind_of_call_knows_its_step(tmp_path):
    playbook = book("""
        work: {role: coder, prompt: x, restart: {attempts: 2, backoff: 0}, next: say}
        say: {captain: true, prompt: x, next: test}
        test: {run: "true", next: sub}
        sub: {call: child, next: end}
    """)
    seen, identity = [], playcall.Identity("s-1", "book")
    ports = ScriptedPorts(
        {"coder": noting(seen, playcall.PlayerResult("error"), "ok")},
        judge=noting(seen, DONE),
        captain=noting(seen, "said"),
        scripts={"test": noting(seen, 0)},
        playbooks={"child": noting(seen, playcall.Settled(child_result()))},
    )
    assert (await run(playbook, ports, cwd=tmp_path, identity=identity)).success
    assert [(it.kind, it.state_id, it.step_id, it.role, it.attempt, it.call_id) for it in seen] == [
        ("player", "work", 1, "coder", 1, "player-1"),
        ("player", "work", 2, "coder", 2, "player-2"),
        ("judge", "work", 2, None, 2, "judge-1"),
        ("captain", "say", 3, None, 1, "captain-1"),
        ("judge", "say", 3, None, 1, "judge-2"),
        ("script", "test", 4, None, 1, None),
        ("playbook", "sub", 5, None, 1, "playbook-1"),
    ]
    assert {(it.identity, it.cwd) for it in seen} == {(identity, str(tmp_path))}
    assert {it.kind for it in seen if it.reply_schema} == {"judge"}


async def test_branches_each_see_their_own_call():
    seen = []
    ports = ScriptedPorts({role: noting(seen, "x") for role in PAIR.roles}, judge=[DONE])
    await run(PAIR, ports)
    assert {(it.state_id, it.role) for it in seen} == {("left", "coder"), ("right", "reviewer")}


async def test_a_step_that_was_cut_short_keeps_its_id(autojump_clock):
    seen = []

    async def stuck(call):
        seen.append(playcall.current_call())
        await forever(call)

    ports = ScriptedPorts({"coder": [stuck, *noting(seen, "x")]}, judge=[DONE])
    async with running(ONE, ports) as session:
        with trio.move_on_after(1):
            await session.handle_boss_input("it")
        await session.apply("resume:work", "key")
    assert [(it.step_id, it.call_id) for it in seen] == [(1, "player-1"), (1, "player-2")]


async def test_outside_a_port_there_is_no_call():
    class Nosy(ScriptedPorts):
        async def emit_telemetry(self, topic, payload):
            await super().emit_telemetry(topic, payload)
            with pytest.raises(RuntimeError, match="only inside"):
                playcall.current_call()

    assert (await run(ONE, Nosy({"coder": ["x"]}, judge=[DONE]))).success


def assert_strict(schema, *replies):
    assert (schema["type"], schema["additionalProperties"]) == ("object", False)
    assert schema["required"] == list(schema["properties"])
    for reply in replies:
        jsonschema.validate(reply, schema)


@pytest.mark.parametrize("actor", ["role: coder", "captain: true"])
async def test_a_reply_that_follows_the_judges_schema_is_a_verdict(actor):
    playbook = book(f"""
        work:
          {actor}
          prompt: x
          outcomes:
            good: {{verbatim: [said], next: end}}
            poor: {{fields: {{why: The reason}}, next: bad}}
    """)
    seen = []
    reply = {"guard": "good", "why": None} | ({"question": None} if "role" in actor else {})
    ports = ScriptedPorts({"coder": ["x"]}, captain=["x"], judge=noting(seen, reply))
    for _ in range(2):
        assert (await run(playbook, ports)).success
        assert_strict(seen[-1].reply_schema, reply, reply | {"guard": "poor", "why": "slow"})
        seen[-1].reply_schema["properties"].clear()
        ports.telemetry.clear()


async def test_a_reply_that_follows_the_classifiers_schema_is_a_classification():
    playbook = book("work: {role: coder, description: Work, prompt: x, next: end}", jumps=["work"])
    seen, reply = [], {"type": "BOSS_REPLY", "questionId": "work", "targetId": None}
    ports = ScriptedPorts({"coder": ["x"]}, judge=[question(), *noting(seen, reply), DONE])
    async with running(playbook, ports) as session:
        await session.handle_boss_input("it")
        assert (await session.handle_boss_input("the first")).success
    [call] = seen
    assert (call.kind, call.state_id, call.step_id) == ("judge", None, None)
    assert_strict(call.reply_schema, reply)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(reply | {"questionId": "other"}, call.reply_schema)
