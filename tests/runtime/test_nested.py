import pytest
import trio

import playcall
from playcall import Abort, ErrorInfo, PendingCall, PlaybookResult, Settled, Suspended
from tests.runtime.kit import NESTED, book, child_result, endings, run, running, team, types

PENDING = PendingCall("playbook-1", "child", "kid")


def parent(*answers, **more):
    ports = team(playbooks={"child": answers or [Suspended("kid")]}, **more)
    ports.dismissed = []

    async def dismiss_playbook(call):
        ports.dismissed.append((call, endings(ports, "playbook")))

    ports.dismiss_playbook = dismiss_playbook
    return ports


async def test_a_settled_child_gives_its_output():
    ports = parent(Settled(child_result(output={"n": [1]})))
    assert (await run(NESTED, ports)).output == {"n": [1]}
    assert ports.texts("child") == ["Help with it"]
    assert ports.payloads("fsm.transition")[1]["state"]["tags"] == ["playbook.suspended"]


@pytest.mark.parametrize("status", ["error", "aborted"])
async def test_a_child_that_did_not_succeed_is_a_workflow_failure(status):
    answer = Settled(child_result(status, error=ErrorInfo("Oops", "it broke")))
    assert (await run(NESTED, parent(answer))).error == ErrorInfo("Oops", "it broke")


async def test_a_childs_failure_final_is_an_error_whose_output_on_error_can_read():
    child = book(
        "bad: {final: failure, description: No deal., output: [1]}", id="child", input=None
    )
    ended = await run(child, team())
    result = PlaybookResult.of(playcall.Identity("kid", "child"), ended)
    playbook = book("""
        sub: {call: child, into: got, on_error: bad, next: end}
        bad: {final: failure, output: ["{{ got }}", "{{ lastError.message }}"]}
    """)
    assert (await run(playbook, ports := parent(Settled(result)))).output == [[1], "No deal."]
    assert ports.texts("child") == ["it"]


@pytest.mark.parametrize(
    ("target", "text", "message"),
    [(" ", "x", "blank"), ("book", "x", "itself"), ("child", " ", "blank")],
)
async def test_a_dynamic_call_is_checked_before_the_port(target, text, message):
    playbook = book(
        'sub: {call: "{{ target }}", text: "{{ text }}", next: end}',
        context={"target": target, "text": text},
    )
    assert message in (await run(playbook, ports := parent())).error.message
    assert "playbook.call.started" not in types(ports)


@pytest.mark.parametrize(
    "answer",
    [child_result(), Settled(PlaybookResult("ok", "other", "kid")), Settled({}), Suspended(" ")],
)
async def test_a_malformed_or_mismatched_answer_is_a_control_error(answer):
    with pytest.raises(playcall.PortError):
        await run(NESTED, ports := parent(answer))
    assert endings(ports, "playbook") == ["error"]


async def test_a_resume_continues_the_calls_turn_and_finishes_it_before_the_transition():
    async with running(NESTED, ports := parent()) as session:
        result = await session.handle_boss_input("it")
        assert (result.outcome, result.pending_call) == ("suspended", PENDING)
        await session.handle_boss_input("")
        before = len(ports.trace)
        assert (
            await session.resume_playbook_call("playbook-1", child_result(output=5))
        ).output == 5
        assert [(event["type"], event["turnId"]) for event in ports.trace[before:]] == [
            ("playbook.call.finished", 1),
            ("fsm.transition", 1),
            ("status.emitted", 1),
        ]


@pytest.mark.parametrize(
    "ids",
    [("playbook-2", "child", "kid"), ("playbook-1", "x", "kid"), ("playbook-1", "child", "x")],
)
async def test_a_resume_of_anything_but_the_pending_call_changes_nothing(ids):
    async with running(NESTED, parent()) as session:
        await session.handle_boss_input("it")
        snapshot = session.export_snapshot()
        with pytest.raises(playcall.SessionStateError):
            await session.resume_playbook_call(ids[0], PlaybookResult("ok", *ids[1:]))
        assert session.export_snapshot() == snapshot


async def test_a_resume_that_is_already_aborted_leaves_the_call_pending():
    (abort := Abort()).abort()
    async with running(NESTED, ports := parent()) as session:
        await session.handle_boss_input("it")
        result = await session.resume_playbook_call("playbook-1", child_result(), abort=abort)
        assert (result.outcome, endings(ports, "playbook")) == ("aborted", [])
        assert (await session.resume_playbook_call("playbook-1", child_result())).success


