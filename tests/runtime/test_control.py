import pytest
import trio

import playcall
from playcall import Abort, Action, PlayerResult
from tests.runtime.kit import (
    NESTED,
    ONE,
    aborting,
    book,
    forever,
    on_event,
    raising,
    running,
    team,
    through_json,
    types,
)

BROKEN = PlayerResult("error", error="no luck")
STATES = """
    plan:
      role: coder
      description: Planning
      prompt: Plan
      outcomes: {done: {verbatim: [notes], next: check}}
    check: {role: reviewer, description: Checking, prompt: "Check {{ notes }}", next: wrap}
    wrap: {run: x, next: end}
"""
STEPS = book(STATES, jumps=["plan", "check", "wrap"], visible=["notes"])


def failing(*later):
    return team(["the plan"], [BROKEN, *(later or ["fine"])], scripts={"wrap": [0]})


def ids(session):
    return [action.id for action in session.describe().actions]


async def test_describe_shows_only_what_is_declared_and_emits_nothing():
    async with running(STEPS, ports := failing()) as session:
        assert ids(session) == ["jump:plan"]
        await session.handle_boss_input("secret")
        emitted = len(ports.telemetry)
        view = session.describe()
        assert len(ports.telemetry) == emitted
    assert (view.context, view.last_error.message) == ({"notes": "the plan"}, "no luck")
    assert view.actions == (
        Action("resume:check", "Resume: Checking"),
        Action("retry:START", "Start over: Planning"),
        Action("jump:plan", "Jump to: Planning"),
        Action("jump:check", "Jump to: Checking"),
    )


async def test_nothing_is_offered_to_a_finished_or_suspended_session():
    for playbook in (ONE, NESTED):
        async with running(
            playbook, team(playbooks={"child": [playcall.Suspended("k")]})
        ) as session:
            await session.handle_boss_input("it")
            assert (ids(session), session.describe().context) == ([], None)


@pytest.mark.parametrize(
    ("action", "plans"), [("resume:check", 1), ("jump:check", 1), ("retry:START", 2)]
)
async def test_actions_survive_a_restore(action, plans):
    async with running(STEPS, ports := failing()) as session:
        await session.handle_boss_input("it")
        snapshot = through_json(session.park())
    async with running(STEPS, ports, snapshot=snapshot) as session:
        receipt = await session.apply(action, "key")
    assert (receipt.disposition, receipt.run.success) == ("executed", True)
    assert (len(ports.texts("coder")), ports.texts("reviewer")[-1]) == (plans, "Check the plan")
    details = {"actionId": action, "key": "key"}
    assert ports.payloads("apply.started") == [details | {"stateId": "failed"}]
    assert ports.payloads("apply.finished") == [details | playcall.to_json(receipt)]


async def test_without_an_input_field_a_retry_is_known_only_to_its_process():
    playbook = book(STATES, input=None)
    async with running(playbook, ports := failing()) as session:
        await session.handle_boss_input("go")
        assert ids(session) == ["resume:check", "retry:START"]
        snapshot = session.park()
    async with running(playbook, ports, snapshot=snapshot) as session:
        assert ids(session) == ["resume:check"]


async def test_an_accepted_key_runs_once_and_a_rejected_one_stays_free():
    async with running(STEPS, ports := failing(BROKEN)) as session:
        assert (await session.apply("resume:check", "key")).disposition == "rejected"
        await session.handle_boss_input("it")
        receipt = await session.apply("resume:check", "key")
        assert (receipt.disposition, receipt.error.message) == ("failed", "no luck")
        emitted = len(ports.telemetry)
        assert await session.apply("resume:check", "key") == receipt
        assert len(ports.telemetry) == emitted


