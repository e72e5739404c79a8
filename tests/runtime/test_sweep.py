"""Inject a fault at every point of a run that uses every kind of invocation and boundary."""

import contextlib
import itertools

import pytest
import trio
import trio.testing

import playcall
from playcall import Abort, PlaybookResult, Settled, Suspended
from playcall.testing import MemoryStore, ScriptedPorts, check_trace
from tests.runtime.kit import book, judge_by_reply
from tests.support.processes import running_in

PARENT = book("""
    plan: {role: coder, adjudicate: marker, prompt: Plan, timeout: 600, next: both}
    both:
      parallel:
        left: {role: coder, prompt: Left}
        right: {role: reviewer, prompt: Ask, restart: {attempts: 2, backoff: 0}}
        aside: {run: "exec sleep 0.005"}
      next: quick
    quick: {call: child, text: Quick, next: slow}
    slow: {call: child, text: Ask, next: gate}
    gate: {ask: Go on, outcomes: {go: {next: say}}}
    say: {captain: true, prompt: Say, next: end}
""")
FAN_OUTS = book("""
    plan: {each: [Ask, Left, Left], role: coder, prompt: "{{ item }}", concurrency: 2, next: race}
    race: {each: [1, 2, 3], role: reviewer, prompt: Left, join: any, concurrency: 2, next: kids}
    kids: {each: [Ask, Quick], call: child, concurrency: 1, next: aside}
    aside: {each: [1, 2], run: "exec sleep 0.005", into: got, next: end}
""")
CHILD = book('work: {role: coder, prompt: "{{ task }}", next: end}', id="child")


class Fault(Exception):
    pass


class Host(ScriptedPorts):
    """Runs children for real, and calls ``touch`` on the way into each port, sink and save."""

    def __init__(self, touch, cwd):
        async def play(call):
            if call.text == "Plan" or call.text.startswith("Plan\n"):
                return 'FSM-RESULT: {"guard": "done"}'
            return "Which?" if call.text == "Ask" else "Done."

        async def judge(call):
            return (
                {"type": "BOSS_REPLY"}
                if "is the message" in call.text
                else await judge_by_reply(call)
            )

        async def say(call):
            return "Said." if len(self.texts("captain")) > 1 else playcall.CaptainResult("error")

        players = {"coder": [play], "reviewer": [playcall.PlayerResult("error"), play]}
        super().__init__(players, judge=[judge], captain=[say], scripts={"aside": [0]})
        self.store = MemoryStore()
        self.abort = Abort()
        self.more = (
            {"cwd": cwd} if cwd else {"run_script": self.touched(self.run_script, touch, "port")}
        )
        self.store.save = self.touched(self.store.save, touch, "port")
        for name in (
            "call_player",
            "call_captain",
            "call_judge",
            "call_playbook",
            "dismiss_playbook",
        ):
            setattr(self, name, self.touched(getattr(self, name), touch, "port"))
        for name in ("emit_status", "emit_telemetry"):
            setattr(self, name, self.touched(getattr(self, name), touch, "sink"))

    @staticmethod
    def touched(method, touch, kind):
        async def wrapper(*args, **options):
            if kind == "sink":  # It records first, so that a trace is whole even if it then fails.
                await method(*args)
                await trio.lowlevel.checkpoint()
                return touch(kind)
            touch(kind)
            return await method(*args, **options)

        return wrapper

    async def call_playbook(self, request):
        identity = playcall.Identity(f"child of {request.call_id}", "child")
        async with contextlib.AsyncExitStack() as stack:
            child = await stack.enter_async_context(
                playcall.open_session(CHILD, self, identity=identity)
            )
            run = await child.handle_boss_input(request.text)
            if run.outcome != "quiescent":
                return Settled(PlaybookResult.of(identity, run))
            child.park()
        return Suspended(identity.session_id)

    async def advance(self, session, key):
        """Cross the next boundary, and return its outcome."""
        result, abort = session.result, self.abort
        if result.outcome == "failed":
            receipt = await session.apply(session.describe().actions[0].id, key, abort=abort)
            return receipt.run.outcome if receipt.run else receipt.error.name
        if call := result.pending_call:
            answer = PlaybookResult("ok", "child", call.child_session_id)
            return (await session.resume_playbook_call(call.call_id, answer, abort=abort)).outcome
        return (await session.handle_boss_input("go", abort=abort)).outcome


