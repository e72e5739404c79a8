"""What the readers of a trace make of fan-outs: the checker, replay, spans and the counts."""

import copy
import random

import pytest
import trio
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from playcall import Abort
from playcall.agents.contract import Reply
from playcall.host import open_run, open_store, reopen_run
from playcall.otel import export
from playcall.testing import Divergence, check_trace, replay
from playcall.trace.fan_outs import FanOuts
from tests.host.support import Actor, Team, asks, marked, write

CHILD = """
    roles: [coder]
    input: task
    adjudicate: marker
    start: work
    states:
      work: {role: coder, prompt: "do {{ task }}", next: done}
      done: {final: success, output: "{{ task }} done"}
"""
PLAYER = 'role: coder, prompt: "do {{ item }}"'
BRANCHES = """
    start: both
    states:
      both: {parallel: {left: {call: child, into: x}, right: {call: child}}, next: done}
      done: {final: success, output: "{{ x }}"}
"""


@pytest.fixture
async def store(tmp_path):
    async with open_store(tmp_path / "sessions.db") as opened:
        yield opened


def fanning(work, each="[a, b, c, d]"):
    return f"""
    roles: [coder]
    adjudicate: marker
    start: port
    states:
      port: {{each: {each}, {work}, into: got, next: done}}
      done: {{final: success, output: "{{{{ got }}}}"}}
    """


async def careless_run(folder, store, seed, work):
    """Agents ask, fail and are aborted at random, and each turn is taken by a new owner."""
    chance, abort = random.Random(seed), Abort()

    async def answer(turn):
        for _ in range(chance.randrange(8)):
            await trio.lowlevel.checkpoint()
        luck = chance.random()
        if luck < 0.1:
            abort.abort()
            await trio.sleep_forever()
        broken = Reply("error", error="broken")
        return broken if luck < 0.3 else asks("Which?") if luck < 0.5 else marked("done")

    team = Team(coder=Actor(answer))
    inner = fanning("call: child", "[x, y]")
    path = write(folder, job=fanning(work), child=CHILD, inner=inner, pair=BRANCHES)
    async with open_run(team.plan(path, folder), team.settings(), store=store) as run:
        report = await run.start(abort=abort)
    while report.status != "succeeded":
        abort = Abort()
        async with reopen_run(store, run.session_id, team.settings(), check_agents=False) as run:
            if report.pending_questions:
                asked = chance.choice(report.pending_questions).question_id
                report = await run.reply("This", question_id=asked, abort=abort)
            else:
                report = await run.resume(abort=abort)
    return path, report, await store.trace(run.session_id, nested=True)


def spans_of(trace):
    provider, finished = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(finished))
    export(trace, provider, content=True)
    return {span.context.span_id: span for span in finished.get_finished_spans()}


@pytest.mark.parametrize("join", ["all", "all_or_cancel", "any", "settled"])
@pytest.mark.parametrize("work", [PLAYER, "call: child", "call: inner", "call: pair"])
async def test_every_reader_agrees_with_a_careless_run(tmp_path, store, work, join):
    for seed in range(2):
        restart = f"restart: {{attempts: {seed % 2 + 1}, backoff: 0}}"
        keys = f"{work}, join: {join}, concurrency: 2, {restart}"
        path, report, trace = await careless_run(tmp_path, store, f"{seed}{work}{join}", keys)
        check_trace(trace)
        assert replay(path, trace) > 0

        fan_outs = FanOuts()
        for event in trace:
            fan_outs.read(event)
        port, told = fan_outs.find(report.session_id, "port"), report.result.output
        statuses = [it["status"] for it in told]
        assert (port.over, port.succeeded) == (True, statuses.count("succeeded"))
        assert all(statuses[index] == item.status for index, item in port.items.items())
        assert {span.name for span in spans_of(trace).values()} >= {"step port", "item port"}


async def recorded(folder, work, actor=None):
    team = Team(coder=actor or Actor())
    path = write(folder, job=fanning(work), child=CHILD)
    async with open_run(team.plan(path, folder), team.settings()) as run:
        await run.start()
    return path, team.seen.trace


async def test_each_child_has_its_spans_under_its_own_item(tmp_path):
    spans = spans_of((await recorded(tmp_path, "call: child"))[1])
    children = [it for it in spans.values() if it.name == "invoke_workflow child"]
    for child in children:
        item = spans[child.parent.span_id]
        label = item.attributes["playcall.item.label"]
        assert f'"content": "{label}"' in child.attributes["gen_ai.input.messages"]
        assert "abcd"[item.attributes["playcall.item.index"]] == label
        assert spans[item.parent.span_id].attributes["playcall.items.succeeded"] == 4
    assert len(children) == 4


@pytest.mark.parametrize(
    ("before", "after", "where"),
    [
        ("do {{ item }}", "redo {{ item }}", "port["),
        ("c, d]", "c, e]", "port[3]"),
        ("c, d]", "c]", "port"),
        ("into: got", "join: any, into: got", "port[2]"),
        ("concurrency: 2", "concurrency: 1", None),
    ],
)
async def test_replay_names_what_differs_but_lets_the_window_change(tmp_path, before, after, where):
    path, trace = await recorded(tmp_path, PLAYER + ", concurrency: 2")
    path.write_text(path.read_text().replace(before, after))
    if where is None:
        assert replay(path, trace) == 4
        return
    with pytest.raises(Divergence) as caught:
        replay(path, trace)
    assert caught.value.state_id.startswith(where)


async def test_the_checker_finds_an_item_that_works_twice(tmp_path):
    _, trace = await recorded(tmp_path, PLAYER)
    check_trace(trace)
    damaged = copy.deepcopy(trace)
    [it for it in damaged if it["type"] == "item.started"][-1]["payload"]["item"] = 0
    with pytest.raises(AssertionError, match="starts item 0"):
        check_trace(damaged)
