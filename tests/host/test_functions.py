"""Python functions as agents and as steps, under each kind of caller."""

import asyncio
import json
import subprocess
import sys

import pytest
import trio

import playcall
from playcall import aio, host, sync
from playcall.agents.contract import Item, Reply, Usage
from playcall.agents.registry import make_agent
from playcall.agents.spec import AgentSpec
from playcall.testing import Divergence, replay
from tests.harness.labs import UNCONFINED, run_one
from tests.host.support import marked
from tests.support.docs import blocks

ORDER = blocks("docs/functions.md", "yaml")[0]
TASK = {"customer": "Ada", "cents": 500}
THANKS = marked("written", "Thanks")


def paid(context):
    return {"guard": "paid", "receipt": "r-1"}


def order(writer=lambda turn: THANKS, charge=paid, text=ORDER):
    functions = {"charge": charge}
    return host.prepare(playcall.loads(text), players={"writer": writer}, functions=functions)


def under_trio(plan, settings=None):
    async def main():
        async with host.open_run(plan, settings) as run:
            return await run.start(TASK)

    return trio.run(main)


def under_asyncio(plan, settings=None):
    async def main():
        async with aio.open_run(plan, settings) as run:
            return await run.start(TASK)

    return asyncio.run(main())


def under_plain_code(plan, settings=None):
    with sync.open_run(plan, settings) as run:
        return run.start(TASK)


CALLERS = [(under_trio, trio.sleep), (under_asyncio, asyncio.sleep), (under_plain_code, trio.sleep)]


def test_the_example_of_the_manual_runs(tmp_path):
    (tmp_path / "order.yaml").write_text(ORDER)
    command = [sys.executable, "-c", blocks("docs/functions.md", "python")[0]]
    printed = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert printed == "Send this? Thank you! 50 tokens, $0.02 charged\nsucceeded\n"


@pytest.mark.parametrize(("call", "sleep"), CALLERS)
@pytest.mark.parametrize("plain", [True, False])
def test_a_function_that_passes_the_cap_is_cancelled_and_waited_for(call, sleep, plain):
    ended = []

    async def spends(turn):
        try:
            for dollars in (2, 3):
                await turn.on_usage(Usage(cost_usd=dollars))
            await sleep(600)
        finally:
            ended.append(playcall.current_call().state_id)

    def spends_plainly(turn):
        try:
            for dollars in (2, 3):
                turn.on_usage(Usage(cost_usd=dollars))
            sync.sleep(600)
        finally:
            ended.append(playcall.current_call().state_id)

    report = call(order(spends_plainly if plain else spends), host.Settings(max_usd=1))
    assert (report.status, report.cause, report.spend.usd) == ("failed", "spend_cap", 3)
    assert ended == ["thank"]


@pytest.mark.parametrize("told", [False, True])
def test_the_text_of_a_reply_is_its_one_message(told):
    """With no message, a lab would fail the participant for having said nothing."""
    heard = []

    class Listener(host.Observer):
        async def item(self, call, item):
            heard.append((item.kind, item.text))

    def writer(turn):
        if told:
            turn.on_item(Item("own", "message", "completed", "Message", text=THANKS))
        return Reply("ok", THANKS, usage=Usage(cost_usd=0.02))

    under_trio(order(writer), host.Settings(observer=Listener()))
    assert heard == [("message", THANKS)]


@pytest.mark.parametrize(("call", "sleep"), CALLERS)
def test_an_object_is_an_agent_and_a_step_may_be_async(call, sleep):
    class Writer:
        conversational = True

        async def run(self, turn):
            await sleep(0)
            return Reply("ok", marked("written", turn.prompt.split("\n")[0]))

    async def charge(context):
        await sleep(0)
        context["customer"] = "only a copy"
        return paid(context)

    for step in (charge, lambda context: charge(context)):
        [asked] = call(order(Writer(), step)).pending_questions
        assert asked.question == "Send this? Thank Ada for the payment r-1."


def test_a_function_judges_only_when_it_is_named_the_captain():
    playbook = playcall.loads(ORDER.replace("adjudicate: marker", ""))
    given = {"players": {"writer": lambda turn: "Thanks"}, "functions": {"charge": paid}}
    with pytest.raises(playcall.ValidationError, match="needs a Captain"):
        host.prepare(playbook, **given)
    plan = host.prepare(playbook, captain=lambda turn: '{"guard": "written"}', **given)
    assert under_trio(plan).pending_questions[0].question == "Send this? Thanks"


