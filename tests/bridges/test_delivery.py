"""Emissions travel with the next call of an agent, and a host cannot tell but by the speed."""

import asyncio
import contextlib
import gc
import time
import weakref
from types import SimpleNamespace

import pytest
import trio

import playcall
from playcall import aio, sync
from playcall import host as hosting
from playcall.supervision import shield
from playcall.testing import check_trace
from tests.bridges.books import DONE, OK, ONE, book


def chain(second):
    return playcall.loads(
        "schema: 1\nid: two\nroles: [a]\ninput: task\nstart: one\nstates:\n"
        "  one: {role: a, prompt: '{{ task }}', next: two}\n"
        f"  two: {{{second}, next: done}}\n  done: {{final: success}}\n"
    )


TWO = chain("role: a, prompt: again")


class Plain(sync.Ports):
    """Logs all that reaches it, and calls ``react`` with each entry."""

    def __init__(self, react=lambda entry: None):
        self.react, self.log, self.trace = react, [], []

    def note(self, entry):
        self.log.append(entry)
        return self.react(entry)

    def call_player(self, role, prompt, *, resume):
        self.note(f"WORK {playcall.current_call().call_id}")
        return OK

    def call_judge(self, prompt):
        self.note(f"WORK {playcall.current_call().call_id}")
        return DONE

    def run_script(self, request):
        self.note("WORK script")
        return playcall.ScriptResult(0, "")

    def emit_status(self, message, data):
        self.note(message)

    def emit_telemetry(self, topic, payload):
        with pytest.raises(RuntimeError, match="only inside"):
            playcall.current_call()
        if topic == "playbook.trace":
            self.trace.append(payload)
        self.note(payload.get("type", topic))

    @property
    def work(self):
        return [entry for entry in self.log if entry.startswith("WORK")]


class Failing(Plain):
    """Raises the entry's number at each entry from ``at`` on."""

    def __init__(self, at):
        super().__init__()
        self.at = at

    def note(self, entry):
        super().note(entry)
        if len(self.log) > self.at:
            raise LookupError(len(self.log) - 1)


class Awaited:
    def __init__(self, plain):
        self.plain = plain

    def __getattr__(self, name):
        async def port(*args, **kwargs):
            return getattr(self.plain, name)(*args, **kwargs)

        return port


def run(interface, playbook, host, abort=None):
    async def main(module):
        ports = Awaited(host)
        async with module.open_session(playbook, ports, run_script=ports.run_script) as session:
            return await session.handle_boss_input("go", abort=abort)

    if interface == "sync":
        with sync.open_session(playbook, host, run_script=host.run_script) as session:
            return session.handle_boss_input("go", abort=abort)
    return asyncio.run(main(aio)) if interface == "aio" else trio.run(main, playcall)


def log_on_trio(playbook):
    host = Plain()
    assert run("trio", playbook, host).success
    return host.log


bridges = pytest.mark.parametrize("interface", ["aio", "sync"])
SECONDS = ["role: a, prompt: again", "role: a, prompt: x, timeout: 600", "run: 'true'"]


@bridges
@pytest.mark.parametrize("second", SECONDS)
def test_events_and_work_come_in_the_same_order_as_on_trio(interface, second):
    assert run(interface, chain(second), host := Plain()).success
    assert host.log == log_on_trio(chain(second))


@bridges
@pytest.mark.parametrize("second", SECONDS)
def test_no_work_follows_a_sinks_error_and_no_event_is_lost(interface, second):
    whole = log_on_trio(playbook := chain(second))
    for at in range(len(whole)):
        host = Failing(at)
        with pytest.raises((LookupError, ExceptionGroup)) as raised:
            run(interface, playbook, host)
        assert host.log[: at + 1] == whole[: at + 1]
        assert not any(entry.startswith("WORK") for entry in host.log[at + 1 :])
        # The disposal fails too, with the call's error as its context.
        assert (raised.value.__context__ or raised.value).args == (at,)
        check_trace(host.trace)


