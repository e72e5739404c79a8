import subprocess
import sys

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes

import playcall
from playcall import host, otel, sync
from playcall.agents.contract import Reply, Usage
from playcall.agents.spec import AgentSpec
from playcall.testing import Divergence, ScriptedPorts, replay
from tests.bridges.books import DONE, ONE

HEAD = "schema: 1\ninput: task\nstart: work\n"
OUTER = "id: outer\nstates:\n  work: {call: inner, next: done}\n  done: {final: success}"
INNER = """id: inner
roles: [a, b]
states:
  work: {parallel: {x: {role: a, prompt: secret}, y: {role: b, prompt: secret}}, next: done}
  done: {final: success}
"""


class Counted:
    conversational = True

    async def run(self, turn):
        return Reply("ok", DONE, usage=Usage(7, 3, cached_input=2, model="m"))


def collecting():
    provider, exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    return provider, exporter


def by_path(exporter):
    spans = {span.context.span_id: span for span in exporter.get_finished_spans()}

    def path(span):
        return f"{path(spans[span.parent.span_id])}/{span.name}" if span.parent else span.name

    return {path(span): span for span in spans.values()}


def test_live_and_stored_spans_nest_and_count_tokens(tmp_path):
    (tmp_path / "outer.yaml").write_text(HEAD + OUTER)
    (tmp_path / "inner.yaml").write_text(HEAD + INNER)
    agent = AgentSpec("scripted", replies=("x",))
    plan = host.prepare(tmp_path / "outer.yaml", players={"a": agent, "b": agent}, captain=agent)
    (provider, live), (later, stored) = collecting(), collecting()
    settings = host.Settings(observer=otel.SpanObserver(provider), make_agent=lambda _: Counted())
    with (
        sync.open_store(tmp_path / "db") as store,
        sync.open_run(plan, settings, store=store) as run,
    ):
        assert run.start("secret").status == "succeeded"
        otel.export(store.trace(run.session_id, nested=True), later, calls=run.calls)
    group = "invoke_workflow outer/step work/invoke_workflow inner/step work"
    for spans in by_path(live), by_path(stored):
        assert len(spans) == 10
        for leaf in "x/invoke_agent a", "y/invoke_agent b", "y/invoke_agent judge":
            assert spans[f"{group}/step {leaf}"].attributes["gen_ai.usage.input_tokens"] == 7
        names = {name for span in spans.values() for name in span.attributes if "gen_ai" in name}
        assert names <= {name for name in vars(gen_ai_attributes).values() if type(name) is str}
        assert not any("secret" in span.to_json() for span in spans.values())


@pytest.mark.parametrize("content", [False, True])
def test_a_failure_is_an_error_whose_text_is_shown_only_if_asked(content):
    ports = ScriptedPorts({"a": [playcall.PlayerResult("error", error="secret")]})
    with sync.open_session(ONE, ports) as session:
        session.handle_boss_input("secret")
    provider, exporter = collecting()
    otel.export(ports.trace, provider, content=content)
    spans = exporter.get_finished_spans()
    assert [span.attributes["error.type"] for span in spans] == ["WorkflowError"] * 3
    assert [(span.status.is_ok, "secret" in span.to_json()) for span in spans] == [
        (False, content)
    ] * 3


def test_a_stop_at_a_limit_of_the_host_is_no_error(tmp_path):
    again = "{role: a, prompt: x, next: work, on_error: done}"
    states = f"states:\n  work: {again}\n  done: {{final: success}}"
    (tmp_path / "loop.yaml").write_text(f"{HEAD}id: loop\nroles: [a]\n{states}")
    agent = AgentSpec("scripted", replies=(DONE,))
    plan = host.prepare(tmp_path / "loop.yaml", players={"a": agent}, captain=agent)
    provider, exporter = collecting()
    settings = host.Settings(observer=otel.SpanObserver(provider), max_visits=1)
    with sync.open_run(plan, settings) as run:
        assert run.start("go").cause == "visit_limit"
    assert {span.status.is_ok for span in exporter.get_finished_spans()} == {True}


def test_the_extra_is_loaded_only_on_demand_and_says_how_to_install_it():
    code = (
        "import sys, playcall\n"
        "assert not {'opentelemetry', 'playcall._bridge'} & sys.modules.keys()\n"
        "sys.modules['opentelemetry'] = None\nimport playcall.otel"
    )
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "ImportError: this needs the `otel` extra" in run.stderr


