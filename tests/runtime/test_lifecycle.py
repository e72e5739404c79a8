import contextlib
import gc
import math
import weakref
from functools import partial

import pytest
import trio
import trio.testing

import playcall
from playcall import Identity, SessionStateError
from playcall.testing import MemoryStore, check_trace
from tests.runtime.kit import (
    NESTED,
    ONE,
    PAIR,
    book,
    child_result,
    endings,
    forever,
    on_event,
    raising,
    run,
    running,
    team,
    types,
)


@pytest.mark.parametrize(
    "arguments",
    [
        ("", "book"),
        ("a", "book", "b"),
        ("a", "book", "a", "parent", "call"),
        ("a", "book", "root", None, "call", 1),
        ("a", "book", "a", "parent", "call", 1),
        ("a", "book", "root", "a", "call", 1),
        ("a", "book", "a", None, None, True),
    ],
)
def test_an_inconsistent_identity_is_refused(arguments):
    with pytest.raises(ValueError, match=r"identity|session"):
        Identity(*arguments)


def test_another_playbooks_identity_is_refused():
    with pytest.raises(ValueError, match="other"):
        playcall.open_session(ONE, team(), identity=Identity("a", "other"))


async def test_every_event_carries_the_identity():
    await run(ONE, ports := team(), identity=(child := Identity("a", "book", "r", "p", "c", 2)))
    assert all(playcall.to_json(child).items() <= event.items() for event in ports.trace)


async def test_a_session_is_usable_only_inside_its_one_block():
    session = playcall.open_session(ONE, ports := team())
    with pytest.raises(SessionStateError, match="not started"):
        await session.handle_boss_input("it")
    async with session:
        with pytest.raises(SessionStateError, match="only once"):
            await session.__aenter__()
    with pytest.raises(SessionStateError, match="closed"):
        session.describe()
    assert session.export_snapshot() is None
    assert types(ports) == ["session.started", "fsm.transition", "session.disposed"]


async def test_nothing_else_can_be_done_during_a_boundary():
    async def meddle(call):
        for attempt in (
            session.dispose,
            lambda: session.handle_boss_input("x"),
            lambda: session.apply("a", "k"),
            session.describe,
            session.park,
        ):
            with pytest.raises(SessionStateError, match="busy"):
                await attempt()
        assert session.export_snapshot() is None
        return "x"

    async with running(ONE, team([meddle])) as session:
        assert (await session.handle_boss_input("it")).success


async def test_between_boundaries_there_is_no_nursery_to_wrap_an_exception():
    async def fail_inside():
        async with playcall.open_session(ONE, team()) as session:
            await session.handle_boss_input("it")
            assert trio.lowlevel.current_task().child_nurseries == nurseries
            raise KeyError("mine")

    nurseries = trio.lowlevel.current_task().child_nurseries
    with pytest.raises(KeyError):
        await fail_inside()


async def test_leaving_the_block_aborts_and_awaits_a_boundary_in_another_task():
    results = []

    async def turn():
        results.append(await session.handle_boss_input("it"))

    async with trio.open_nursery() as nursery, running(ONE, ports := team([forever])) as session:
        nursery.start_soon(turn)
        await trio.testing.wait_all_tasks_blocked()
    assert [result.error.message for result in results] == ["the session was closed"]
    assert (endings(ports, "player"), types(ports)[-1]) == (["aborted"], "session.disposed")


@pytest.mark.parametrize("kind", ["session.started", "fsm.transition"])
async def test_a_failed_start_is_disposed_once_and_a_retry_begins_anew(kind):
    ports = on_event(team(), kind, raising(OSError("start")))
    on_event(ports, "session.disposed", raising(KeyError("dispose")))
    session = playcall.open_session(ONE, ports)
    with pytest.raises(OSError, match="start"):
        await session.__aenter__()
    assert types(ports)[-2:] == [kind, "session.disposed"]
    ports.telemetry.clear()
    async with session:
        assert (await session.handle_boss_input("it")).success
    check_trace(ports.trace)


async def test_disposal_happens_once_and_every_caller_waits_for_it(autojump_clock):
    times = []

    async def dispose():
        await session.dispose()
        times.append(trio.current_time())

    ports = on_event(team(), "session.disposed", partial(trio.sleep, 100))
    async with running(ONE, ports) as session, trio.open_nursery() as nursery:
        nursery.start_soon(dispose)
        nursery.start_soon(dispose)
    assert (times, types(ports).count("session.disposed")) == ([100, 100], 1)


