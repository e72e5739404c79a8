import math

import pytest
import trio

from playcall import Abort
from playcall.agents.contract import Item, Reply, Usage
from playcall.host import Refused, Settings, explain, open_run, parse_config, prepare, reopen_run
from tests.host.support import ONE_STEP, Actor, Team, calling, costing, marked, write

DONE = marked("done")
GUARDED = """
    roles: [coder]
    adjudicate: marker
    start: one
    states:
      one: {role: coder, prompt: one, next: two}
      two:
        {role: coder, prompt: two, timeout: 30, restart: {attempts: 3}, on_error: lost, next: done}
      done: {final: success}
      lost: {final: failure}
"""


def limited(seconds):
    return Reply("error", None, "cut", error="429", cause="rate_limit", retry_after=seconds)


async def test_the_cap_keeps_the_reply_that_crossed_it_and_stays_with_the_session(tmp_path, store):
    team = Team(coder=Actor(costing(0.6)))
    plan = team.plan(write(tmp_path, outer=calling("inner"), inner=GUARDED), tmp_path)
    shared = Abort()
    async with open_run(plan, team.settings(max_usd=1), store=store) as run:
        report = await run.start("it", abort=shared)
    assert (report.status, report.error.name) == ("failed", "SpendCapReached")
    assert (report.stack[-1].state_id, report.repeats, shared.aborted) == ("two", (), False)

    for cap, status in [(None, "failed"), (math.inf, "succeeded")]:
        settings = team.settings(max_usd=cap)
        async with reopen_run(store, run.session_id, settings, check_agents=False) as run:
            assert (await run.resume()).status == status
    assert [it.split()[0] for it in team["coder"].prompts] == ["before", "one", "two", "after"]
    told = await explain(store, run.session_id)
    assert [(call.playbook_id, call.state_id) for call in told.calls][1] == ("inner", "one")
    assert (told.listing.spend.charged_usd, told.report.spend.input) == (pytest.approx(2.4), 400)


async def test_the_cap_lets_other_branches_finish_what_they_began(tmp_path):
    fan = """
        roles: [quick, slow]
        start: both
        states:
          both:
            parallel:
              a: {role: quick, prompt: a}
              b: {role: slow, prompt: b, adjudicate: marker}
              c: {run: "until [ -e go ]; do sleep 0.02; done; echo ran >> log"}
            next: done
          done: {final: success}
    """

    async def slow(turn):
        while not team["quick"].turns or len(team.seen.calls) < 1:  # noqa: ASYNC110
            await trio.sleep(0.01)
        (tmp_path / "go").touch()
        return DONE

    async def quick(turn):
        while not team["slow"].turns:  # noqa: ASYNC110
            await trio.sleep(0.01)
        return costing(2, "Done.")

    team = Team(quick=Actor(quick), slow=Actor(slow), captain=Actor({"guard": "done"}))
    plan = team.plan(write(tmp_path, fan=fan), tmp_path)
    async with open_run(plan, team.settings(max_usd=1)) as run:
        assert (await run.start()).error.name == "SpendCapReached"
    assert sorted(team.seen.calls) == [
        ("player", "quick", "a", "ok"),
        ("player", "slow", "b", "ok"),
    ]
    assert team.seen.statuses.count("→ done") == 2
    assert (tmp_path / "log").read_text() == "ran\n"


async def test_a_cost_that_turns_out_unknown_stops_a_capped_run(tmp_path):
    team = Team(coder=Actor(Reply("ok", DONE, None, Usage(5, 5, model="home-made"))))
    plan = team.plan(write(tmp_path, job=GUARDED), tmp_path)
    async with open_run(plan, team.settings(max_usd=100)) as run:
        report = await run.start()
    assert "cannot be enforced" in report.error.message
    assert (report.spend.unpriced_calls, report.spend.usd, len(team["coder"].turns)) == (1, 0, 1)


