"""The default limit on the visits of a loop that has no `max_visits`."""

import pytest

from playcall import Abort
from playcall.host import open_run, reopen_run
from tests.host.support import ONE_STEP, Actor, Team, aborts, asks, marked, write

AGAIN, OVER, DONE = marked("again"), marked("over"), marked("done")


def looping(first, deciding=""):
    return f"""
    roles: [coder, other, lead]
    input: task
    adjudicate: marker
    start: first
    states:
      first: {{{first}, next: decide}}
      decide:
        role: lead
        prompt: decide
        outcomes: {{again: {{next: first}}, over: {{next: done}}}}
        {deciding}
      done: {{final: success}}
    """.replace("other, ", "other, " * ("other" in first))


CODING = "role: coder, prompt: work"
BOTH = "parallel: {a: {role: coder, prompt: a}, b: {role: other, prompt: b}}"


@pytest.mark.parametrize("first", [CODING, BOTH, "call: child"])
async def test_a_loop_stops_after_100_visits_and_each_resume_allows_100_more(tmp_path, first):
    team = Team(coder=Actor(), lead=Actor(*[AGAIN] * 200, OVER))
    if first == BOTH:
        team.actors["other"] = Actor()
    job = looping(first).replace("[coder, lead]", "[lead]") if "call" in first else looping(first)
    plan = team.plan(write(tmp_path, job=job, child=ONE_STEP), tmp_path)
    async with open_run(plan, team.settings()) as run:
        report = await run.start("it")
        assert (report.status, report.error.name) == ("failed", "VisitLimitReached")
        assert (len(team["coder"].turns), len(team["lead"].turns)) == (100, 100)
        assert (await run.resume()).error.name == "VisitLimitReached"
        assert len(team["lead"].turns) == 200
        assert (await run.resume()).status == "succeeded"


async def test_neither_on_error_nor_a_new_process_gets_round_the_limit(tmp_path, store):
    abort = Abort()
    team = Team(coder=Actor(DONE, DONE, aborts(abort), asks("Sure?"), DONE), lead=Actor(AGAIN))
    plan = team.plan(write(tmp_path, job=looping(f"{CODING}, on_error: decide")), tmp_path)
    settings = team.settings(max_visits=5)
    async with open_run(plan, settings, store=store) as run:
        assert (await run.start("it", abort=abort)).status == "aborted"
    async with reopen_run(store, run.session_id, settings, check_agents=False) as run:
        assert (await run.resume()).status == "waiting"
    async with reopen_run(store, run.session_id, settings, check_agents=False) as run:
        assert (await run.reply("Yes")).error.name == "VisitLimitReached"
    assert len(team["lead"].turns) == 5


async def test_one_max_visits_speaks_for_its_whole_loop(tmp_path):
    team = Team(coder=Actor(), lead=Actor(*[AGAIN] * 120, OVER))
    plan = team.plan(write(tmp_path, job=looping(CODING, "max_visits: 150")), tmp_path)
    async with open_run(plan, team.settings()) as run:
        assert (await run.start("it")).status == "succeeded"


async def test_a_limit_that_leads_back_into_its_loop_ends_nothing(tmp_path):
    team = Team(coder=Actor(), lead=Actor(AGAIN))
    job = looping(CODING, "max_visits: 2\n        on_limit: first")
    async with open_run(team.plan(write(tmp_path, job=job), tmp_path), team.settings()) as run:
        assert (await run.start("it")).error.name == "VisitLimitReached"
    assert (len(team["coder"].turns), len(team["lead"].turns)) == (100, 2)
