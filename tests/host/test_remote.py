"""Steering, answering, aborting and following a run through a second connection to its store."""

import contextlib

import pytest
import trio

from playcall.agents.contract import ApprovalRequest, Command, Decision, Item, Reply, Usage
from playcall.host import (
    Refused,
    abort_session,
    answer_approval,
    answer_question,
    calls_in_flight,
    find_session,
    list_guidance,
    open_run,
    open_store,
    pending_approvals,
    reopen_run,
    steer,
    subscribe,
)
from playcall.supervision.abort import Abort
from tests.host.support import ONE_STEP, Actor, Team, aborts, asks, assert_whole, marked, write

TWO_STEPS = """
    roles: [coder]
    adjudicate: marker
    start: first
    states:
      first: {role: coder, prompt: First., next: second}
      second: {role: coder, prompt: Second., next: done}
      done: {final: success}
"""
ASKS_AGAIN = """
    start: confirm
    states:
      confirm:
        ask: Ship it?
        outcomes:
          again: {description: Not yet., next: confirm}
          ship: {description: Go., next: done}
      done: {final: success}
"""
ALLOW = Decision("accept", "from afar")


on_both_stores = pytest.mark.parametrize("address", ["sqlite", "postgres"], indirect=True)


@pytest.fixture
def address(request, tmp_path):
    if getattr(request, "param", "sqlite") == "postgres":
        return request.getfixturevalue("postgres_url")
    return tmp_path / "sessions.db"


@pytest.fixture
async def store(address):
    async with open_store(address) as opened:
        yield opened


@pytest.fixture
async def afar(store):
    async with open_store(store.address) as other:
        yield other


@pytest.fixture
def begin(store, tmp_path):
    """Starts the session "s", and returns its report."""

    async def begin(team, playbook=TWO_STEPS, abort=None, **settings):
        plan = team.plan(write(tmp_path, job=playbook), tmp_path)
        async with open_run(plan, team.settings(**settings), store=store, session_id="s") as run:
            return await run.start(abort=abort)

    return begin


async def resume(store, team, **keys):
    async with reopen_run(store, "s", team.settings(), check_agents=False, **keys) as run:
        return await run.resume()


async def until(store, condition):
    with trio.fail_after(60):
        async with contextlib.aclosing(subscribe(store, "s")) as updates:
            async for update in updates:
                if condition(update):
                    break
    return update


async def deliveries(store):
    assert_whole(trace := await store.trace("s", nested=True))
    found = [it["payload"] for it in trace if it["type"] == "guidance.delivered"]
    return [(it["stateId"], it["text"], it["midTurn"]) for it in found]


async def test_guidance_for_a_parked_run_opens_only_the_next_prompt(begin, store, afar):
    team = Team(coder=Actor(asks("Which?"), marked("done")))
    await begin(team)
    for text in ("Use tabs.", " {{ no }} emoji\n"):
        assert not (await steer(afar, "s", text)).delivered
    await answer_question(afar, "s", "That one.")
    assert (await resume(store, team)).status == "succeeded"

    _, continued, second = team["coder"].prompts
    opening = "Guidance from the Boss: Use tabs.\n\nGuidance from the Boss: {{ no }} emoji\n\n"
    assert continued.startswith(opening)
    assert "That one." in continued
    assert second.startswith("Second.")
    assert [(it.delivered, it.call) for it in await list_guidance(afar, "s")] == [(True, 2)] * 2
    assert await deliveries(afar) == [
        ("first", it, False) for it in ("Use tabs.", "{{ no }} emoji")
    ]


@pytest.mark.parametrize("hears", [True, False])
async def test_guidance_that_is_not_heard_in_mid_turn_opens_the_next_prompt(hears, begin, afar):
    async def work(turn):
        await steer(afar, "s", "Use tabs.")
        message = await turn.next_message()
        assert "Use tabs." in message.text
        if hears:
            await message.on_heard()
            assert (await list_guidance(afar, "s"))[0].mid_turn
        return marked("done")

    await begin(team := Team(coder=Actor(work, marked("done"))))
    assert ("Use tabs." in team["coder"].prompts[1]) != hears
    assert await deliveries(afar) == [("first" if hears else "second", "Use tabs.", hears)]