class Injection(trio.abc.Instrument):
    """Does its harm once, at the point with a given number."""

    def __init__(self, how, number):
        self.how, self.left = how, number
        self.armed = self.fired = False
        self.error = Fault(how)
        self.host = self.scope = None

    def reached(self):
        self.left -= self.armed
        if hit := self.armed and self.left == -1:
            self.fired, self.calls, self.events = True, len(self.host.calls), len(self.host.trace)
        return hit

    def before_task_step(self, task):
        if self.how == "abort" and self.reached():
            self.host.abort.abort(self.error)
        elif self.how == "cancel" and self.reached():
            self.scope.cancel()

    def touch(self, kind):
        if self.how == "raise" and self.reached():
            raise self.error
        if self.how == "reason" and kind == "sink" and self.reached():
            self.host.abort.abort(self.error)
            raise self.error

    async def cross(self, session, key):
        """Cross one boundary and return its outcome, or how it was raised or cancelled."""
        self.host.abort, self.scope, self.armed = Abort(), trio.CancelScope(), True
        try:
            with self.scope:
                return await self.host.advance(session, key)
            return "cancelled"
        except Fault:
            return "raised"
        finally:
            self.armed = False

    def check(self, session, outcome):
        host = self.host
        assert session.result.state.quiescent
        own = [
            it for it in host.trace[self.events :] if it["sessionId"] == session.identity.session_id
        ]
        if self.how == "raise":
            # An apply that has published its receipt leaves the error to the next boundary.
            late = any(event["type"] == "apply.finished" for event in host.trace[-1:])
            assert outcome in ("raised", "Fault") or late
            return
        assert len(host.calls) == self.calls, "a port was called after the abort"
        stopped = outcome in ("aborted", "cancelled", "raised", "Aborted", "Fault")
        # It is not lost unless the outcome outranks it, or was already being told.
        closing = all(it["type"] in ("boss.input.settled", "apply.finished") for it in own)
        assert stopped or outcome in ("terminal", "suspended") or closing
        if outcome == "raised":  # Only an action that was not accepted raises the reason.
            assert all(it["payload"].get("disposition", "rejected") == "rejected" for it in own)


async def sweep_once(how, number, cwd, playbook=PARENT):
    """Return the events that came before the fault, or None if the run was too short for it."""
    injection = Injection(how, number)
    injection.host = host = Host(injection.touch, cwd)
    tasks = trio.lowlevel.current_statistics().tasks_living
    trio.lowlevel.add_instrument(injection)
    async with playcall.open_session(playbook, host, store=host.store, **host.more) as session:
        for key in map(str, range(12)):
            fired = injection.fired
            outcome = await injection.cross(session, key)
            emitted = len(host.telemetry) + len(host.statuses)
            await trio.testing.wait_all_tasks_blocked()
            assert len(host.telemetry) + len(host.statuses) == emitted
            assert trio.lowlevel.current_statistics().tasks_living == tasks
            assert not cwd or not running_in(cwd)
            if injection.fired and not fired:
                injection.check(session, outcome)
            if session.result.success:
                break
        assert session.result.success
        own = session.identity.session_id
        session.park()
    trio.lowlevel.remove_instrument(injection)
    check_trace(host.trace)
    ended = [it for it in host.payloads("item.finished") if it["status"] == "succeeded"]
    assert len(ended) == len({(it["stateId"], it["item"]) for it in ended})
    assert sum(it["stateId"] != "race" for it in ended) == (7 if playbook is FAN_OUTS else 0)
    stored = host.store.trace
    assert stored == [event for event in host.trace if event["sessionId"] == own][: len(stored)]
    return host.trace[: injection.events] if injection.fired else None


@pytest.mark.parametrize("playbook", [PARENT, FAN_OUTS], ids=["steps", "fan-outs"])
@pytest.mark.parametrize("how", ["abort", "cancel", "raise", "reason"])
async def test_a_fault_at_any_point_settles_cleanly_and_the_session_goes_on(how, playbook):
    for number in itertools.count():
        if await sweep_once(how, number, None, playbook) is None:
            break
    assert number > 100


@pytest.mark.parametrize("how", ["abort", "cancel", "raise", "reason"])
async def test_a_fault_around_a_real_script_leaves_no_process(how, tmp_path):
    for number in itertools.count():
        before = await sweep_once(how, number, tmp_path)
        if any(event["type"] == "boss.input.settled" for event in before):
            break  # The script is in the first turn.


async def test_leaving_the_block_at_any_point_of_another_tasks_turn_settles_it_first():
    async def turns(host, session):
        with contextlib.suppress(playcall.SessionStateError, playcall.Aborted):
            while not session.result.success:
                await host.advance(session, str(len(host.trace)))

    for number in itertools.count():
        host = Host(lambda kind: None, None)
        session = playcall.open_session(PARENT, host, store=host.store, **host.more)
        async with trio.open_nursery() as nursery, session:
            nursery.start_soon(turns, host, session)
            for _ in range(number):
                await trio.lowlevel.checkpoint()
        check_trace(host.trace)
        assert host.trace[-1] == host.store.trace[-1]
        assert host.trace[-1]["type"] == "session.disposed"
        if host.trace[-1]["payload"]["state"]["status"] == "done":
            break
    assert number > 100
