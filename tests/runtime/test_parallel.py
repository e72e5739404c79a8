import pytest
import trio

import playcall
from playcall import PlayerResult
from tests.runtime.kit import DONE, PAIR, book, endings, forever, judge_by_reply, run, running, team


def after(seconds, entry):
    async def answer(call):
        await trio.sleep(seconds)
        return entry

    return answer


@pytest.mark.parametrize("delays", [(1, 2), (2, 1)])
async def test_branches_overlap_and_their_order_changes_nothing(delays, autojump_clock):
    result = await run(PAIR, team([after(delays[0], "A")], [after(delays[1], "B")]))
    assert (result.output, trio.current_time()) == (["A", "B"], 2)


async def test_a_finished_branch_is_hidden_from_its_siblings_until_the_join():
    playbook = book("""
        both:
          parallel:
            left: {run: x, capture: log}
            right: {role: coder, prompt: "log={{ log }}"}
          next: after
        after: {role: coder, prompt: "log={{ log }}", next: end}
    """)
    scripts = {"left": [playcall.ScriptResult(0, "ran")]}
    async with running(
        playbook, ports := team(["Eh?", "x"], judge=[judge_by_reply], scripts=scripts)
    ) as session:
        await session.handle_boss_input("it")
        await session.handle_boss_input("So", question_id="right")
    assert [text.rpartition("\n")[2] for text in ports.texts("coder")] == [
        "log=",
        "log=",
        "log=ran",
    ]
    assert len(ports.texts("left")) == 1


@pytest.mark.parametrize("order", [("left", "right"), ("right", "left")])
async def test_each_branch_parks_on_its_own_question(order):
    ports = team(["Left?", "A"], ["Right?", "B"], [judge_by_reply])
    async with running(PAIR, ports) as session:
        state = (await session.handle_boss_input("it")).state
        assert (state.active_state_ids, state.state_id) == (("both", "left", "right"), None)
        assert (state.tags, state.quiescent) == (("playbook.parked",), True)
        await session.handle_boss_input("yes", question_id=order[0])
        assert [it.question_id for it in session.describe().pending_questions] == [order[1]]
        assert (await session.handle_boss_input("yes", question_id=order[1])).output == ["A", "B"]
    assert (ports.statuses.count("Left?"), ports.statuses.count("Right?")) == (1, 1)


async def test_with_several_questions_the_judge_must_say_which_is_answered():
    judge = [judge_by_reply] * 2 + [
        {"type": "BOSS_REPLY"},
        {"type": "BOSS_REPLY", "questionId": "right"},
        DONE,
    ]
    async with running(PAIR, team(["Left?"], ["Right?", "B"], judge)) as session:
        await session.handle_boss_input("it")
        assert (await session.handle_boss_input("yes")).outcome == "no-action"
        await session.handle_boss_input("yes")
        assert [it.question_id for it in session.describe().pending_questions] == ["left"]


async def test_a_failed_branch_cancels_its_siblings_before_on_error_runs():
    playbook = book("""
        both:
          parallel: {left: {role: coder, prompt: L}, right: {role: reviewer, prompt: R}}
          on_error: mend
          next: end
        mend: {role: reviewer, prompt: "Mend {{ lastError.message }}", next: bad}
    """)
    ports = team([after(0.01, PlayerResult("error", error="broke"))], [forever, "mended"])
    assert (await run(playbook, ports)).state.state_id == "bad"
    assert endings(ports, "player") == ["error", "aborted", "ok"]
    assert ports.texts("reviewer") == ["R", "Mend broke"]


async def test_resuming_a_failed_group_leaves_finished_branches_alone(autojump_clock):
    async with running(
        PAIR, ports := team([after(1, PlayerResult("error")), "A"], ["B"])
    ) as session:
        assert (await session.handle_boss_input("it")).outcome == "failed"
        assert (await session.apply("resume:both", "key")).run.output == ["A", "B"]
    assert len(ports.texts("reviewer")) == 1


async def test_a_second_call_to_one_player_is_refused_before_the_port():
    ports = team([forever], [forever])
    bindings = dict.fromkeys(PAIR.roles, playcall.RoleBinding("dev", "model"))
    with pytest.raises(playcall.PortError, match="dev"):
        await run(PAIR, ports, role_bindings=bindings)
    assert len(ports.calls) <= 1


async def test_judge_calls_go_one_at_a_time(autojump_clock):
    await run(PAIR, team(judge=[after(5, DONE)]))
    assert trio.current_time() == 10


async def test_of_two_control_errors_the_first_is_raised_bare(autojump_clock):
    async def fails_when_cancelled(call):
        try:
            await trio.sleep_forever()
        finally:
            raise KeyError("second")

    with pytest.raises(OSError, match="first"):
        await run(PAIR, team([after(1, OSError("first"))], [fails_when_cancelled]))


async def test_a_question_is_not_pending_while_its_group_is_failed(autojump_clock):
    ports = team(["Which?"], [after(1, PlayerResult("error")), "fine"], judge=[judge_by_reply])
    async with running(PAIR, ports) as session:
        assert (await session.handle_boss_input("it")).outcome == "failed"
        assert session.describe().pending_questions == ()
        await session.apply("resume:both", "key")
        assert [it.question for it in session.describe().pending_questions] == ["Which?"]


@pytest.mark.parametrize("seconds", [(1, 2), (2, 1)])
async def test_the_last_branch_in_the_file_gives_the_exit_status(seconds, autojump_clock):
    playbook = book("""
        both:
          parallel:
            left: {run: x, outcomes: {passed: {}, broken: {}}}
            right: {run: x, outcomes: {passed: {}, broken: {}}}
          next: end
        end: {final: success, output: "{{ exitStatus }}"}
    """)
    scripts = {"left": [after(seconds[0], 3)], "right": [after(seconds[1], 4)]}
    assert (await run(playbook, team(scripts=scripts))).output == 4