async def test_an_agent_that_reports_no_cost_is_refused_under_a_cap_unless_it_is_free(tmp_path):
    path = write(tmp_path, job=ONE_STEP)
    data = {"players": {"coder": {"adapter": "command", "command": ["echo", DONE], "model": "me"}}}
    async with open_run(prepare(path, parse_config(data)), Settings(max_usd=1)) as run:
        with pytest.raises(Refused, match="cannot be enforced for coder"):
            await run.start("it")
    free = {"inputUsdPerToken": 0, "outputUsdPerToken": 0, "asOf": "today", "source": "local"}
    config = parse_config(data | {"rates": {"me": free}})
    async with open_run(prepare(path, config), Settings(max_usd=1)) as run:
        assert (await run.start("it")).status == "succeeded"


async def test_charged_and_estimated_costs_are_kept_apart(tmp_path):
    rate = {"inputUsdPerToken": 0.01, "outputUsdPerToken": 0.1, "asOf": "today", "source": "me"}
    team = Team(coder=Actor(costing(0.5), Reply("ok", DONE, None, Usage(100, 10, model="m"))))
    plan = team.plan(write(tmp_path, job=GUARDED), tmp_path, parse_config({"rates": {"m": rate}}))
    async with open_run(plan, team.settings()) as run:
        spend = (await run.start()).spend
    assert (spend.charged_usd, spend.estimated_usd, spend.unpriced_calls) == (0.5, 2.0, 0)


async def test_a_stated_reset_is_waited_for_outside_the_timeout(tmp_path, autojump_clock):
    team = Team(coder=Actor(DONE, limited(3600), DONE))
    async with open_run(team.plan(write(tmp_path, job=GUARDED), tmp_path), team.settings()) as run:
        assert (await run.start()).status == "succeeded"
    assert (trio.current_time(), team["coder"].tokens[-1]) == (3600, "cut")
    assert "coder hit a rate limit; waiting 60 min for it to reset." in team.seen.statuses


@pytest.mark.parametrize(("seconds", "calls"), [(None, 4), (86400, 1), (0, 21), (10000, 3)])
async def test_another_rate_limit_stops_resumably(tmp_path, autojump_clock, seconds, calls):
    team = Team(coder=Actor(DONE, *[limited(seconds)] * calls, DONE))
    async with open_run(team.plan(write(tmp_path, job=GUARDED), tmp_path), team.settings()) as run:
        report = await run.start()
        assert (report.status, report.error.name) == ("failed", "RateLimited")
        assert len(team["coder"].turns) == 1 + calls
        assert (await run.resume()).status == "succeeded"


async def test_the_wait_for_a_reset_can_be_aborted(tmp_path, autojump_clock):
    team, abort = Team(coder=Actor(limited(3600))), Abort()

    async def interrupt():
        await trio.sleep(7)
        abort.abort()

    plan = team.plan(write(tmp_path, job=GUARDED), tmp_path)
    async with open_run(plan, team.settings()) as run, trio.open_nursery() as nursery:
        nursery.start_soon(interrupt)
        assert (await run.start(abort=abort)).status == "aborted"
    assert trio.current_time() == 7


LOOP = """
    roles: [coder]
    adjudicate: marker
    start: work
    states:
      work: {role: coder, prompt: work, outcomes: {again: {next: work}, over: {next: done}}}
      done: {final: success}
"""
TOOL = Item("1", "command", "started", "make")
WORDS = Item("2", "message", "completed", "Message", text="Hm.")


def spending(*script, reply=DONE):
    """An agent that reports each item, and each number as its running total of dollars."""

    async def work(turn):
        turn.on_resume_token("halfway")
        usd = 0
        for entry in script:
            if isinstance(entry, Item):
                await turn.on_item(entry)
            else:
                await turn.on_usage(Usage(1, 1, cost_usd=(usd := entry)))
            await trio.sleep(0.01)
        return costing(usd, reply) if reply else await trio.sleep_forever()

    return work


async def test_ten_dimes_spend_a_dollar(tmp_path):
    team = Team(coder=Actor(costing(0.1, marked("again"))))
    plan = team.plan(write(tmp_path, job=LOOP), tmp_path)
    async with open_run(plan, team.settings(max_usd=1)) as run:
        report = await run.start()
    assert (report.error.name, report.spend.usd, report.spend.calls) == ("SpendCapReached", 1, 10)