def test_a_reply_to_a_parked_child_leaves_no_span_open(tmp_path):
    twice = OUTER.replace("next: done}", "next: again}\n  again: {call: inner, next: done}")
    (tmp_path / "outer.yaml").write_text(HEAD + twice)
    asking = "id: inner\nstates:\n  work: {ask: Go?, next: done}\n  done: {final: success}"
    (tmp_path / "inner.yaml").write_text(HEAD + asking)
    provider, exporter = collecting()
    settings = host.Settings(observer=otel.SpanObserver(provider))

    def outer_outcomes():
        spans = exporter.get_finished_spans()
        return [span.attributes["playcall.outcome"] for span in spans if "outer" in span.name]

    with sync.open_run(host.prepare(tmp_path / "outer.yaml"), settings) as run:
        run.start("go")
        run.reply("yes")
        assert outer_outcomes() == ["suspended", "suspended"]
        run.reply("yes")
        assert outer_outcomes() == ["suspended", "suspended", "terminal"]


def test_tokens_stay_with_their_call_after_a_rate_limit(tmp_path):
    loop = "{role: a, prompt: x, max_visits: 2, on_limit: done, next: work}"
    states = f"states:\n  work: {loop}\n  done: {{final: success}}"
    (tmp_path / "loop.yaml").write_text(f"{HEAD}id: loop\nroles: [a]\n{states}")
    replies = [
        Reply("error", error="busy", usage=Usage(1, 0), cause="rate_limit", retry_after=0),
        Reply("error", error="busy", usage=Usage(10, 0), cause="rate_limit", retry_after=1e6),
        Reply("ok", "x", usage=Usage(100, 0)),
        Reply("ok", "x", usage=Usage(1000, 0, cache_write_input=9)),
    ]

    class Limited(Counted):
        async def run(self, turn):
            return replies.pop(0) if turn.tools else await super().run(turn)

    agent = AgentSpec("scripted", replies=("x",))
    plan = host.prepare(tmp_path / "loop.yaml", players={"a": agent}, captain=agent)
    (provider, live), (later, stored) = collecting(), collecting()
    settings = host.Settings(observer=otel.SpanObserver(provider), make_agent=lambda _: Limited())
    with (
        sync.open_store(tmp_path / "db") as store,
        sync.open_run(plan, settings, store=store) as run,
    ):
        run.start("go")
        assert run.resume().status == "succeeded"
        otel.export(store.trace(run.session_id), later, calls=run.calls)
    for exporter in live, stored:
        spans = [span for span in exporter.get_finished_spans() if span.name == "invoke_agent a"]
        assert [span.attributes["gen_ai.usage.input_tokens"] for span in spans] == [11, 100, 1000]
        assert spans[-1].attributes["gen_ai.usage.cache_write.input_tokens"] == 9


def test_a_failure_final_after_a_parked_child_is_an_error_and_is_replayed(tmp_path):
    outer = tmp_path / "outer.yaml"
    outer.write_text(HEAD + OUTER.replace("success", "failure"))
    asking = "id: inner\nstates:\n  work: {ask: Go?, next: done}\n  done: {final: success}"
    (tmp_path / "inner.yaml").write_text(HEAD + asking)
    with (
        sync.open_store(tmp_path / "db") as store,
        sync.open_run(host.prepare(outer, cwd=tmp_path), store=store) as run,
    ):
        run.start("go")
        run.reply("yes")
        trace = store.trace(run.session_id, nested=True)
    provider, exporter = collecting()
    otel.export(trace, provider)
    spans = [span for span in exporter.get_finished_spans() if "outer" in span.name]
    assert [span.status.is_ok for span in spans] == [True, False]
    assert replay(outer, trace) == 2
    outer.write_text(HEAD + OUTER)
    with pytest.raises(Divergence, match="the ending"):
        replay(outer, trace)


@pytest.mark.parametrize("restarts", [0, 1])
def test_a_failing_branch_has_one_span_for_each_attempt(tmp_path, restarts):
    restart = f"restart: {{attempts: {restarts + 1}, backoff: 0}}, " * restarts
    (tmp_path / "inner.yaml").write_text(HEAD + INNER.replace("role: a, ", f"role: a, {restart}"))
    down = playcall.PlayerResult("error", error="down")
    ports = ScriptedPorts({"a": [down], "b": ["ok"]}, judge=[DONE])
    with sync.open_session(playcall.load(tmp_path / "inner.yaml"), ports) as session:
        assert session.handle_boss_input("go").outcome == "failed"
    provider, exporter = collecting()
    otel.export(ports.trace, provider)
    attempts = [span for span in exporter.get_finished_spans() if span.name == "step x"]
    assert [span.attributes["playcall.outcome"] for span in attempts] == ["failure"] * (
        restarts + 1
    )
