"""A budget, a timeout, a crash or an empty run is never a pass."""

import signal
import time

import pytest
import trio

from playcall import Abort, PlaycallError, harness
from playcall.agents.approvals.policy import ApprovalPolicy
from playcall.agents.contract import ApprovalRequest, Usage
from playcall.harness import ActorInput, Capabilities, Driver, Ending, Scenario, Score
from playcall.ports.errors import TeardownError
from tests.harness.labs import PUPPET, UNCONFINED, goals, run_lab, run_one, scripted, shell
from tests.support.fake_model import FakeModel, Text
from tests.support.processes import wait_for_pids, wait_until_gone

DONE = Ending("goal_satisfied", "Done.")
RATE = {"inputUsdPerToken": 0.001, "outputUsdPerToken": 0.01, "asOf": "2026-01-01", "source": "us"}


@pytest.mark.parametrize(
    ("actor", "case", "reason", "verdict"),
    [
        (scripted("Done."), {}, "turn_completed", "pass"),
        (scripted("It is 42."), {"successText": ["42", "is"]}, "goal_satisfied", "pass"),
        (scripted("It is 41."), {"successText": ["42", "is"]}, "step_failed", "fail"),
        (scripted("It is 41."), {"successText": "42", "check": "true"}, "step_failed", "fail"),
        (scripted("Done."), {"check": "exit 3"}, "step_failed", "fail"),
        (scripted("Done."), {"check": "false\ntrue"}, "step_failed", "fail"),
        (scripted("Done."), {"check": "false; test $? = 1"}, "goal_satisfied", "pass"),
        (shell("true"), {}, "turn_completed", "fail"),
        (shell("true"), {"check": "true"}, "turn_completed", "fail"),
        (shell("touch made"), {"check": "test -e made"}, "goal_satisfied", "pass"),
        (shell("echo Done; exit 1"), {"check": "true"}, "actor_error", "fail"),
        (shell("echo Done; kill -9 $$"), {}, "actor_error", "fail"),
    ],
)
async def test_endings(tmp_path, actor, case, reason, verdict):
    row, trace = await run_one(tmp_path, actor, cases=[{"id": "a", "goal": "Do it.", **case}])
    assert (row.completion_reason, trace.completion_reason, row.verdict) == (
        reason,
        reason,
        verdict,
    )


@pytest.mark.parametrize("slow", ["actor", "check"])
async def test_the_deadline_ends_the_processes(tmp_path, slow):
    hang = f"sleep 600 & echo $! >> {tmp_path}/pids; wait"
    actor, check = (shell(hang), "true") if slow == "actor" else (scripted("ok"), hang)
    keys = {"scenario": {"check": check}, "execution": {"timeoutMs": 2000, **UNCONFINED}}
    row, _ = await run_one(tmp_path, actor, **keys)
    assert (row.status, row.verdict) == ("timed_out", "timed_out")
    wait_until_gone(*wait_for_pids(tmp_path / "pids"))


async def test_no_participant_stops_another_or_uses_up_its_time(tmp_path, autojump_clock):
    autojump_clock.autojump_threshold = 0.005
    cases = goals("hang", "crash", "escape", "ignore the deadline", "quit", "fine")
    directory = await run_lab(tmp_path, PUPPET, cases=cases, execution={"concurrency": 1})
    rows, run = list(directory.rows()), directory.run()
    assert [row.completion_reason for row in rows] == [
        *("timed_out", "actor_error", "actor_error", "timed_out", "gave_up", "turn_completed")
    ]
    assert run.verdict == "timed_out"
    assert run.totals.outcomes == {
        "timed_out": 2,
        "actor_error": 2,
        "gave_up": 1,
        "turn_completed": 1,
    }
    assert rows[4].feedback[0].actual == "The button does nothing."
    assert "Traceback" not in directory.read(rows[1].trace_path).decode()


async def test_a_participant_ends_strictly_above_its_cap(tmp_path):
    cases = goals("spend 0.5", "spend 0.51", "spend nan")
    directory = await run_lab(tmp_path, PUPPET, cases=cases, execution={"caps": {"maxUsd": 0.5}})
    assert {row.case: (row.verdict, row.stop_cause) for row in directory.rows()} == {
        "c0": ("pass", None),
        "c1": ("fail", "spend_limit"),
        "c2": ("excluded", "usage_unreported"),
    }


