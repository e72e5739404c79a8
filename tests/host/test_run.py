import gc
import weakref

import pytest
import trio

from playcall import Abort
from playcall.agents.contract import ApprovalRequest, Decision, Reply
from playcall.files import ValidationError
from playcall.host import Observer, Refused, open_run, parse_config, prepare, reopen_run
from tests.host.support import (
    ONE_STEP,
    Actor,
    Team,
    aborts,
    asks,
    assert_whole,
    calling,
    marked,
    write,
)

DONE = marked("done")
BROKEN = Reply("error", error="no key")


def three_deep(folder):
    return write(folder, outer=calling("middle"), middle=calling("inner"), inner=ONE_STEP)


async def test_a_run_needs_only_a_playbook_and_a_config(tmp_path):
    config = parse_config(
        {
            "players": {"coder": {"adapter": "command", "command": ["cat"]}},
            "captain": {"adapter": "scripted", "replies": ['{"guard": "done"}']},
        }
    )
    path = write(tmp_path, job=ONE_STEP.replace("marker", "judge"))
    async with open_run(prepare(path, config, cwd=tmp_path)) as run:
        with pytest.raises(Refused, match="needs a task"):
            await run.start(" ")
        wire = (await run.start("this")).to_json()
        with pytest.raises(Refused, match="already begun"):
            await run.start("that")
    assert (wire["outcome"], wire["output"]) == ("terminal", {"task": "this"})
    assert (wire["sessionId"], wire["pendingQuestions"]) == (run.session_id, [])
    assert [(call.kind, call.state_id) for call in run.calls] == [
        ("player", "work"),
        ("judge", "work"),
    ]


async def test_nested_playbooks_share_a_players_conversation(tmp_path):
    team = Team(coder=Actor())
    async with open_run(team.plan(three_deep(tmp_path), tmp_path), team.settings()) as run:
        report = await run.start("it")
    assert (report.status, report.result.output) == ("succeeded", {"task": "it"})
    assert team["coder"].tokens == [None, "t1", "t2", "t3", "t4"]
    assert team.seen.milestones == [
        "/outer started",
        "/middle called by /outer",
        "/inner called by /middle",
        "/inner returned to /middle",
        "/middle returned to /outer",
        "/outer finished",
    ]
    disposed = [event["depth"] for event in team.seen.trace if event["type"] == "session.disposed"]
    assert disposed == [2, 1, 0]
    assert_whole(team.seen.trace)


@pytest.mark.parametrize("method", ["status", "notice", "telemetry"])
async def test_an_observer_of_one_kind_of_event_misses_none_of_them(tmp_path, method):
    async def heard(*overridden):
        observer, found = Observer(), []

        async def ignore(first, second):
            pass

        async def keep(first, second):
            found.append(first)

        for name in overridden:
            setattr(observer, name, keep if name == method else ignore)
        team = Team(coder=Actor(BROKEN, DONE))
        team.seen = observer
        restarting = ONE_STEP.replace(
            "next: done", "next: done, restart: {attempts: 2, backoff: 0}"
        )
        plan = team.plan(write(tmp_path, job=restarting), tmp_path)
        async with open_run(plan, team.settings()) as run:
            assert (await run.start("it")).status == "succeeded"
        return found

    alone = await heard(method)
    assert len(alone) > 2
    assert alone == await heard(method, "telemetry")


@pytest.mark.parametrize("method", ["status", "telemetry"])
async def test_a_patch_of_the_observer_class_hears_the_playbook(tmp_path, monkeypatch, method):
    heard = []

    async def keep(self, first, second):
        heard.append(f"{first} {second}")

    monkeypatch.setattr(Observer, method, keep)
    team = Team(coder=Actor())
    team.seen = Observer()
    plan = team.plan(write(tmp_path, job=ONE_STEP), tmp_path)
    async with open_run(plan, team.settings()) as run:
        await run.start("it")
    assert any("Working" in it for it in heard)