@bridges
def test_no_work_follows_an_abort_by_a_sink(interface):
    whole = log_on_trio(TWO)
    for at in range(whole.index("boss.input.received"), whole.index("WORK judge-2")):
        abort = aio.Abort()
        host = Plain(lambda _, at=at, abort=abort: len(host.log) > at and abort.abort())  # noqa: B023
        assert run(interface, TWO, host, abort).outcome == "aborted"
        assert not any(entry.startswith("WORK") for entry in host.log[at + 1 :])
        check_trace(host.trace)


def test_no_work_follows_a_sink_that_cancels_the_caller():
    host = Plain(lambda entry: entry == "judge.call.started" and caller[0].cancel())
    caller = []

    async def main():
        caller.append(asyncio.current_task())
        async with aio.open_session(TWO, Awaited(host)) as session:
            with pytest.raises(asyncio.CancelledError):
                await session.handle_boss_input("go")

    asyncio.run(main())
    assert host.work == ["WORK player-1"]
    check_trace(host.trace)


@bridges
def test_events_are_heard_before_a_wait_and_before_the_pause_of_a_restart(interface):
    abort = aio.Abort()
    host = Plain(lambda entry: entry.startswith("Waiting") and abort.abort())
    assert run(interface, chain("wait: 3000"), host, abort).outcome == "aborted"

    abort = aio.Abort()
    host = Plain(lambda entry: entry.startswith("Starting attempt") and abort.abort())
    host.call_player = lambda *_, **__: playcall.PlayerResult("error", error="down")
    playbook = book("role: a, prompt: x, restart: {attempts: 2, backoff: 3000}")
    assert run(interface, playbook, host, abort).outcome == "aborted"


@bridges
def test_a_slow_sink_does_not_use_up_the_timeout_but_slow_work_does(interface):
    def outcome(slow, timeout):
        host = Plain(lambda entry: entry == slow and time.sleep(1.5 * timeout))
        return run(interface, book(f"role: a, prompt: x, timeout: {timeout}"), host)

    # A busy machine can use up a short timeout by itself.
    assert any(outcome("player.call.started", timeout).success for timeout in (0.2, 2, 20))
    assert any(
        "timed out" in (result.error.message if result.error else "")
        for result in (outcome("WORK player-1", timeout) for timeout in (0.2, 2, 20))
    )


@pytest.mark.parametrize("stuck", [False, True])
def test_an_abort_spares_a_sink_until_the_grace_is_over(stuck, monkeypatch):
    host, abort = Plain(), aio.Abort()
    if stuck:
        monkeypatch.setattr(shield, "GRACE", 0.01)
        monkeypatch.setattr(shield, "_MIN_GRACE", 0.1)

    class Slow(Awaited):
        async def emit_telemetry(self, topic, payload):
            host.emit_telemetry(topic, payload)
            if payload.get("type") == "player.call.finished":
                abort.abort()
                await asyncio.sleep(3000 if stuck else 0.1)
                host.note("spared")

    async def main():
        async with aio.open_session(ONE, Slow(host)) as session:
            with pytest.raises(playcall.EmissionTimeout) if stuck else contextlib.nullcontext():
                assert (await session.handle_boss_input("go", abort=abort)).outcome == "aborted"

    asyncio.run(main())
    assert ("spared" in host.log, host.work) == (not stuck, ["WORK player-1"])
    check_trace(host.trace)


def test_a_trio_port_among_plain_ones_keeps_its_place():
    class Mixed(Plain):
        async def call_judge(self, prompt):
            await trio.lowlevel.checkpoint()
            return super().call_judge(prompt)

    assert run("sync", TWO, host := Mixed()).success
    assert host.log == log_on_trio(TWO)


@bridges
def test_a_closed_session_is_freed_without_the_garbage_collector(interface):
    host = Plain()
    host.emit_telemetry = lambda *_: None
    freed = weakref.ref(host)
    gc.disable()
    try:
        assert run(interface, TWO, host).success
        del host
        assert freed() is None
    finally:
        gc.enable()


def test_a_cancelled_asyncio_session_is_freed_without_the_garbage_collector():
    class Hanging(aio.Ports):
        async def call_player(self, role, prompt, *, resume):
            asyncio.get_running_loop().call_soon(time_limit.reschedule, 0)
            await asyncio.Event().wait()

    async def main(ports):
        nonlocal time_limit
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(None) as time_limit, aio.open_session(TWO, ports) as session:
                await session.handle_boss_input("go")
        return time_limit.expired()

    time_limit, freed = None, weakref.ref(host := Hanging())
    gc.disable()
    try:
        assert asyncio.run(main(host))
        del host
        assert freed() is None
    finally:
        gc.enable()