@pytest.mark.parametrize("fresh", [False, True])
async def test_a_step_that_runs_again_is_told_again_only_in_a_new_conversation(
    fresh, begin, store, afar
):
    async def work(turn):
        turn.on_resume_token(turn.resume)
        await steer(afar, "s", "Use tabs.")
        await (await turn.next_message()).on_heard()
        await aborts(abort)(turn)

    team = Team(coder=Actor(marked("done"), work, marked("done")))
    abort = Abort()
    assert (await begin(team, abort=abort)).status == "aborted"
    assert (await resume(store, team, fresh=fresh)).status == "succeeded"
    assert team["coder"].prompts[-1].count("Use tabs.") == fresh


async def test_guidance_outlasts_an_agent_that_could_not_start(begin, store, afar):
    async def work(turn):
        await steer(afar, "s", "Use tabs.")
        await turn.next_message()
        return marked("done")

    team = Team(coder=Actor(work, Reply("error", error="No such program."), marked("done")))
    assert (await begin(team)).status == "failed"
    assert not (await list_guidance(afar, "s"))[0].delivered
    await resume(store, team)
    assert team["coder"].prompts[-1].count("Use tabs.") == 1


@pytest.mark.parametrize("work", ["role: coder, prompt: 'Do {{ item }}'", "call: child"])
async def test_aimed_guidance_waits_for_its_item(work, begin, afar, tmp_path):
    async def first(turn):
        await steer(afar, "s", "Use tabs.", item="port[11]")
        await steer(afar, "s", "No emoji.", item="port[1]")
        return marked("done")

    write(tmp_path, child=ONE_STEP)
    fan_out = f"""
    roles: [coder]
    adjudicate: marker
    start: first
    states:
      first: {{role: coder, prompt: First., next: port}}
      port: {{each: {list("abcdefghijkl")}, {work}, next: done}}
      done: {{final: success}}
    """
    await begin(team := Team(coder=Actor(first, marked("done"))), fan_out)
    guided = [it.split("\n")[:3:2] for it in team["coder"].prompts if it.startswith("Guidance")]
    assert guided == [
        ["Guidance from the Boss: No emoji.", "Do b"],
        ["Guidance from the Boss: Use tabs.", "Do l"],
    ]
    assert len(await deliveries(afar)) == 2


async def test_a_wait_for_a_rate_limit_is_seen_and_can_be_aborted(begin, afar, nursery):
    async def boss():
        assert list((await until(afar, lambda it: it.rate_limits)).rate_limits) == ["coder"]
        await abort_session(afar, "s")

    async def limited(turn):
        nursery.start_soon(boss)
        return Reply("error", error="Slow down.", cause="rate_limit", retry_after=600)

    assert (await begin(Team(coder=Actor(limited)))).status == "aborted"


async def test_guidance_that_nobody_could_hear_is_refused(begin, store, afar):
    await begin(team := Team(coder=Actor(asks("Which?"), marked("done"))))
    for text, item, why in [
        (" \n", None, "blank"),
        ("x" * 100_001, None, "over 100,000"),
        ("Go.", "frist", "such as: first, second"),
        ("Go.", "first[2]", "is no item"),
    ]:
        with pytest.raises(Refused, match=why):
            await steer(afar, "s", text, item=item)
    await answer_question(afar, "s", "Any.")
    await resume(store, team)
    with pytest.raises(Refused, match="has succeeded"):
        await steer(afar, "s", "Too late.")
    assert await list_guidance(afar, "s") == []


@on_both_stores
async def test_an_abort_stops_only_the_turn_in_which_it_came(begin, store, afar):
    async def work(turn):
        await abort_session(afar, "s")
        await trio.sleep_forever()

    report = await begin(team := Team(coder=Actor(work, marked("done"))))
    assert (report.status, report.error.message) == ("aborted", "the Boss aborted it")
    with pytest.raises(Refused, match="not running: it is aborted"):
        await abort_session(afar, "s")
    assert (await resume(store, team)).status == "succeeded"