async def test_a_reply_goes_to_the_leaf_and_is_never_classified(tmp_path):
    team = Team(coder=Actor(DONE, DONE, asks("Which?"), DONE), captain=Actor())
    async with open_run(team.plan(three_deep(tmp_path), tmp_path), team.settings()) as run:
        report = await run.start("it")
        assert (report.status, report.result.outcome) == ("waiting", "suspended")
        assert [place.state_id for place in report.stack] == ["nested", "nested", "work"]
        assert report.pending_questions[0].question == "Which?"
        assert await run.resume() == report
        assert (await run.reply("Forget it, and start over")).status == "succeeded"
        with pytest.raises(Refused, match="asks nothing"):
            await run.reply("more")
    assert "Reply: Forget it" in team["coder"].prompts[3]
    assert not team["captain"].turns


@pytest.mark.parametrize("how", ["failed", "aborted"])
async def test_resume_retries_only_the_nested_step_that_stopped(tmp_path, how):
    abort = Abort()
    team = Team(coder=Actor(DONE, DONE, BROKEN if how == "failed" else aborts(abort), DONE))
    async with open_run(team.plan(three_deep(tmp_path), tmp_path), team.settings()) as run:
        report = await run.start("it", abort=abort)
        assert (report.status, report.stack[-1].playbook_id) == (how, "inner")
        assert report.error.message in ("coder: no key", "the test said so")
        with pytest.raises(Refused, match="playcall resume"):
            await run.reply("go")
        assert (await run.resume()).status == "succeeded"
    steps = [prompt.split()[0] for prompt in team["coder"].prompts]
    assert steps == ["before", "before", "Do", "Do", "after", "after"]
    assert_whole(team.seen.trace)


async def test_cancelling_the_caller_leaves_the_run_resumable(tmp_path):
    async def cancels(turn):
        scope.cancel()
        await trio.sleep_forever()

    team = Team(coder=Actor(DONE, DONE, cancels, DONE))
    async with open_run(team.plan(three_deep(tmp_path), tmp_path), team.settings()) as run:
        with trio.CancelScope() as scope:
            await run.start("it")
        assert run.report.status == "aborted"
        assert (await run.resume()).status == "succeeded"
    assert len(team["coder"].turns) == 6


async def test_a_broken_judge_in_a_child_loses_none_of_its_work(tmp_path):
    team = Team(coder=Actor(DONE, "No marker.", DONE), captain=Actor(BROKEN, {"guard": "done"}))
    path = write(tmp_path, outer=calling("inner"), inner=ONE_STEP)
    async with open_run(team.plan(path, tmp_path), team.settings()) as run:
        report = await run.start("it")
        assert (report.status, report.error.message) == ("failed", "the judge failed: no key")
        assert (await run.resume()).status == "succeeded"
    assert len(team["coder"].turns) == 3
    assert [(turn.resume, turn.tools) for turn in team["captain"].turns] == [(None, False)] * 2


@pytest.mark.parametrize(
    ("target", "status", "words"),
    [
        ("inner", "succeeded", "inner"),
        ("outer", "ended", "cannot call itself"),
        ("nowhere", "ended", "is not enabled"),
        ("review", "ended", "the role reviewer has no player"),
        ("notes", "ended", "notes.yaml"),
    ],
)
async def test_a_call_named_at_run_time_reaches_what_is_enabled(tmp_path, target, status, words):
    team = Team(coder=Actor())
    (tmp_path / "notes.yaml").write_text("states: [of, matter]")
    path = write(tmp_path, outer=calling("{{ task }}"), inner=ONE_STEP)
    async with open_run(team.plan(path, tmp_path), team.settings()) as run:
        report = await run.start(target)
    assert report.status == status
    assert words in str(report.result.output)


async def test_a_playbook_on_the_stack_cannot_be_called_again(tmp_path):
    team = Team(coder=Actor())
    path = write(tmp_path, outer=calling("inner"), inner=calling("{{ task }}"))
    async with open_run(team.plan(path, tmp_path), team.settings()) as run:
        await run.start("outer")
    assert "outer is already running: outer -> inner" in str(team.seen.trace)


