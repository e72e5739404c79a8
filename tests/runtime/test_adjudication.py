import json

import pytest

import playcall
from tests.runtime.kit import book, run, running, team

STATES = """
    review:
      %s
      prompt: Review
      outcomes:
        approved: {description: Nothing is wrong., verbatim: [said], next: end}
        changes: {description: Something is wrong., fields: {findings: What must change}, next: bad}
    end: {final: success, output: "{{ said }}"}
    bad: {final: failure, output: "{{ findings }}"}
"""
JUDGED = book(STATES % "role: coder")
MARKED = book(STATES % "role: coder", adjudicate="marker")
APPROVED = {"guard": "approved"}


async def test_the_judge_sees_the_reply_and_the_outcomes_and_the_player_sees_neither():
    await run(JUDGED, ports := team(['It is "fine"\n{x}'], judge=[APPROVED]))
    [prompt] = ports.texts("judge")
    assert prompt.endswith('\nIt is "fine"\n{x}')
    for part in ("Nothing is wrong.", "Something is wrong.", "What must change", "Use no tools"):
        assert part in prompt
    assert ports.texts("coder") == ["Review"]
    assert ports.payloads("judge.call.finished")[0]["purpose"] == "player-output-adjudication"


async def test_a_verbatim_field_ignores_what_the_judge_wrote():
    assert (await run(JUDGED, team(["mine"], judge=[APPROVED | {"said": "no"}]))).output == "mine"


async def test_undeclared_fields_of_a_verdict_never_reach_the_context():
    playbook = book(STATES.replace("{{ said }}", "{{ task }}") % "role: coder")
    assert (await run(playbook, team(judge=[APPROVED | {"task": "other"}]))).output == "it"


@pytest.mark.parametrize(
    ("verdict", "error"),
    [
        ("I think it is approved.", playcall.NoVerdict),
        ('{"guard": "changes", "findings": "cut sho', playcall.NoVerdict),
        ({"guard": "maybe"}, playcall.UnknownGuard),
        ({"guard": ["approved"]}, playcall.UnknownGuard),
        ({"guard": "changes"}, playcall.MissingField),
        ({"guard": "needsBossReply", "question": " "}, playcall.MissingField),
    ],
)
async def test_a_bad_verdict_is_asked_again_with_the_reason_and_then_raised(verdict, error):
    async with running(JUDGED, ports := team(judge=[verdict, verdict, APPROVED])) as session:
        with pytest.raises(error) as caught:
            await session.handle_boss_input("it")
        assert str(caught.value) in ports.texts("judge")[1]
        assert (await session.apply("resume:review", "key")).run.success
    assert len(ports.texts("coder")) == 1
    assert (await run(JUDGED, team(judge=[verdict, APPROVED]))).success


CAPTAIN = book("""
    say: {captain: true, prompt: Hi, outcomes: {done: {fields: {response: The answer}, next: end}}}
    end: {final: success, output: "{{ response }}"}
""")


async def test_the_captains_response_and_question_are_its_visible_text():
    ports = team(
        captain=["Why?", "Because."], judge=[{"guard": "needsBossReply"}, {"guard": "done"}]
    )
    async with running(CAPTAIN, ports) as session:
        await session.handle_boss_input("it")
        [pending] = session.describe().pending_questions
        assert (pending.question, pending.asker.kind) == ("Why?", "captain")
        assert (await session.handle_boss_input("So", question_id="say")).output == "Because."
    assert ports.payloads("judge.call.started")[0]["purpose"] == "captain-output-adjudication"


async def test_a_judge_that_rewords_the_captain_is_refused():
    with pytest.raises(playcall.RefusedField):
        await run(CAPTAIN, team(captain=["Yes."], judge=[{"guard": "done", "response": "No."}]))


@pytest.mark.parametrize("line", ["FSM-RESULT: %s", "`FSM-RESULT: %s`\r\n\n", "**FSM-RESULT:** %s"])
async def test_a_marker_decides_with_no_judge_and_is_left_out_of_verbatim_fields(line):
    ports = team(["All good.\n\n" + line % json.dumps(APPROVED)], judge=[])
    assert (await run(MARKED, ports)).output == "All good."
    [prompt] = ports.texts("coder")
    assert prompt.startswith("Review\n\n")
    assert "FSM-RESULT:" in prompt


@pytest.mark.parametrize(
    "reply",
    [
        "No marker.",
        'FSM-RESULT: {"guard": "approved"}\nOn second thoughts, no.',
        'FSM-RESULT: {"guard": "other"}',
        'FSM-RESULT: {"guard": "changes"}',
    ],
)
async def test_a_missing_or_invalid_marker_falls_back_to_the_judge(reply):
    ports = team([reply], judge=[{"guard": "changes", "findings": ["a", "b"]}])
    assert (await run(MARKED, ports)).output == ["a", "b"]


@pytest.mark.parametrize(
    ("reply", "kept"),
    [
        ('Done.\n```json\nFSM-RESULT: {"guard": "done"}\n```\n', "Done."),
        ('Done.\r\n```\r\nFSM-RESULT: {"guard": "done"}\r\n```', "Done."),
        ('A log:\n```\nfirst\nFSM-RESULT: {"guard": "done"}\n```', None),
    ],
)
async def test_a_marker_may_have_a_code_fence_of_its_own(reply, kept):
    states = """
        work: {role: coder, prompt: x, outcomes: {done: {verbatim: [said], next: end}}}
        end: {final: success, output: "{{ said }}"}
    """
    result = await run(book(states, adjudicate="marker"), ports := team([reply]))
    assert (result.output, len(ports.texts("judge"))) == ((kept, 0) if kept else (reply, 1))
