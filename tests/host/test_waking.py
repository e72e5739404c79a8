"""Answers and timers of items and branches, while the others still work."""

import time

import pytest
import trio

from playcall.host import (
    Refused,
    abort_session,
    answer_question,
    explain,
    find_session,
    open_run,
    reopen_run,
)
from playcall.pages import write_session_page
from playcall.supervision.abort import Abort
from playcall.testing import replay
from tests.host.support import Actor, Team, asks, assert_whole, marked, write
from tests.host.test_remote import until

HEAD = "roles: [coder, slow]\nadjudicate: marker\nstart: all\nstates:\n  done: {final: success}\n"
CHILD = """
    roles: [coder]
    input: task
    adjudicate: marker
    start: work
    states:
      work: {role: coder, prompt: "{{ task }}", next: done}
      done: {final: success}
"""
GATED = """
    roles: [coder]
    input: task
    adjudicate: marker
    start: work
    states:
      work:
        role: coder
        prompt: "{{ task }}"
        outcomes: {done: {description: Done., next: done}, hold: {description: Hold., next: gate}}
      gate: %s
      after: {role: coder, prompt: after, next: done}
      done: {final: success}
"""
ITEMS = "each: [quick, slow], role: coder, prompt: '{{ item }}'"
CALLS = "each: [quick, slow], call: child"
SLOW = "b: {role: slow, prompt: slow}"
KINDS = {
    "all[0]": ITEMS,
    "all[0]/work": CALLS,
    "a": f"parallel: {{a: {{role: coder, prompt: quick}}, {SLOW}}}",
    "a/work": f"parallel: {{a: {{call: child, text: quick}}, {SLOW}}}",
}


def plan_of(team, folder, keys, child=CHILD):
    head = HEAD if "slow" in team.actors else HEAD.replace(", slow", "")
    job = f"{head}  all: {{{keys}, next: done}}\n"
    return team.plan(write(folder, job=job, child=child), folder)


async def run(store, team, plan, **settings):
    with trio.fail_after(60):
        async with open_run(plan, team.settings(**settings), store=store, session_id="s") as opened:
            return await opened.start()


async def resume(store, team, **keys):
    async with reopen_run(store, "s", team.settings(), check_agents=False) as opened:
        return await opened.resume(**keys)


async def check_trace_of(store, folder):
    assert_whole(trace := await store.trace("s", nested=True))
    assert replay(folder / "job.yaml", trace)


@pytest.mark.parametrize("asker", KINDS)
async def test_an_answer_is_taken_while_the_others_work(asker, store, tmp_path):
    answers, heard = ["Blue.", "Red."], trio.Event()

    async def work(turn):
        if turn.prompt.startswith("slow"):
            for answer in answers:  # The same question comes twice, and has an answer each time.
                [question] = (await until(store, lambda it: it.questions)).questions
                assert (question.question_id, question.question) == (asker, "Which?")
                assert (await explain(store, "s")).report.pending_questions == (question,)
                assert (await find_session(store, "s")).questions == 1
                await answer_question(store, "s", answer)
            await heard.wait()
        elif "Red." in turn.prompt:
            heard.set()
        else:
            return asks("Which?")
        return marked("done")

    team = Team(coder=Actor(work), **({"slow": Actor(work)} if SLOW in KINDS[asker] else {}))
    assert (await run(store, team, plan_of(team, tmp_path, KINDS[asker]))).status == "succeeded"
    quick = [it for it in team["coder"].prompts if not it.startswith("slow")]
    assert [[it for it in answers if it in prompt] for prompt in quick] == [[], ["Blue."], ["Red."]]
    await check_trace_of(store, tmp_path)
    await write_session_page(page := tmp_path / "page.html", store, await explain(store, "s"))
    assert "Blue." in page.read_text()
    assert "· aborted" not in page.read_text()


@pytest.mark.parametrize("asker", ["all[0]", "all[0]/work"])
async def test_an_answered_item_waits_for_a_place_and_outlasts_an_abort(asker, store, tmp_path):
    async def slow(turn):
        await until(store, lambda it: it.questions)
        await answer_question(store, "s", "Blue.", question_id=asker)
        with pytest.raises(Refused):
            await answer_question(store, "s", "Red.", question_id=asker)
        assert len(team["coder"].turns) == 2
        await abort_session(store, "s")
        await trio.sleep_forever()

    team = Team(coder=Actor(asks("Which?"), slow, marked("done")))
    plan = plan_of(team, tmp_path, f"{KINDS[asker]}, concurrency: 1")
    assert (await run(store, team, plan)).status == "aborted"
    assert (await resume(store, team)).status == "succeeded"
    assert sum("Blue." in it for it in team["coder"].prompts) == 1
    await check_trace_of(store, tmp_path)


@pytest.mark.parametrize(
    "gate",
    ["{wait: 0.5, next: after}", "{ask: Well?, timeout: 0.5, on_timeout: after, next: done}"],
)
async def test_a_parked_timer_fires_once_while_the_others_work(gate, store, tmp_path):
    fired = trio.Event()

    async def work(turn):
        if turn.prompt.startswith("slow"):
            await fired.wait()
        elif turn.prompt.startswith("after"):
            fired.set()
        return marked("hold" if turn.prompt.startswith("quick") else "done")

    team, began = Team(coder=Actor(work)), time.time()
    plan = plan_of(team, tmp_path, CALLS, GATED % gate)
    assert (await run(store, team, plan, park_after=0)).status == "succeeded"
    assert time.time() - began >= 0.5
    assert len(team["coder"].turns) == 3
    await check_trace_of(store, tmp_path)


async def test_an_abort_just_before_a_stored_answer_is_taken_does_not_lose_it(store, tmp_path):
    team, abort = Team(coder=Actor(asks("Which?"), marked("done"))), Abort()
    await run(store, team, plan_of(team, tmp_path, "role: coder, prompt: Go."))
    await answer_question(store, "s", "Blue.")

    async def abort_at_the_answer(topic, payload):
        if payload.get("type") == "boss.input.received":
            abort.abort("the test said so")

    team.seen.telemetry = abort_at_the_answer
    assert (await resume(store, team, abort=abort)).status == "waiting"
    assert (await resume(store, team)).status == "succeeded"
    assert "Blue." in team["coder"].prompts[-1]
