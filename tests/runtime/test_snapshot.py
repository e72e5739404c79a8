import copy
import json
from pathlib import Path

import pytest

import playcall
from playcall import PlayerResult, RoleBinding, SnapshotError
from tests.runtime.kit import (
    DONE,
    NESTED,
    ONE,
    PAIR,
    TWO,
    book,
    child_result,
    judge_by_reply,
    question,
    running,
    team,
    through_json,
    types,
)

STATES = 'work: {role: coder, prompt: "Do {{ task }} {{ kept }}", next: end}'
ASKING = book(STATES, context={"kept": {"n": [1, 2.0, 2**80, None, "é"]}}, options={"level": 1})


async def parked(playbook=ASKING, ports=None, **more):
    ports = ports or team([PlayerResult("ok", "Eh?", "token")], judge=[question(), DONE])
    async with running(playbook, ports, **more) as session:
        await session.handle_boss_input("it")
        return through_json(session.park()), ports


async def test_a_snapshot_has_the_documented_members():
    snapshot, ports = await parked(role_bindings={"coder": RoleBinding("dev-1", "model-1")})
    assert "dev-1" not in repr(snapshot)
    assert snapshot.pop("machine")
    assert snapshot.pop("state")["stateId"] == "awaitBossReply"
    assert snapshot == {
        "schemaVersion": 3,
        "playbookId": "book",
        "roleResumeTokens": {"coder": "token"},
        "sequences": {
            "trace": len(ports.trace),
            "turn": 1,
            "judgeCall": 1,
            "playerCall": 1,
            "playbookCall": 0,
            "captainCall": 0,
        },
        "pendingBossQuestions": [
            {
                "questionId": "work",
                "asker": {"kind": "role", "roleId": "coder"},
                "question": "Which one?",
            }
        ],
    }


async def test_a_finished_session_has_no_snapshot():
    assert (await parked(ONE, team()))[0] is None


async def test_a_restore_is_silent_and_continues_the_trace_under_new_bindings():
    snapshot, ports = await parked(options={"level": 5})
    emitted = len(ports.telemetry)
    bindings = {"coder": RoleBinding("dev", "model")}
    async with running(ASKING, ports, snapshot=snapshot, role_bindings=bindings) as session:
        assert (len(ports.telemetry), session.export_snapshot()) == (emitted, snapshot)
        assert (await session.handle_boss_input("red", question_id="work")).success
    call = ports.payloads("player.call.started")[1]
    assert (call["playerId"], call["resume"]) == ("dev", "token")
    assert call["prompt"].endswith(f'Do it {{"n":[1,2.0,{2**80},null,"é"]}}')
    assert types(ports).count("session.started") == 1


async def test_a_host_may_restore_under_an_identity_of_its_own():
    snapshot, _ = await parked()
    identity = playcall.Identity("mine", "book")
    async with playcall.open_session(
        ASKING, team(), snapshot=snapshot, identity=identity
    ) as session:
        assert session.identity == identity


async def test_a_suspended_call_is_attached_again_without_being_opened():
    snapshot, ports = await parked(NESTED, team(playbooks={"child": [playcall.Suspended("kid")]}))
    assert snapshot["suspendedCall"] == {
        "callId": "playbook-1",
        "stateId": "sub",
        "playbookId": "child",
        "text": "Help with it",
        "childSessionId": "kid",
        "turnId": 1,
    }
    async with running(NESTED, ports, snapshot=snapshot) as session:
        assert (
            await session.resume_playbook_call("playbook-1", child_result(output=1))
        ).output == 1
    assert len(ports.calls) == 1
    del snapshot["suspendedCall"]
    with pytest.raises(SnapshotError, match="suspendedCall"):
        playcall.open_session(NESTED, ports, snapshot=snapshot)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda it: it.update(schemaVersion=2), "schemaVersion is 2"),
        (lambda it: it.update(playbookId="other"), "'other'"),
        (lambda it: it["machine"].update(format=99), "format 99"),
        (lambda it: it.pop("sequences"), "sequences: is missing"),
        (lambda it: it.update(extra=1), "extra: unknown key"),
        (lambda it: it["sequences"].update(turn="1"), "sequences.turn: must be a whole number"),
        (lambda it: it["sequences"].update(turn=True), "sequences.turn"),
        (lambda it: it["state"].update(value="ready"), "state does not match"),
        (lambda it: it["pendingBossQuestions"].clear(), "was altered"),
        (lambda it: it["machine"]["context"].update(task=float("inf")), "machine.context.task"),
        (lambda it: it["machine"]["context"].update(task="other"), "altered"),
    ],
)
async def test_a_damaged_snapshot_is_refused_with_the_cause(damage, message):
    snapshot, _ = await parked()
    damage(snapshot)
    with pytest.raises(SnapshotError, match=message):
        playcall.open_session(ASKING, team(), snapshot=snapshot)


def damaged_copies(value):
    """Every copy of a JSON value in which one member is missing or replaced."""
    keys = list(value) if isinstance(value, dict) else range(len(value))
    for key in keys:
        inner = damaged_copies(value[key]) if isinstance(value[key], dict | list) else ()
        for other in ("x", 7, [7], {"x": 7}, *inner):
            if other != value[key]:
                (changed := copy.copy(value))[key] = other
                yield changed
        del (short := copy.copy(value))[key]
        yield short