async def test_several_failures_of_disposal_are_raised_together():
    ports = team(playbooks={"child": [playcall.Suspended("kid")]})
    ports.dismiss_playbook = raising(OSError("child"))
    on_event(ports, "session.disposed", raising(KeyError("sink")))
    with pytest.RaisesGroup(OSError, KeyError):
        await run(NESTED, ports)


async def test_a_cancelled_block_still_disposes():
    with trio.CancelScope() as scope:
        async with playcall.open_session(ONE, ports := team()):
            scope.cancel()
            await trio.sleep_forever()
    assert types(ports)[-1] == "session.disposed"


OPTIONS = book('a: {role: coder, prompt: "{{ options.tags }}", next: end}', options={"tags": []})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"other": 1}, "options.other"),
        ({"tags": [1, float("nan")]}, r"options.tags.*\[1\]"),
        ({"tags": [{1: "a"}]}, r"options.tags.*\[0\]"),
        ({"tags": [{"a": (1,)}]}, r"options.tags.*\[0\].a"),
    ],
)
def test_an_option_that_is_undeclared_or_not_json_is_refused_with_its_path(options, message):
    with pytest.raises(ValueError, match=message):
        playcall.open_session(OPTIONS, team(), options=options)


def test_a_childs_output_that_json_cannot_hold_is_refused_with_its_path():
    (loop := []).append(loop)
    for output, message in [({"a": [b"x"]}, r"output.a\[0\]"), (loop, "contains itself")]:
        with pytest.raises(playcall.NotJsonError, match=message):
            playcall.PlaybookResult("ok", "child", "kid", output=output)


async def test_text_that_is_not_unicode_is_refused_before_anything_happens():
    with pytest.raises(playcall.NotJsonError, match="the Boss's text"):
        await run(ONE, ports := team(), "a\udc80")
    assert "boss.input.received" not in types(ports)


async def test_options_are_copied():
    options = {"tags": ["a"]}
    async with running(OPTIONS, ports := team(), options=options) as session:
        options["tags"].append("b")
        await session.handle_boss_input("it")
    assert ports.texts("coder") == ['["a"]']


async def test_a_finished_session_is_freed_without_the_garbage_collector():
    gc.disable()
    try:
        async with playcall.open_session(ONE, ports := team()) as session:
            await session.handle_boss_input("it")
        ports = weakref.ref(ports)
        del session
        await trio.lowlevel.checkpoint()
        assert ports() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("entry", [forever, ValueError, playcall.WorkflowError])
async def test_a_session_that_failed_is_freed_without_the_garbage_collector(entry, autojump_clock):
    async def play(call):
        if entry is forever:
            await forever(call)
        raise entry

    gc.disable()
    try:
        with contextlib.suppress(ValueError), trio.move_on_after(1):
            await run(PAIR, ports := team([play]))
        ports = weakref.ref(ports)
        await trio.lowlevel.checkpoint()
        assert ports() is None
    finally:
        gc.enable()


async def test_text_of_a_subclass_of_str_is_taken_as_plain_text():
    class Text(str):
        __slots__ = ()

    ports, store = team([playcall.PlayerResult("ok", Text("coded"), Text("token"))]), MemoryStore()
    bindings = {role: playcall.RoleBinding(Text(role), Text(role)) for role in PAIR.roles}
    identity = Identity(Text("me"), "book")
    result = await run(
        PAIR, ports, Text("it"), store=store, identity=identity, role_bindings=bindings
    )
    assert (result.output, store.trace) == (["coded", "reviewed"], ports.trace)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: playcall.ScriptResult("0"), "exit status is a whole number"),
        (lambda: Identity("\udc80", "book"), "session_id is not valid Unicode"),
        (lambda: child_result(error=playcall.ErrorInfo("E", "\udc80")), "message is not valid"),
        (
            lambda: child_result(state=playcall.StateDescriptor(math.nan, (), (), "done", True)),
            "state.value is not a finite number",
        ),
    ],
)
def test_a_value_that_no_trace_could_hold_is_refused_when_it_is_built(build, message):
    with pytest.raises(playcall.PlaycallError, match=message):
        build()


async def test_a_start_that_is_cancelled_is_disposed_and_never_enters_the_block():
    with trio.CancelScope() as scope:
        scope.cancel()
        async with playcall.open_session(ONE, ports := team()):
            pytest.fail("the block was entered")
    assert ports.trace[-1]["type"] == "session.disposed"


async def test_bindings_are_copied():
    bindings = {"coder": playcall.RoleBinding("dev", "model")}
    session = playcall.open_session(ONE, ports := team(), role_bindings=bindings)
    bindings.clear()
    async with session:
        await session.handle_boss_input("it")
    assert ports.payloads("player.call.started")[0]["playerId"] == "dev"
