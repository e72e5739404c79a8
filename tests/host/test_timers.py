"""``wait`` states and timeouts on questions. The wall clock here is Trio's mock clock."""

import json
import subprocess
import sys
import time

import pytest
import trio

import playcall
from playcall import host, sync
from playcall.testing import Recorder, check_trace, replay
from tests.support.docs import blocks

[RELEASE] = (text for text in blocks("docs/playbooks.md", "yaml") if "on_timeout" in text)
HOUR, DAY = 3600, 86400
PARKING = host.Settings(park_after=60)
CALLER = """
schema: 1
id: caller
start: all
states:
  all: {each: [a, b], call: rollout, join: settled, into: results, next: done}
  done: {final: success, output: ["{{ results.0.status }}", "{{ results.1.status }}"]}
"""


@pytest.fixture
def clock(mock_clock, monkeypatch):
    start = time.time()
    monkeypatch.setattr(time, "time", lambda: start + mock_clock.current_time())
    return mock_clock


@pytest.fixture
def plan(tmp_path):
    (tmp_path / "rollout.yaml").write_text(RELEASE)
    return host.prepare(tmp_path / "rollout.yaml", cwd=tmp_path)


@pytest.fixture
async def store(tmp_path):
    async with host.open_store(tmp_path / "s.db") as store:
        yield store


async def start(store, plan, settings=PARKING):
    async with host.open_run(plan, settings, store=store, session_id="s") as run:
        return await run.start()


async def resume(store, settings=PARKING):
    async with host.reopen_run(store, "s", settings) as run:
        return await run.resume()


async def ask(store, plan, clock):
    await start(store, plan)
    clock.jump(HOUR)
    return await resume(store)


async def test_a_deadline_is_kept_over_restarts_and_fires_once(store, plan, clock):
    began = time.time()
    report = await start(store, plan)
    assert (report.status, report.due) == ("sleeping", began + HOUR)
    clock.jump(HOUR - 100)
    assert ((await resume(store)).due, await store.due(1)) == (began + HOUR, [])
    clock.jump(100)
    assert len(await store.due(1)) == 1
    report = await resume(store)
    assert (report.status, report.pending_questions[0].due) == ("waiting", began + HOUR + DAY)
    assert (await resume(store)).status == "waiting"
    clock.jump(DAY)
    assert [(await resume(store)).result.output for _ in range(2)] == ["no answer"] * 2
    assert await store.due(1) == []
    check_trace(trace := await store.trace("s"))
    causes = [it["payload"]["event"]["type"] for it in trace if it["type"] == "fsm.transition"]
    assert causes == ["init", "START", "outcome", "TIMEOUT"]
    replay(plan.playbook, trace)


async def test_an_aborted_wait_goes_on_for_only_the_time_that_is_left(plan, clock):
    clock.autojump_threshold = 0
    async with host.open_run(plan) as run:
        with trio.move_on_after(HOUR / 2):
            await run.start()
        assert (await run.resume()).status == "waiting"
    assert trio.current_time() == pytest.approx(HOUR)


async def test_a_foreground_resume_waits_out_what_a_worker_parked(store, plan, clock):
    class Impatient(host.Observer):
        async def notice(self, message, data):
            clock.jump(HOUR * message.startswith("Waiting"))

    await start(store, plan)
    assert (await resume(store, host.Settings(observer=Impatient()))).status == "waiting"


@pytest.mark.parametrize(("after", "output"), [(DAY - 1, "shipped"), (DAY, "no answer")])
@pytest.mark.parametrize("stored", [False, True])
async def test_an_answer_counts_only_before_the_deadline(store, plan, clock, after, output, stored):
    async def answer():
        if stored:
            return await host.answer_question(store, "s", "yes")
        async with host.reopen_run(store, "s") as run:
            return await run.reply("yes")

    await ask(store, plan, clock)
    clock.jump(after)
    if output == "shipped":
        await answer()
    else:
        with pytest.raises(host.Refused, match="too late"):
            await answer()
    clock.jump(DAY)
    assert (await resume(store)).result.output == output