async def test_no_single_change_to_a_snapshot_goes_unnoticed():
    snapshot, _ = await parked()
    for damaged in (*damaged_copies(snapshot), "text", []):
        with pytest.raises(SnapshotError):
            playcall.open_session(ASKING, team(), snapshot=damaged)


async def test_a_restore_that_fails_leaves_the_hosts_tokens_and_emits_nothing():
    class Tokens:
        tokens = {"coder": "mine"}  # noqa: RUF012

        def snapshot(self):
            return self.tokens

        def restore(self, tokens):
            self.tokens = tokens
            if tokens["coder"] != "mine":
                raise OSError("refused")

    snapshot, _ = await parked()
    session = playcall.open_session(
        ASKING, ports := team(), snapshot=snapshot, player_sessions=(tokens := Tokens())
    )
    with pytest.raises(OSError, match="refused"):
        await session.__aenter__()
    await session.dispose()
    assert (tokens.tokens, ports.telemetry) == ({"coder": "mine"}, [])


async def test_two_conversations_cannot_be_restored_to_one_player():
    ports = team([PlayerResult("ok", "x", "a")], [PlayerResult("error", resume_token="b")])
    snapshot, _ = await parked(TWO, ports)
    bindings = dict.fromkeys(TWO.roles, RoleBinding("dev", "model"))
    with pytest.raises(SnapshotError, match="dev"):
        await playcall.open_session(
            TWO, ports, snapshot=snapshot, role_bindings=bindings
        ).__aenter__()


async def test_a_snapshot_restores_into_an_edited_playbook():
    snapshot, ports = await parked()
    edited = book(
        """
        work:
          role: coder
          source_item: renumbered
          prompt: "Now {{ task }} {{ added }} {{ options.new }}"
          next: more
        more: {role: coder, prompt: More, next: end}
        """,
        context={"kept": None, "added": "default"},
        options={"level": 1, "new": 2},
    )
    async with running(edited, ports, snapshot=snapshot) as session:
        assert (await session.handle_boss_input("red", question_id="work")).success
    assert ports.texts("coder")[1].endswith("Now it default 2")


@pytest.mark.parametrize(
    ("states", "top", "message"),
    [
        (STATES.replace("work", "works"), {}, "no state 'work'.*'works'"),
        (STATES.replace("kept", "held"), {"context": {"held": 1}}, "no context field 'kept'"),
        (STATES, {"options": {}}, "no option 'level'"),
        (STATES.replace("coder", "reviewer"), {}, "no role 'coder'"),
        (
            "work: {run: x, next: b}\nb: {role: coder, prompt: x, next: end}",
            {},
            "'work' has changed",
        ),
    ],
)
async def test_an_edit_that_does_not_fit_is_named(states, top, message):
    snapshot, _ = await parked()
    edited = book(states, **{"context": {"kept": 1}, "options": {"level": 1}} | top)
    with pytest.raises(SnapshotError, match=message):
        playcall.open_session(edited, team(), snapshot=snapshot)


async def test_an_edit_that_drops_the_field_of_a_finished_branch_is_named():
    states = """
    both:
      parallel:
        left: {role: coder, prompt: Left, outcomes: {done: {verbatim: [found]}}}
        right: {role: reviewer, prompt: Right}
      next: end
    """
    snapshot, _ = await parked(book(states), team(reviewer=["Which?"], judge=[judge_by_reply]))
    with pytest.raises(SnapshotError, match="no context field 'found'"):
        playcall.open_session(book(states.replace("found", "seen")), team(), snapshot=snapshot)


async def test_a_restore_takes_the_options_that_are_given_and_keeps_the_others():
    playbook = book(
        """
        wait: {ask: Ready, next: end}
        end: {final: success, output: ["{{ options.a }}", "{{ options.b }}"]}
        """,
        options={"a": 0, "b": 0},
    )
    async with playcall.open_session(playbook, ports := team(), options={"a": 1, "b": 1}) as first:
        await first.handle_boss_input("it")
        snapshot = first.park()
    async with running(playbook, ports, snapshot=snapshot, options={"b": 2}) as session:
        assert (await session.handle_boss_input("yes", question_id="wait")).output == [1, 2]


async def test_snapshots_of_the_first_format_still_restore():
    stored = json.loads(Path(__file__).with_name("snapshots-format-1.json").read_text())
    async with playcall.open_session(PAIR, ports := team(["A"]), snapshot=stored["parallel"]) as it:
        assert (await it.handle_boss_input("So", question_id="left")).output == ["A", "B"]
        assert ports.calls[0].resume == "token"
    async with playcall.open_session(NESTED, team(), snapshot=stored["nested"]) as it:
        assert (await it.resume_playbook_call("playbook-1", child_result(output=1))).output == 1
    async with playcall.open_session(TWO, team(), snapshot=stored["failed"]) as it:
        assert it.describe().last_error.message == "no luck"
        assert (await it.apply("resume:check", "key")).run.success