def run_hosted(interface, host, folder, heard=("status", "telemetry", "call_started")):
    def agent(turn):
        host.note("WORK")
        return DONE

    methods = {
        "status": lambda message, data: host.note(message),
        "telemetry": lambda topic, payload: host.note(payload.get("type", topic)),
        "call_started": lambda call: host.note(f"starting {call.call_id}"),
    }
    plain, observer = SimpleNamespace(**methods), hosting.Observer()
    for name in heard:
        setattr(observer, name, getattr(plain if interface == "sync" else Awaited(plain), name))
    plan = hosting.prepare(TWO, players={"a": agent}, captain=agent, cwd=folder)
    settings = hosting.Settings(observer=observer)

    async def main(module):
        async with module.open_run(plan, settings) as run:
            return await run.start("go")

    if interface == "sync":
        with sync.open_run(plan, settings) as run:
            return run.start("go")
    return asyncio.run(main(aio)) if interface == "aio" else trio.run(main, hosting)


@bridges
@pytest.mark.parametrize("heard", [("status",), ("status", "telemetry", "call_started")])
def test_an_observer_hears_the_same_as_on_trio(interface, heard, tmp_path):
    here, there = Plain(), Plain()
    assert run_hosted(interface, here, tmp_path, heard).status == "succeeded"
    assert run_hosted("trio", there, tmp_path, heard).status == "succeeded"
    assert here.log == there.log


@bridges
def test_no_work_follows_an_observers_error(interface, tmp_path):
    run_hosted("trio", whole := Plain(), tmp_path)
    for at in range(whole.log.index("boss.input.received"), whole.log.index("starting judge-2")):
        host = Plain()
        host.react = lambda _, log=host.log, at=at: len(log) == at + 1 and 1 / 0
        if whole.log[at] != "WORK":
            with contextlib.suppress(ZeroDivisionError):
                assert run_hosted(interface, host, tmp_path).status == "failed"
            assert "WORK" not in host.log[at:]


def test_an_observer_hears_that_a_playbook_was_edited_since_its_run_began(tmp_path):
    class Watcher(hosting.Observer):
        def status(self, message, data):
            heard.append(message)

    heard, file = [], tmp_path / "ask.yaml"
    text = "schema: 1\nid: ask\nstart: q\nstates:\n  q: {ask: Sure, next: z}\n  z: {final: success}"
    file.write_text(text)
    with sync.open_store(tmp_path / "db") as store:
        with sync.open_run(hosting.prepare(file, cwd=tmp_path), store=store) as run:
            session = run.start("go").session_id
        file.write_text(text.replace("Sure", "Certain"))
        with sync.reopen_run(store, session, settings=hosting.Settings(observer=Watcher())) as run:
            run.reply("yes")
    assert any("has changed" in message for message in heard)


@bridges
def test_steps_that_fail_before_their_port_are_heard_as_they_fail(interface):
    playbook = book("role: a, prompt: '{{ task.key }}', on_error: work, max_visits: 50")
    heard = {}
    for name, abort in ("trio", playcall.Abort()), (interface, aio.Abort()):
        host = heard[name] = Plain()
        host.react = lambda _, log=host.log, abort=abort: len(log) > 20 and abort.abort()
        assert run(name, playbook, host, abort).outcome == "aborted"
    assert heard[interface].log == heard["trio"].log


def test_a_plain_script_runner_is_not_begun_after_an_abort(tmp_path):
    class Stopping(hosting.Observer):
        def script_started(self, request):
            abort.abort()

    host, abort = Plain(), sync.Abort()
    settings = hosting.Settings(observer=Stopping(), run_script=host.run_script)
    playbook = playcall.loads(
        "schema: 1\nid: s\nstart: s\nstates:\n  s: {run: 'true', next: z}\n  z: {final: success}"
    )
    with sync.open_run(hosting.prepare(playbook, cwd=tmp_path), settings) as hosted:
        assert hosted.start("go", abort=abort).status == "aborted"
    assert not host.work