async def test_an_answer_that_its_timer_overtakes_is_refused(store, plan, clock, monkeypatch):
    async def send_slowly(*message, send=store.send):
        clock.jump(DAY)
        assert (await resume(store)).result.output == "no answer"
        await send(*message)

    await ask(store, plan, clock)
    monkeypatch.setattr(store, "send", send_slowly)
    with pytest.raises(host.Refused, match="too late"):
        await host.answer_question(store, "s", "yes")


async def test_a_fork_gets_the_whole_time_again(store, plan, clock):
    await ask(store, plan, clock)
    clock.jump(2 * DAY)
    fork = await host.fork_session(store, "s", at="confirm")
    assert (await host.explain(store, fork.session_id)).report.due == time.time() + DAY
    clock.jump(DAY)
    assert fork.session_id in [it.session_id for it in await store.due(2)]


async def test_the_timers_of_items_fire_each_by_itself(store, plan, clock, tmp_path):
    (tmp_path / "caller.yaml").write_text(CALLER)
    report = await ask(store, host.prepare(tmp_path / "caller.yaml", cwd=tmp_path), clock)
    assert len(report.pending_questions) == 2
    async with host.reopen_run(store, "s") as run:
        await run.reply("yes", question_id="all[1]/confirm")
    clock.jump(DAY)
    assert (await resume(store)).result.output == ["failed", "succeeded"]


async def test_a_bare_session_offers_its_timer_as_an_action(clock):
    playbook = playcall.loads(RELEASE)
    async with playcall.open_session(playbook, Recorder(), park_after=0) as session:
        await session.handle_boss_input("go")
        snapshot = session.park()
    clock.jump(HOUR)
    async with playcall.open_session(playbook, Recorder(), snapshot=snapshot) as session:
        await session.apply("timer:soak", "1")
        assert (await session.apply("timer:confirm", "2")).disposition == "rejected"
        clock.jump(session.describe().due - time.time())
        with pytest.raises(playcall.SessionStateError, match="too late"):
            await session.handle_boss_input("yes")
        assert (await session.apply("timer:confirm", "3")).run.output == "no answer"


async def test_a_worker_takes_each_timer_when_it_is_due(postgres_url, tmp_path):
    text = RELEASE.replace("wait: 3600", "wait: 0.1").replace("timeout: 86400", "timeout: 0.3")
    drain, outputs = playcall.Abort(), []

    async def note(report):
        if report.status == "ended":
            outputs.append(report.result.output)
            drain.abort()

    async with host.open_store(postgres_url) as store:
        await host.submit(store, host.prepare(playcall.loads(text), cwd=tmp_path))
        await host.run_worker(store, host.Settings(park_after=0), drain=drain, on_report=note)
    assert outputs == ["no answer"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("wait: 3600", "wait: -1", "from 0"),
        ("wait: 3600", "wait: 1h", "number"),
        ("wait: 3600", "wait: 1\n    timeout: 1", "takes no `timeout`"),
        ("timeout: 86400", "", "has no effect without `timeout`"),
        ("on_timeout: lapsed", "on_error: lapsed", "needs `on_timeout`"),
        ("on_timeout: lapsed", "on_timeout: lapse", "did you mean 'lapsed'"),
    ],
)
def test_a_slip_in_a_timer_is_a_fault(old, new, message):
    with pytest.raises(playcall.ValidationError, match=message):
        playcall.loads(RELEASE.replace(old, new))


def test_a_dry_run_takes_no_time_and_can_let_a_question_lapse(plan, tmp_path):
    words = "run", "rollout.yaml", "--dry-run", "--choose", "confirm=timeout", "--json"
    command = [sys.executable, "-m", "playcall", *words]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
    assert json.loads(done.stdout)["output"] == "no answer"


def test_a_detached_run_fires_its_own_timers(tmp_path):
    def command(*words):
        argv = [sys.executable, "-m", "playcall", *words, "--json"]
        return json.loads(subprocess.run(argv, cwd=tmp_path, capture_output=True).stdout)

    text = RELEASE.replace("wait: 3600", "wait: 0.1").replace("timeout: 86400", "timeout: 1")
    (tmp_path / "rollout.yaml").write_text(text)
    session = command("run", "rollout.yaml", "--detach")["sessionId"]
    with sync.open_store(host.default_store_path()) as store:
        updates = sync.subscribe(store, session)
        assert any(update.listing.status == "ended" for update in updates)
        assert sync.explain(store, session).report.result.output == "no answer"
