import pytest

import playcall
from tests.runtime.kit import DONE, ONE, book, question, running, team, types

REPLY = {"type": "BOSS_REPLY"}
STEPS = book(
    """
    plan:
      role: coder
      description: Planning
      source_item: P-1
      prompt: "Plan {{ task }} {{ notes }}"
      max_visits: 2
      outcomes: {done: {verbatim: [notes], next: check}, again: {next: plan}}
    check: {role: reviewer, description: Checking, prompt: "Check {{ task }}", next: end}
    """,
    jumps=["check"],
)


@pytest.mark.parametrize("text", ["", " \n"])
async def test_blank_text_does_nothing_but_leave_its_traces(text):
    async with running(ONE, ports := team()) as session:
        assert (await session.handle_boss_input(text)).outcome == "no-action"
        assert types(ports)[2:] == ["boss.input.received", "boss.input.settled"]
    assert ports.calls == ports.statuses == []


async def test_text_enters_ready_failed_and_finished_machines_afresh_with_no_judge():
    replies = [playcall.PlayerResult("ok", "plan", "t"), playcall.PlayerResult("error"), "x"]
    ports = team(replies[::2], [replies[1], "ok"])
    async with running(STEPS, ports) as session:
        outcomes = [
            (await session.handle_boss_input(text)).outcome for text in ("a", "/b", " ", "c")
        ]
    assert outcomes == ["failed", "terminal", "no-action", "terminal"]
    assert ports.texts("coder") == ["Plan a ", "Plan /b ", "Plan c "]
    assert ports.payloads("player.call.started")[2]["resume"] == "t"
    assert {it["purpose"] for it in ports.payloads("judge.call.started")} == {
        "player-output-adjudication"
    }


async def test_a_question_parks_the_machine():
    async with running(STEPS, ports := team(judge=[question()])) as session:
        result = await session.handle_boss_input("it")
        assert (result.outcome, result.state.state_id) == ("quiescent", "awaitBossReply")
        assert playcall.to_json(session.describe().pending_questions) == [
            {
                "questionId": "plan",
                "asker": {"kind": "role", "roleId": "coder"},
                "question": "Which one?",
                "sourceItem": "P-1",
            }
        ]
    assert ports.statuses[-1] == "Which one?"
    assert dict(ports.telemetry)["playbook.fsm.state"]["pendingBossQuestions"]


async def test_a_reply_reenters_the_state_once_with_the_exact_words_and_is_not_a_visit():
    ports = team(judge=[question(), REPLY, {"guard": "again"}, DONE])
    async with running(STEPS, ports) as session:
        await session.handle_boss_input("it")
        assert (await session.handle_boss_input(" The {{ red }} one ")).success
    first, answered, later = ports.texts("coder")
    assert answered.endswith("\nQuestion: Which one?\nReply:  The {{ red }} one \n\nPlan it ")
    assert first == later == "Plan it "
    classification = ports.texts("judge")[1]
    assert classification.endswith(" The {{ red }} one ")
    assert "Which one?" in classification
    assert "P-1" not in classification


async def test_a_question_id_needs_no_judge_and_must_be_pending():
    async with running(ONE, ports := team(judge=[question(), DONE])) as session:
        await session.handle_boss_input("it")
        before = len(ports.trace)
        with pytest.raises(playcall.SessionStateError, match="'other'"):
            await session.handle_boss_input("red", question_id="other")
        assert len(ports.trace) == before
        assert (await session.handle_boss_input("red", question_id="work")).success
    assert len(ports.texts("judge")) == 2


@pytest.mark.parametrize(
    ("verdict", "statuses"),
    [
        ({"type": "NO_ACTION"}, 0),
        ("no idea", 1),
        (REPLY | {"questionId": "other"}, 1),
        (REPLY | {"answer": "reworded"}, 1),
        ({"type": "BOSS_INTERRUPT", "targetId": "plan"}, 1),
    ],
)
async def test_a_classification_that_is_empty_or_unusable_changes_nothing(verdict, statuses):
    async with running(STEPS, ports := team(judge=[question(), verdict])) as session:
        await session.handle_boss_input("it")
        view, said = session.describe(), len(ports.statuses)
        assert (await session.handle_boss_input("hm")).outcome == "no-action"
        assert session.describe() == view
        assert len(ports.statuses) == said + statuses


async def test_a_fresh_directive_clears_the_question():
    async with running(
        STEPS, ports := team(judge=[question(), {"type": "START"}, DONE])
    ) as session:
        await session.handle_boss_input("old")
        assert (await session.handle_boss_input("new")).success
    assert ports.texts("coder") == ["Plan old ", "Plan new "]


async def test_an_interrupt_jumps_with_the_context_and_the_words():
    jump = {"type": "BOSS_INTERRUPT", "targetId": "check"}
    async with running(STEPS, ports := team(judge=[question(), jump, DONE])) as session:
        await session.handle_boss_input("it")
        assert (await session.handle_boss_input("just check")).success
    assert ports.texts("reviewer")[0].endswith("just check\n\nCheck it")


ASK = book("""
    gate:
      ask: "Ship {{ task }}?"
      outcomes: {ship: {verbatim: [said], next: end}, hold: {fields: {why: The reason}, next: bad}}
    end: {final: success, output: "{{ said }}"}
    bad: {final: failure, output: "{{ why }}"}
""")


async def test_an_ask_state_takes_an_outcomes_name_without_a_judge():
    async with running(ASK, team(judge=[])) as session:
        await session.handle_boss_input("it")
        [pending] = session.describe().pending_questions
        assert (pending.question, pending.asker.kind) == ("Ship it?", "captain")
        assert (await session.handle_boss_input("Ship\n")).output == "Ship\n"


async def test_an_ask_state_judges_other_replies_and_asks_again_if_they_choose_nothing():
    ports = team(judge=[{"guard": "needsBossReply"}, {"guard": "hold", "why": "late"}])
    async with running(ASK, ports) as session:
        await session.handle_boss_input("it")
        assert (await session.handle_boss_input("eh?", question_id="gate")).outcome == "quiescent"
        assert (await session.handle_boss_input("too late", question_id="gate")).output == "late"
    assert ports.statuses.count("Ship it?") == 2


@pytest.mark.parametrize(("text", "judged"), [("Ship.", 0), ("ship!", 0), ("ship?", 1)])
async def test_an_outcomes_name_may_end_as_a_sentence_but_not_as_a_question(text, judged):
    playbook = book("gate: {ask: Well, outcomes: {ship: {next: end}, drop: {next: bad}}}")
    async with running(playbook, ports := team(judge=[{"guard": "ship"}])) as session:
        await session.handle_boss_input("it")
        assert (await session.handle_boss_input(text, question_id="gate")).success
    assert len(ports.texts("judge")) == judged