@pytest.mark.parametrize("when", ["before", "in the sink"])
async def test_an_abort_before_acceptance_raises_its_reason_and_records_nothing(when):
    abort, reason = Abort(), OSError("stop")
    async with running(STEPS, ports := failing()) as session:
        await session.handle_boss_input("it")
        if when == "before":
            abort.abort(reason)
        else:
            on_event(ports, "apply.started", aborting(abort, reason))
        with pytest.raises(OSError, match="stop"):
            await session.apply("resume:check", "key", abort=abort)
        finishes = [payload["disposition"] for payload in ports.payloads("apply.finished")]
        assert finishes == ([] if when == "before" else ["rejected"])
        assert (await session.apply("resume:check", "key")).disposition == "executed"


async def test_after_acceptance_a_control_error_goes_into_the_receipt():
    async with running(STEPS, failing(OSError("down"), "fine")) as session:
        await session.handle_boss_input("it")
        assert (await session.apply("resume:check", "a")).error.name == "OSError"
        assert (await session.apply("resume:check", "b")).disposition == "executed"


async def test_an_accepted_action_returns_its_receipt_to_a_cancelled_caller(autojump_clock):
    async with running(STEPS, failing(forever)) as session:
        await session.handle_boss_input("it")
        with trio.move_on_after(1):
            receipt = await session.apply("resume:check", "key")
    assert (receipt.disposition, receipt.error.name) == ("failed", "Aborted")


async def test_a_sink_failure_after_publication_surfaces_at_the_next_boundary_only():
    ports = on_event(failing(), "apply.finished", raising(error := OSError("sink")))
    async with running(STEPS, ports) as session:
        await session.handle_boss_input("it")
        assert (await session.apply("resume:check", "key")).disposition == "executed"
        (abort := Abort()).abort(error)
        with pytest.raises(OSError, match="sink"):
            await session.handle_boss_input("next", abort=abort)
        assert (await session.handle_boss_input("next")).success


async def test_the_abort_reason_from_the_last_sink_is_dropped():
    abort = Abort()
    async with running(
        STEPS, on_event(ports := failing(), "apply.finished", aborting(abort, OSError()))
    ) as session:
        await session.handle_boss_input("it")
        assert (await session.apply("resume:check", "key", abort=abort)).disposition == "executed"
    assert types(ports)[-1] == "session.disposed"


async def test_the_abort_reason_from_a_sink_before_the_receipt_is_folded_into_it():
    abort, reason = Abort(), OSError("gone")
    async with running(ONE, ports := team([BROKEN, "fine"])) as session:
        await session.handle_boss_input("it")
        record = ports.emit_status

        async def emit_status(message, data):
            await (aborting(abort, reason)() if message == "→ done" else record(message, data))

        ports.emit_status = emit_status
        receipt = await session.apply("resume:work", "key", abort=abort)
        assert (receipt.disposition, receipt.error.message) == ("failed", "gone")
        assert session.result.success
    assert ports.payloads("apply.finished")[0]["disposition"] == "failed"


async def test_changing_a_receipt_does_not_change_the_one_that_is_repeated():
    playbook = book("""
        work: {role: coder, prompt: x, next: end}
        end: {final: success, output: [kept]}
    """)
    async with running(playbook, team([BROKEN, "fine"])) as session:
        await session.handle_boss_input("it")
        for _ in range(3):
            assert (await session.apply("resume:work", "key")).run.output.pop() == "kept"


async def test_a_caller_that_is_cancelled_before_acceptance_gets_its_cancellation():
    async with running(STEPS, failing()) as session:
        await session.handle_boss_input("it")
        with trio.CancelScope() as scope:
            scope.cancel()
            await session.apply("resume:check", "key")
        assert scope.cancelled_caught
        assert (await session.apply("resume:check", "key")).disposition == "executed"


async def test_no_retry_is_offered_once_the_input_field_is_blank():
    playbook = book("""
        plan:
          role: coder
          description: Planning
          prompt: x
          outcomes: {done: {fields: {task: The new task}, next: check}}
        check: {role: reviewer, prompt: x, next: end}
    """)
    ports = team(reviewer=[BROKEN], judge=[{"guard": "done", "task": " "}])
    async with running(playbook, ports) as session:
        await session.handle_boss_input("it")
        assert ids(session) == ["resume:check"]