async def test_a_call_that_times_out_ends_its_child(tmp_path, autojump_clock):
    async def hangs(turn):
        await trio.sleep_forever()

    team = Team(coder=Actor(DONE, hangs))
    path = write(tmp_path, outer=calling("inner", ", timeout: 60"), inner=ONE_STEP)
    async with open_run(team.plan(path, tmp_path), team.settings()) as run:
        report = await run.start("it")
    assert (report.status, report.result.output["name"]) == ("ended", "StepTimeout")
    assert [event["type"] for event in team.seen.trace].count("session.disposed") == 2


async def test_stop_disposes_from_the_leaf_up_and_resumes_no_parent(tmp_path):
    team = Team(coder=Actor(DONE, DONE, asks("Which?")))
    async with open_run(team.plan(three_deep(tmp_path), tmp_path), team.settings()) as run:
        await run.start("it")
        report = await run.stop()
        assert (report.status, report.pending_questions) == ("stopped", ())
        with pytest.raises(Refused, match="stopped"):
            await run.resume()
    disposed = [event["depth"] for event in team.seen.trace if event["type"] == "session.disposed"]
    assert (disposed, len(team["coder"].turns)) == ([2, 1, 0], 3)
    assert_whole(team.seen.trace)


async def test_a_slow_approval_does_not_count_against_the_timeout(tmp_path, autojump_clock):
    async def needs_leave(turn):
        decision = await turn.approve(ApprovalRequest("1", "bash", "make"))
        return marked("done", decision.reason)

    async def approve(call, request):
        await trio.sleep(600)
        return Decision("accept", f"{call.role} may {request.subject}")

    team = Team(coder=Actor(needs_leave))
    path = write(tmp_path, job=ONE_STEP.replace("next: done", "timeout: 5, next: done"))
    settings = team.settings(approve=approve, ask_always=True)
    async with open_run(team.plan(path, tmp_path), settings) as run:
        assert (await run.start("it")).status == "succeeded"
    assert team["coder"].turns[0].ask_always
    assert "coder may make" in str(team.seen.trace)


async def test_a_fixed_question_needs_no_captain_for_an_outcomes_name(tmp_path):
    gate = """
        start: gate
        states:
          gate: {ask: "Ship it?", outcomes: {ship: {next: go}, hold: {next: done}}}
          go: {run: echo shipped, next: done}
          done: {final: success}
    """
    team = Team()
    async with open_run(team.plan(write(tmp_path, gate=gate), tmp_path), team.settings()) as run:
        assert (await run.start()).status == "waiting"
        with pytest.raises(Refused, match="reply one of: ship, hold"):
            await run.reply("sure")
        assert (await run.reply("Ship")).status == "succeeded"
    assert team.seen.scripts == [("go", "shipped\n")]


async def test_calls_nest_64_deep_and_no_deeper(tmp_path, store):
    link = """
        input: task
        start: pass
        states: {pass: {call: pNEXT, next: done}, done: {final: success}}
    """
    chain = {f"p{depth}": link.replace("NEXT", str(depth + 1)) for depth in range(65)}
    abort = Abort()
    team = Team(coder=Actor(aborts(abort), asks("Which?"), DONE))
    with pytest.raises(ValidationError, match="over 64 deep"):
        team.plan(write(tmp_path, **chain, p65=ONE_STEP), tmp_path)
    plan = team.plan(tmp_path / "p1.yaml", tmp_path)
    async with open_run(plan, team.settings(), store=store) as run:
        assert len((await run.start("it", abort=abort)).stack) == 65
    async with reopen_run(store, run.session_id, team.settings(), check_agents=False) as run:
        assert (await run.resume()).status == "waiting"
        assert (await run.reply("That one")).status == "succeeded"


async def test_a_closed_run_is_freed_without_the_garbage_collector(tmp_path):
    config = parse_config({"players": {"coder": {"adapter": "scripted", "replies": [DONE]}}})
    plan = prepare(write(tmp_path, outer=calling("inner"), inner=ONE_STEP), config)
    gc.disable()
    try:
        async with open_run(plan) as run:
            assert (await run.start("task")).status == "succeeded"
        context = weakref.ref(run._controller.context)
        del run
        assert context() is None
    finally:
        gc.enable()