@pytest.mark.parametrize(
    ("work", "spent"),
    [
        (spending(0.6, 1.2, 1.8, 2.4), 1.2),
        (spending(TOOL, 1.2, 1.8), 1.2),
        (spending(1.2, TOOL, 1.8), 1.2),
        (spending(0.6, WORDS, 1.2, WORDS, 1.8), 1.2),
        (spending(1.2, 1.8, 2.4), 1.8),
    ],
)
async def test_a_call_that_passes_the_cap_is_stopped_and_resumed_in_its_conversation(
    tmp_path, store, work, spent
):
    team = Team(coder=Actor(costing(0), work, DONE))
    plan = team.plan(write(tmp_path, job=GUARDED), tmp_path)
    async with open_run(plan, team.settings(max_usd=1), store=store) as run:
        report = await run.start()
    assert (report.error.name, report.spend.usd) == ("SpendCapReached", spent)
    assert (report.stack[-1].state_id, len(team["coder"].turns)) == ("two", 2)
    settings = team.settings(max_usd=9)
    async with reopen_run(store, run.session_id, settings, check_agents=False) as run:
        assert (await run.resume()).status == "succeeded"
    assert team["coder"].tokens[-1] == "halfway"


@pytest.mark.parametrize("script", [(1.2,), (0.6, WORDS, 1.2)])
async def test_a_call_past_the_cap_has_only_a_moment_to_answer(tmp_path, autojump_clock, script):
    team = Team(coder=Actor(spending(*script, reply=None)))
    plan = team.plan(write(tmp_path, job=ONE_STEP), tmp_path)
    async with open_run(plan, team.settings(max_usd=1)) as run:
        assert (await run.start("it")).error.name == "SpendCapReached"
    assert trio.current_time() < 6


@pytest.mark.parametrize("script", [(1.2, WORDS, 1.3, 1.3), (TOOL, 0.6, WORDS, 1.3)])
async def test_an_answer_that_passes_the_cap_is_kept_and_the_run_says_so(tmp_path, script):
    team = Team(coder=Actor(spending(*script)))
    plan = team.plan(write(tmp_path, job=ONE_STEP), tmp_path)
    async with open_run(plan, team.settings(max_usd=1)) as run:
        report = await run.start("it")
    assert (report.status, report.spend.usd, report.max_usd) == ("succeeded", 1.3, 1)
    assert team.seen.statuses[-1].startswith("The session has passed its cap of $1")


async def test_calls_in_flight_count_against_the_cap_together(tmp_path, autojump_clock):
    roles = [f"p{number}" for number in range(200)]
    branches = {f"b{role}": {"role": role, "prompt": "go"} for role in roles}
    states = {"all": {"parallel": branches, "next": "done"}, "done": {"final": "success"}}
    body = f"roles: {roles}\nadjudicate: marker\nstart: all\nstates: {states}"
    cents = [number / 100 for number in range(1, 50)]
    team = Team(**{role: Actor(spending(*cents)) for role in roles})
    plan = team.plan(write(tmp_path, job=body), tmp_path)
    async with open_run(plan, team.settings(max_usd=5)) as run:
        report = await run.start()
    assert report.error.name == "SpendCapReached"
    assert 5 < report.spend.usd <= 5 + 200 * 0.01


async def test_a_captain_state_keeps_its_conversation_at_the_cap_for_that_visit(tmp_path, store):
    job = """
        adjudicate: marker
        start: one
        states:
          one: {captain: true, prompt: one, next: two}
          two: {captain: true, prompt: two, next: done}
          done: {final: success}
    """
    team = Team(
        captain=Actor(spending(TOOL, 2, 3), DONE, {"guard": "done"}, DONE, {"guard": "done"})
    )
    plan = team.plan(write(tmp_path, job=job), tmp_path)
    async with open_run(plan, team.settings(max_usd=1), store=store) as run:
        assert (await run.start()).error.name == "SpendCapReached"
    settings = team.settings(max_usd=9)
    async with reopen_run(store, run.session_id, settings, check_agents=False) as run:
        assert (await run.resume()).status == "succeeded"
    assert [turn.resume for turn in team["captain"].turns if turn.tools] == [None, "halfway", None]