async def needs_asyncio(_):
    await asyncio.sleep(0.01)


class Unprintable(Exception):
    def __str__(self):
        return self.misspelt


def raises_unprintable(_):
    raise Unprintable


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"writer": lambda turn: 1 / 0}, "ZeroDivisionError: division by zero (at test_functions"),
        ({"writer": lambda turn: None}, "must return text or a Reply, not NoneType"),
        ({"writer": needs_asyncio}, "runs on asyncio under playcall.aio"),
        ({"charge": lambda context: context["nope"]}, "charge raised KeyError: 'nope'"),
        ({"writer": raises_unprintable}, "Unprintable (at test_functions"),
        ({"charge": raises_unprintable}, "charge raised Unprintable (at test_functions"),
        ({"charge": lambda context: None}, "not one of paid, declined"),
        ({"charge": lambda context: True}, "there is a bool"),
        ({"charge": lambda context: "paid"}, "the outcome paid lacks receipt"),
        ({"charge": lambda context: {"guard": "paid", "reciept": ""}}, "did you mean 'receipt'"),
        ({"charge": lambda context: {"guard": "paid", "receipt": {1}}}, "JSON cannot hold"),
    ],
)
def test_a_mistaken_function_fails_its_step(given, message):
    report = under_trio(order(**given))
    assert report.status == "failed"
    assert message in report.error.message


@pytest.mark.parametrize("call", [under_trio, under_asyncio, under_plain_code])
@pytest.mark.parametrize("name", ["writer", "charge"])
def test_a_cancelled_error_of_a_functions_own_fails_its_step(call, name):
    async def careless():
        (task := asyncio.create_task(asyncio.sleep(600))).cancel()
        await task

    report = call(order(**{name: lambda _: asyncio.run(careless())}))
    assert report.status == "failed"
    assert "CancelledError" in report.error.message


@pytest.mark.parametrize(
    ("writer", "message"),
    [
        (lambda turn: Reply(THANKS), "Reply.status must be 'ok' or 'aborted' or 'error'"),
        (lambda turn: Reply("error", cause="timeout"), "Reply.cause must be 'rate_limit' or"),
        (lambda turn: Reply("ok", {"text": THANKS}), "Reply.text must be str"),
        (lambda turn: Reply("ok", THANKS, usage=None), "Reply.usage must be Usage"),
        (lambda turn: Reply("ok", THANKS, usage=Usage(input=4.5)), "Usage.input must be int"),
        (lambda turn: Reply("error", retry_after="1"), "Reply.retry_after must be float or int"),
        (lambda turn: turn.on_usage(Usage(cost_usd="1")), "Usage.cost_usd must be float or int"),
        (lambda turn: turn.on_item(Item("1", "search", "completed", "")), "Item.kind must be"),
        (lambda turn: turn.on_item("Searching"), "is no Item"),
    ],
)
async def test_a_value_of_the_wrong_type_fails_the_step_and_is_not_stored(
    tmp_path, writer, message
):
    async with host.open_store(tmp_path / "s.db") as store:
        async with host.open_run(order(writer), store=store) as run:
            session = (await run.start(TASK)).session_id
        report = (await host.explain(store, session)).report
    assert report.status == "failed"
    assert message in report.error.message


def test_a_mistaken_reply_still_counts_what_it_cost():
    report = under_trio(order(lambda turn: Reply("done", usage=Usage(cost_usd=2))))
    assert (report.status, report.spend.usd) == ("failed", 2)


def test_half_a_character_in_a_reply_is_replaced():
    [asked] = under_trio(order(lambda turn: Reply("ok", "\ud83d" + THANKS))).pending_questions
    assert asked.question == "Send this? \N{REPLACEMENT CHARACTER}Thanks"


async def test_a_session_names_the_functions_that_it_cannot_reopen_without(tmp_path):
    plan = order()
    async with host.open_store(tmp_path / "s.db") as store:
        async with host.open_run(plan, store=store) as run:
            session = (await run.start(TASK)).session_id
        with pytest.raises(host.FunctionsMissing, match=r"writer \(for the role writer\)") as error:
            await host.reopen_run(store, session).__aenter__()
        assert error.value.names == ("writer", "charge")
        assert (await host.explain(store, session)).report.status == "waiting"
        functions = {"writer": "another playbook's", **host.functions_of(plan)}
        async with host.reopen_run(store, session, functions=functions) as run:
            assert (await run.reply("yes")).status == "succeeded"


