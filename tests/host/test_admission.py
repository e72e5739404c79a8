"""One cap, one provider's limit and one bound on an agent, for many calls and many runs."""

import attrs
import pytest
import trio

from playcall import ValidationError
from playcall.agents.contract import Item, Reply
from playcall.agents.spec import AgentSpec
from playcall.host import Settings, open_run, open_store, parse_config, prepare, reopen_run
from tests.host.support import ONE_STEP, Actor, Seen, costing, marked, write

DONE = marked("done")
KEY = "sk-ant-api03-" + "k" * 40
CLAUDE = AgentSpec("claude", "big", env={"ANTHROPIC_API_KEY": KEY})


def limited(seconds, words="You have reached your usage limit"):
    return Reply("error", error=words, cause="rate_limit", retry_after=seconds)


def taking(seconds, reply=DONE, began=None):
    async def work(turn):
        if began is not None:
            began.append(trio.current_time())
        await trio.sleep(seconds)
        return reply

    return work


def fanning(count, concurrency):
    work = {"each": list(range(count)), "role": "coder", "prompt": "{{ item }}", "timeout": 15}
    port = work | {"concurrency": concurrency, "next": "done"}
    states = {"port": port, "done": {"final": "success"}}
    return f"roles: [coder]\nadjudicate: marker\nstart: port\nstates: {states}"


async def run_with(agent, actor, folder, store=None, body=ONE_STEP, **keys):
    path = write(folder, job=body)
    plan = prepare(path, players={"coder": agent}, cwd=folder, check_agents=False)
    async with open_run(plan, Settings(make_agent=lambda _: actor, **keys), store=store) as run:
        return await run.start("it")


async def test_no_sibling_calls_before_the_reset(tmp_path, autojump_clock):
    body = """
        roles: [a, b]
        adjudicate: marker
        start: both
        states:
          both:
            parallel:
              one: {role: a, prompt: a}
              two: {role: b, prompt: b, timeout: 30, restart: {attempts: 2, backoff: 10}}
            next: done
          done: {final: success}
    """
    began, seen = [], Seen()
    actors = {
        "a": Actor(taking(1, limited(3600)), DONE),
        "b": Actor(Reply("error", error="no luck"), taking(0, DONE, began)),
    }
    players = {name: attrs.evolve(CLAUDE, instruction=name) for name in actors}
    plan = prepare(write(tmp_path, job=body), players=players, cwd=tmp_path, check_agents=False)
    settings = Settings(observer=seen, make_agent=lambda spec: actors[spec.instruction])
    async with open_run(plan, settings) as run:
        assert (await run.start()).status == "succeeded"
    assert began == [pytest.approx(3601, abs=1)]


@pytest.mark.parametrize(
    ("words", "other", "stopped"),
    [
        ("Usage limit", CLAUDE, True),
        ("Usage limit", attrs.evolve(CLAUDE, model="small", env={**CLAUDE.env, "A": "b"}), True),
        ("Rate limit reached for big", CLAUDE, True),
        ("Rate limit reached for big", attrs.evolve(CLAUDE, model="small"), False),
        ("Usage limit", attrs.evolve(CLAUDE, env={"ANTHROPIC_API_KEY": KEY + "2"}), False),
        ("Usage limit", attrs.evolve(CLAUDE, adapter="codex"), False),
    ],
)
async def test_a_limit_stops_the_runs_of_that_account_on_the_store(
    tmp_path, store, words, other, stopped
):
    await run_with(CLAUDE, Actor(limited(86400, words)), tmp_path, store)
    async with open_store(store.path) as second:
        report = await run_with(other, actor := Actor(), tmp_path, second)
    assert (report.cause, len(actor.turns)) == (("rate_limit", 0) if stopped else (None, 1))
    assert KEY[-20:].encode() not in await store.shared("limits/claude")


async def test_a_resume_asks_again_and_an_answer_frees_the_other_runs(tmp_path, store):
    first = await run_with(CLAUDE, Actor(limited(86400)), tmp_path, store)
    for actor, lifted in (Actor(limited(86400)), False), (Actor(), True):
        settings = Settings(make_agent=lambda _, actor=actor: actor)
        async with reopen_run(store, first.session_id, settings, check_agents=False) as run:
            await run.resume()
        report = await run_with(CLAUDE, Actor(), tmp_path, store)
        assert (len(actor.turns), report.status == "succeeded") == (1, lifted)


async def test_max_concurrent_bounds_all_runs_and_the_wait_is_outside_the_timeout(
    tmp_path, autojump_clock
):
    began, reports = [], []
    actor, agent = Actor(taking(10, DONE, began)), attrs.evolve(CLAUDE, max_concurrent=3)

    async def one():
        body = ONE_STEP.replace("next: done", "timeout: 15, next: done")
        reports.append(await run_with(agent, actor, tmp_path, body=body))

    async with trio.open_nursery() as nursery:
        for _ in range(10):
            nursery.start_soon(one)
    assert [it.status for it in reports] == ["succeeded"] * 10
    assert began == [0, 0, 0, 10, 10, 10, 20, 20, 20, 30]


def test_max_concurrent_is_at_least_one():
    with pytest.raises(ValidationError, match=r"players.coder.maxConcurrent: must be 1 or more"):
        parse_config({"players": {"coder": {"adapter": "claude", "maxConcurrent": 0}}})


async def test_a_call_that_only_uses_tools_is_stopped_when_another_passes_the_cap(
    tmp_path, autojump_clock
):
    async def busy(turn):
        while True:
            await turn.on_item(Item("1", "command", "started", "make"))
            await trio.sleep(1)

    actor = Actor(taking(5, costing(2)), busy)
    report = await run_with(CLAUDE, actor, tmp_path, body=fanning(2, 2), max_usd=1)
    assert (report.cause, trio.current_time() <= 6) == ("spend_cap", True)


async def test_hundreds_of_items_stop_at_the_cap_and_a_resume_pays_for_none_twice(tmp_path, store):
    actor = Actor(taking(0, costing(0.1)))
    report = await run_with(CLAUDE, actor, tmp_path, store, fanning(200, 40), max_usd=5)
    assert (report.cause, report.spend.usd) == ("spend_cap", 5)
    for cap, spent in (None, 5), (5.5, 5.5), (30, 20):
        settings = Settings(make_agent=lambda _: actor, max_usd=cap)
        async with reopen_run(store, report.session_id, settings, check_agents=False) as run:
            assert (await run.resume()).spend.usd == spent
    assert (run.report.status, len(actor.turns)) == ("succeeded", 200)
    assert {call.item for call in run.calls} == {f"port[{index}]" for index in range(200)}


async def test_the_first_wave_is_no_wider_than_the_cap_can_bear(tmp_path, autojump_clock):
    actor = Actor(taking(5, costing(0.2)))
    report = await run_with(CLAUDE, actor, tmp_path, body=fanning(100, 100), max_usd=1)
    assert (report.cause, report.spend.usd, len(actor.turns)) == ("spend_cap", 1, 5)


async def test_one_refusal_holds_back_all_items_and_is_said_once(tmp_path, autojump_clock):
    began, seen = [], Seen()
    actor = Actor(taking(1, limited(3600)), taking(2, DONE, began))
    report = await run_with(CLAUDE, actor, tmp_path, body=fanning(20, 4), observer=seen)
    assert (report.status, [it for it in began if it < 3600]) == ("succeeded", [0, 0, 0])
    assert sum("rate limit" in it for it in seen.statuses) == 1