@pytest.mark.parametrize(
    ("address", "asked_here"), [("sqlite", False), ("postgres", True)], indirect=["address"]
)
async def test_a_request_waits_in_the_store_for_its_first_answer(asked_here, begin, afar, nursery):
    decisions = []

    async def nobody_answers(call, request):
        await trio.sleep_forever()

    async def work(turn):
        decisions.append(await turn.approve(ApprovalRequest("1", "bash", "make\ndeploy")))
        return marked("done")

    async def boss():
        [request] = (await until(afar, lambda it: it.approvals)).approvals
        assert (request.state_id, request.subject) == ("second", "make\ndeploy")
        assert (await find_session(afar, "s")).approvals == 1
        await answer_approval(afar, "s", request.id, ALLOW)
        with pytest.raises(Refused):
            await answer_approval(afar, "s", request.id, Decision("decline", "no"))

    async def first(turn):
        nursery.start_soon(boss)
        return marked("done")

    settings = {"store_approvals": True, "approve": nobody_answers if asked_here else None}
    assert (await begin(Team(coder=Actor(first, work)), **settings)).status == "succeeded"
    assert decisions == [ALLOW]
    assert await pending_approvals(afar, "s") == []


@on_both_stores
async def test_a_stored_answer_makes_the_run_due_and_is_taken_once(begin, store, afar):
    await begin(team := Team(), ASKS_AGAIN)
    with pytest.raises(Refused, match="reply one of: again, ship"):
        await answer_question(afar, "s", "perhaps")
    assert await afar.due(5) == []
    await answer_question(afar, "s", "again")
    with pytest.raises(Refused, match="has an answer already"):
        await answer_question(afar, "s", "ship")
    assert [it.session_id for it in await afar.due(5)] == ["s"]

    for _ in range(2):  # The same question is back, and neither answer is for it.
        assert (await resume(store, team)).status == "waiting"
    assert await afar.due(5) == []
    trace = await afar.trace("s")
    assert [it["payload"]["text"] for it in trace if it["type"] == "boss.input.received"][1:] == [
        "again"
    ]


async def test_an_owner_leaves_the_run_due_for_an_answer_that_came_while_it_rested(
    begin, store, afar
):
    await begin(team := Team(), ASKS_AGAIN)
    async with reopen_run(store, "s", team.settings()):
        await answer_question(afar, "s", "ship")
    assert [it.session_id for it in await afar.due(5)] == ["s"]
    assert (await resume(store, team)).status == "succeeded"


async def test_a_call_in_flight_shows_its_commands_and_spend(begin, afar):
    async def work(turn):
        await turn.on_usage(Usage(100, 10, cost_usd=0.25))
        await turn.on_item(Item("c", "command", "started", "make", command=Command("make")))
        [call] = await calls_in_flight(afar, "s")
        assert (call.role, call.record.state_id, call.record.spend.usd) == ("coder", "first", 0.25)
        assert [(it.subject, it.status) for it in call.actions] == [("make", "unfinished")]
        assert (await find_session(afar, "s")).spend.usd == 0.25
        return marked("done")

    assert (await begin(Team(coder=Actor(work, marked("done"))))).status == "succeeded"
    assert await calls_in_flight(afar, "s") == []


@on_both_stores
async def test_a_subscriber_that_keeps_reconnecting_gets_each_event_once(begin, afar, nursery):
    laps = """
    roles: [coder]
    adjudicate: marker
    start: lap
    states:
      lap:
        role: coder
        prompt: Go.
        max_visits: 200
        outcomes: {more: {description: More., next: lap}, done: {description: Done., next: done}}
      done: {final: success}
    """
    events, ended, followed = [], [], trio.Event()

    async def reconnect():
        update = None
        while not (update and update.caught_up and update.listing.status == "succeeded"):
            cursor = update.cursor if update else 0
            async with contextlib.aclosing(subscribe(afar, "s", after=cursor)) as updates:
                events.extend((update := await anext(updates)).events)
        followed.set()

    async def first(turn):
        updates = subscribe(afar, "s")
        await anext(updates)
        nursery.start_soon(reconnect)
        nursery.start_soon(collect, updates)
        return marked("more")

    async def collect(updates):
        async with contextlib.aclosing(updates):
            while len(ended) < 100:
                calls = (await anext(updates)).calls
                ended.extend(it.record.number for it in calls if it.record.status == "ok")
        collected.set()

    collected = trio.Event()
    await begin(Team(coder=Actor(first, *[marked("more")] * 98, marked("done"))), laps)
    await followed.wait()
    await collected.wait()
    assert events == await afar.trace("s", nested=True)
    assert sorted(ended) == list(range(1, 101))