async def test_the_total_cap_stops_the_run_and_holds_across_resumes(tmp_path):
    async def run(cap):
        execution = {"concurrency": 1, "caps": {"maxTotalUsd": cap}}
        cases = goals(*["spend 1"] * 5)
        return (await run_lab(tmp_path, PUPPET, cases=cases, execution=execution)).run()

    first = await run(2.5)
    assert (first.state, first.verdict) == ("stopped", "fail")
    assert (first.totals.outcomes, first.totals.excluded) == ({"turn_completed": 2}, {"stopped": 1})
    again = await run(2.5)
    assert (again.totals.participants, again.verdict, again.discarded.spend.usd) == (2, "fail", 1)
    last = await run(6)
    assert (last.verdict, last.totals.spend.usd, last.discarded.spend.usd) == ("pass", 5, 1)


async def test_a_total_cap_stops_at_the_first_call_that_it_cannot_see(tmp_path):
    execution = {"concurrency": 1, "caps": {"maxTotalUsd": 9}}
    directory = await run_lab(tmp_path, PUPPET, cases=goals("spend nan", "a"), execution=execution)
    assert (directory.run().totals.participants, directory.run().state) == (1, "stopped")


async def test_an_estimate_is_never_taken_for_a_charge(tmp_path):
    with FakeModel(default=Text("Hello.")) as fake:
        agent = {"adapter": "openai", "model": "m", "baseUrl": f"{fake.url}/v1"}
        actors = [{"type": "agent", "id": it, "agent": agent, "model": it} for it in ("Ours", "x1")]
        directory = await run_lab(tmp_path, *actors, rates={"ours": RATE})
    priced, unpriced = sorted(directory.rows(), key=lambda row: row.index)
    trace = directory.trace(priced)
    assert (trace.token_usage.total, trace.token_usage.cost_usd) == (120, None)
    assert (trace.estimated_cost["estimatedCostUsd"], trace.estimated_cost["source"]) == (0.3, "us")
    assert directory.trace(unpriced).estimated_cost["reason"] == "no_rate_for_model"
    spend = "240 tokens, $0.30 estimated + 1 call of unknown cost"
    assert str(directory.run().totals.spend) == spend


class Scorer:
    def __init__(self, **changes):
        self.changes = changes

    async def score(self, ctx):
        ctx.trace.completion_reason = "gave_up"
        summary = f"{ctx.case.data['answer']} {ctx.transcript.split()[2]} {ctx.workspace.is_dir()}"
        return {"namespace": "n", "status": "pass", "score": 1, "summary": summary} | self.changes

    def derive_feedback(self, ctx):
        return [{"summary": "s", "expected": "e", "actual": "a", "owner": "actor"}]


@pytest.mark.parametrize(
    ("changes", "check", "verdict", "summary"),
    [
        ({}, "true", "pass", "7 Hello. True"),
        ({"status": "partial", "score": 0.05}, "true", "fail", "7 Hello. True"),
        ({}, "false", "fail", "7 Hello. True"),
        ({"status": "fail"}, "true", "fail", "7 Hello. True"),
        ({"status": "partial", "score": 0.05}, "", "fail", "7 Hello. True"),
    ],
)
async def test_a_scorer_never_improves_a_verdict(tmp_path, changes, check, verdict, summary):
    case = {"id": "a", "goal": "g", "check": check, "answer": 7}
    options = {"scorer": Scorer(**changes)}
    row, trace = await run_one(tmp_path, scripted("Hello."), cases=[case], options=options)
    assert (row.verdict, type(trace.adapter_score)) == (verdict, Score)
    assert trace.adapter_score.summary.startswith(summary)
    assert trace.completion_reason != "gave_up"
    assert [it.evidence for it in row.feedback] == [(row.trace_path,)]


