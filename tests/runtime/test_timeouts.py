"""Timeouts and their pauses, and how restarts are counted."""

import pytest
import trio

import playcall
from playcall import PlayerResult
from tests.runtime.kit import DONE, book, deaf_for, forever, question, run, running, team

BROKEN = PlayerResult("error", error="no luck")
TIMED = book("work: {role: coder, prompt: x, timeout: 10, next: end}")


@pytest.mark.parametrize(
    ("kind", "stuck"),
    [
        ("role: coder, prompt: x", {"judge": [forever]}),
        ("captain: true, prompt: x", {"captain": [forever]}),
        ("call: child", {"playbooks": {"child": [forever]}}),
        ("run: x", {"scripts": {"work": [forever]}}),
    ],
)
async def test_a_timeout_bounds_each_kind_of_call(kind, stuck, autojump_clock):
    with trio.fail_after(60):
        result = await run(book(f"work: {{{kind}, timeout: 10, next: end}}"), team(**stuck))
    assert (result.outcome, result.error.name, trio.current_time()) == ("failed", "StepTimeout", 10)


async def test_a_result_that_comes_after_the_timeout_is_ignored(autojump_clock):
    result = await run(TIMED, ports := team([deaf_for(20)]))
    assert (result.error.name, ports.texts("judge")) == ("StepTimeout", [])


async def test_pauses_that_overlap_stop_the_clock_until_the_last_one_ends(autojump_clock):
    async def wait(seconds):
        with playcall.timeout_paused():
            await trio.sleep(seconds)

    async def play(call):
        await trio.sleep(4)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(wait, 50)
            nursery.start_soon(wait, 100)
        await trio.sleep_forever()

    assert (await run(TIMED, team([play]))).error.name == "StepTimeout"
    assert trio.current_time() == 110


async def test_a_pause_in_a_child_stops_its_callers_clock_too(autojump_clock):
    async def play(call):
        with playcall.timeout_paused():
            await trio.sleep(100)
        return "coded"

    async def child(call):
        assert (await run(TIMED, team([play]))).success
        return playcall.Suspended("kid")

    parent = book("sub: {call: child, timeout: 10, next: end}")
    assert (await run(parent, team(playbooks={"child": [child]}))).outcome == "suspended"


AGAIN = book("work: {role: coder, prompt: x, restart: {attempts: 2, backoff: 8}, next: end}")


async def test_a_resume_has_all_its_attempts_again(autojump_clock):
    async with running(AGAIN, team([BROKEN, BROKEN, BROKEN, "fine"])) as session:
        await session.handle_boss_input("it")
        assert (await session.apply("resume:work", "key")).disposition == "executed"


async def test_an_answered_step_has_all_its_attempts_again(autojump_clock):
    ports = team([BROKEN, "Which?", BROKEN, "fine"], judge=[question(), DONE])
    async with running(AGAIN, ports) as session:
        await session.handle_boss_input("it")
        assert (await session.handle_boss_input("That", question_id="work")).success


async def test_sessions_that_fail_together_do_not_come_back_together(autojump_clock):
    times = set()

    async def one():
        await run(AGAIN, team([BROKEN, "fine"]))
        times.add(trio.current_time())

    async with trio.open_nursery() as nursery:
        for _ in range(5):
            nursery.start_soon(one)
    assert len(times) == 5
    assert 6 <= min(times) <= max(times) <= 10