def test_a_playbook_that_is_only_on_offer_does_not_need_its_functions_yet(tmp_path):
    (tmp_path / "order.yaml").write_text(ORDER)
    config = host.parse_config({"playbooks": {"order": {"from": str(tmp_path / "order.yaml")}}})
    agents = {"players": {"writer": print}, "captain": print}
    assert "order" in host.prepare(None, config, **agents).entries
    with pytest.raises(host.FunctionsMissing, match="charge"):
        host.prepare("order", config, **agents)


async def test_a_placeholder_never_stands_in_for_an_agent_of_the_hosts_own(tmp_path):
    real = AgentSpec("scripted", replies=(THANKS,))
    settings = host.Settings(make_agent=lambda spec: make_agent(real))
    async with host.open_store(tmp_path / "s.db") as store:
        plan = order(AgentSpec("scripted", replies=("placeholder",)))
        async with host.open_run(plan, settings, store=store) as run:
            session = (await run.start(TASK)).session_id
        with pytest.raises(host.FunctionsMissing, match="make_agent"):
            await host.reopen_run(store, session, functions=plan.functions).__aenter__()


async def test_a_replay_takes_what_a_function_returned_from_the_trace(tmp_path):
    async with host.open_store(tmp_path / "s.db") as db, host.open_run(order(), store=db) as run:
        trace = await db.trace((await run.start(TASK)).session_id)
    replay(playcall.loads(ORDER), trace)
    for old, new in ("  paid:", "  settled:"), ("minimum: 1", "minimum: 900"):
        with pytest.raises(Divergence):
            replay(playcall.loads(ORDER.replace(old, new)), trace)


async def test_a_lab_finds_the_functions_beside_its_playbook(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (lab := tmp_path / "lab").mkdir()
    (lab / "lab_steps.py").write_text("def work(context): assert context['task']")
    states = {"work": {"function": "lab_steps:work", "next": "done"}, "done": {"final": "success"}}
    playbook = {"schema": 1, "id": "p", "input": "task", "start": "work", "states": states}
    (lab / "p.yaml").write_text(json.dumps(playbook))
    actor = {"type": "playbook", "playbook": "p.yaml"}
    row, _ = await run_one(tmp_path, actor, execution=UNCONFINED)
    assert row.completion_reason == "turn_completed"


KEYS = """
schema: 1
id: keys
start: script
states:
  script:
    run: echo "$PLAYCALL_STEP_KEY" >> script.keys; test -e once || { touch once; exit 1; }
    restart: {attempts: 2, backoff: 0}
    next: effect
  effect:
    function: effects:effect
    idempotent: true
    next: [{when: visits.effect < 2, to: script}, {to: done}]
  done: {final: success}
"""
EFFECTS = """
import os, pathlib, playcall
def effect(context):
    first = not os.path.exists("function.keys")
    with open("function.keys", "a") as file:
        print(playcall.current_call().step_key, file=file)
    if first:
        os._exit(9)
"""


def test_a_steps_key_outlasts_a_crash_and_a_failure_but_not_the_visit(tmp_path):
    def command(*words):
        argv = [sys.executable, "-m", "playcall", *words, "--json"]
        return subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True, check=False)

    (tmp_path / "flows").mkdir()
    (tmp_path / "flows/keys.yaml").write_text(KEYS)
    (tmp_path / "flows/effects.py").write_text(EFFECTS)
    assert json.loads(command("run", "flows/keys.yaml", "--dry-run").stdout)["success"]
    assert command("run", "flows/keys.yaml").returncode == 9
    [session] = json.loads(command("sessions").stdout)["sessions"]
    assert json.loads(command("resume", session["sessionId"]).stdout)["status"] == "succeeded"
    keys = [(tmp_path / name).read_text().split() for name in ("script.keys", "function.keys")]
    assert [[len(it), it[0] == it[1]] for it in keys] == [[3, True], [3, True]]
    assert len({*keys[0], *keys[1]}) == 4