@pytest.mark.parametrize("changes", [{"score": float("nan")}, {"namespace": " "}])
@pytest.mark.parametrize(("check", "verdict"), [("true", "excluded"), ("false", "fail")])
async def test_a_broken_scorer_fails_nobody_and_saves_nobody(tmp_path, changes, check, verdict):
    case = {"id": "a", "goal": "g", "check": check, "answer": 7}
    options = {"scorer": Scorer(**changes)}
    row, _ = await run_one(tmp_path, scripted("Hello."), cases=[case], options=options)
    assert (row.verdict, row.score) == (verdict, None)
    assert row.feedback[0].actual.startswith("ValidationError")


async def test_an_abort_does_not_excuse_a_broken_scorer(tmp_path):
    abort = Abort()

    class Broken:
        async def score(self, ctx):
            abort.abort()
            raise KeyError("oops")

    row, _ = await run_one(tmp_path, scripted("Hi."), options={"scorer": Broken(), "abort": abort})
    assert row.verdict == "excluded"


async def test_a_scorers_error_need_not_be_printable(tmp_path):
    class Unprintable(PlaycallError):
        def __str__(self):
            return self.misspelt

    class Broken:
        async def score(self, ctx):
            raise Unprintable

    row, _ = await run_one(tmp_path, scripted("Hi."), options={"scorer": Broken()})
    assert (row.verdict, row.feedback[0].actual) == ("excluded", "Unprintable")


async def test_a_handler_that_exits_inside_a_scorer_ends_the_evaluation(exits_on_sigterm, tmp_path):
    class Terminated:
        async def score(self, ctx):
            signal.raise_signal(signal.SIGTERM)

    with pytest.raises(SystemExit, match="7"):
        await run_one(tmp_path, scripted("Hi."), options={"scorer": Terminated()})


async def test_rows_with_and_without_a_scorer_are_not_mixed(tmp_path):
    await run_one(tmp_path, scripted("Hi."))
    with pytest.raises(PlaycallError, match="scorer"):
        await run_one(tmp_path, scripted("Hi."), options={"scorer": Scorer()})


async def test_cases_stay_apart_when_their_ids_look_like_secrets(tmp_path):
    cases = [{"id": f"sk-learn-linear-regression-{it}", "goal": "g"} for it in "ab"]
    directory = await run_lab(tmp_path, scripted("Hi."), cases=cases, execution={"repeats": 2})
    labels = sorted(row.case for row in directory.rows())
    assert labels[0] == labels[1] != labels[2] == labels[3]
    assert all(label.startswith("[REDACTED_SECRET]#") for label in labels)


async def record(tmp_path, work, lane="code", **fields):
    input = ActorInput(cwd=tmp_path, run_root=tmp_path, scenario=Scenario("a", "a", "a"), **fields)
    driver = Driver("test", "json-stream", lane, Capabilities(lanes=(lane,)))
    return (await harness.record(input, driver, work, prompt="a")).trace


async def test_work_that_returns_late_has_timed_out(tmp_path):
    async def work(recorder):
        time.sleep(0.02)  # noqa: ASYNC251
        return DONE

    assert (await record(tmp_path, work, timeout_ms=1)).status == "timed_out"


@pytest.mark.parametrize(("actions", "reason"), [(0, "timed_out"), (1, "budget_reached")])
async def test_progress_tells_a_budget_from_a_stall(tmp_path, autojump_clock, actions, reason):
    async def work(recorder):
        recorder.count("materialActions", actions)
        recorder.use(Usage(1, 1), 1, final=False)
        await trio.sleep_forever()

    trace = await record(tmp_path, work, "computer-use")
    assert (trace.completion_reason, trace.stop_cause) == (reason, "time_limit")
    assert trace.interaction_usage_incomplete


async def test_an_unproven_teardown_fails_a_finished_participant(tmp_path):
    async def work(recorder):
        recorder.conclude(DONE)
        raise TeardownError("still there")

    assert (await record(tmp_path, work)).completion_reason == "harness_error"


async def test_a_policy_that_raises_declines(tmp_path):
    class Broken(ApprovalPolicy):
        def on_request(self, request, cwd):
            raise KeyError("oops")

    async def work(recorder):
        assert (await recorder.approve(ApprovalRequest("1", "bash", "ls"))).decision == "decline"
        return DONE

    trace = await record(tmp_path, work, approval=Broken())
    assert [(item.title, item.status) for item in trace.items] == [("bash: ls", "decline")]