async def test_a_child_that_parks_after_an_abort_is_awaited_and_dismissed(autojump_clock):
    abort = Abort()

    async def slow(call):
        abort.abort()
        with trio.CancelScope(shield=True):
            await trio.sleep(5)
        return Suspended("kid")

    assert (await run(NESTED, ports := parent(slow), abort=abort)).outcome == "aborted"
    assert (endings(ports, "playbook"), trio.current_time()) == (["aborted"], 5)
    assert ports.dismissed == [(PENDING, [])]


async def test_disposal_ends_the_child_then_the_call_then_the_session():
    await run(NESTED, ports := parent())
    assert ports.dismissed == [(PENDING, [])]
    assert types(ports)[-2:] == ["playbook.call.finished", "session.disposed"]
    assert endings(ports, "playbook") == ["aborted"]
    assert ports.payloads("session.disposed")[0]["state"]["status"] == "stopped"


async def test_a_failed_dismissal_is_raised_after_the_rest_of_disposal():
    ports = parent()

    async def dismiss_playbook(call):
        raise OSError("stuck")

    ports.dismiss_playbook = dismiss_playbook
    with pytest.raises(OSError, match="stuck"):
        await run(NESTED, ports)
    assert (endings(ports, "playbook"), types(ports)[-1]) == (["error"], "session.disposed")


async def test_a_fresh_directive_settles_the_pending_call_as_aborted():
    ports = parent(Suspended("kid"), Settled(child_result()), judge=[{"type": "START"}])
    async with running(NESTED, ports) as session:
        await session.handle_boss_input("old")
        assert (await session.handle_boss_input("new")).success
    assert endings(ports, "playbook") == ["aborted", "ok"]
    assert ports.dismissed == [(PENDING, [])]


async def test_a_step_keeps_its_child_after_an_abort_and_gets_a_new_one_after_a_failure():
    abort, children = Abort(), []

    async def call_playbook(request):
        children.append(session.identity.child(request).session_id)
        abort.abort()
        return Settled(child_result("error"))

    (ports := parent()).call_playbook = call_playbook
    async with running(NESTED, ports) as session:
        await session.handle_boss_input("it", abort=abort)
        assert session.describe().stopped_calls == (children[0],)
        await session.apply("resume:sub", "first")
        await session.apply("resume:sub", "second")
    assert children[0] == children[1] != children[2]


@pytest.mark.parametrize("aborted", [False, True])
async def test_playbooks_that_call_each_other_stop_at_a_depth_that_an_abort_reaches(aborted):
    books = {
        "a": book("sub: {call: b, next: end}", id="a"),
        "b": book("sub: {call: a, next: end}", id="b"),
    }
    abort, depths = Abort(), []

    class Level(playcall.Ports):
        async def play(self, identity, abort=None):
            self.identity = identity
            playbook = books[identity.playbook_id]
            async with playcall.open_session(playbook, self, identity=identity) as session:
                return await session.handle_boss_input("it", abort=abort)

        async def call_playbook(self, request):
            depths.append(self.identity.depth)
            if aborted and self.identity.depth == 64:
                abort.abort("enough")
                await trio.sleep_forever()
            child = self.identity.child(request)
            return Settled(PlaybookResult.of(child, await Level().play(child)))

    result = await Level().play(playcall.Identity.root("a"), abort)
    message = "enough" if aborted else "playbooks are nested over 64 deep"
    assert (result.error.message, max(depths)) == (message, 64)


async def test_a_fresh_task_never_finds_the_child_of_an_earlier_one():
    steps = []

    class Parent(playcall.Ports):
        async def call_playbook(self, request):
            steps.append(request.step_id)
            return Settled(child_result())

    async with playcall.open_session(NESTED, Parent()) as session:
        await session.handle_boss_input("one")
        await session.handle_boss_input("two")
    assert len(set(steps)) == 2


async def test_changing_a_childs_output_afterwards_changes_nothing():
    result = child_result(output=["kept"])
    async with running(NESTED, parent(Settled(result))) as session:
        await session.handle_boss_input("it")
        result.output.clear()
        assert session.result.output == ["kept"]
