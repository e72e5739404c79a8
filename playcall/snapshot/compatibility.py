"""Whether a saved session can go on in a playbook that may have been edited since."""

from msgspec.structs import replace

from playcall.files import did_you_mean
from playcall.machine.each import EachState
from playcall.machine.playbook import Playbook
from playcall.machine.position import Position, Step, StepKey
from playcall.machine.states import (
    OPTIONS,
    READY,
    AgentState,
    AskState,
    FinalState,
)
from playcall.machine.wait import WaitState
from playcall.ports.errors import SnapshotError
from playcall.snapshot.saved import SavedSession


def reconcile(playbook: Playbook, saved: SavedSession) -> SavedSession:
    """Return ``saved`` with the defaults of any new fields, or say what no longer fits."""
    position = saved.position
    if saved.identity.playbook_id != playbook.id:
        raise SnapshotError(
            f"the session is of the playbook {saved.identity.playbook_id!r}, not {playbook.id!r}"
        )
    options = position.context.get(OPTIONS)
    if not isinstance(options, dict):
        raise SnapshotError("the saved context has lost its options")
    fields = set(position.context).union(*(step.staged or () for step in position.steps.values()))
    for kind, names, known in (
        ("state", {position.at} - {READY}, playbook.states),
        ("context field", fields - {OPTIONS}, playbook.fields),
        ("option", options, playbook.options),
        ("role", saved.tokens, playbook.roles),
    ):
        for name in sorted(name for name in names if name not in known):
            hint = f" ({hint})" if (hint := did_you_mean(name, known)) else ""
            raise SnapshotError(f"{playbook.id} has no {kind} {name!r} to restore{hint}")

    expected = _expected_steps(playbook, position)
    if (
        expected is None
        or set(expected) != position.steps.keys()
        or not _phase_agrees_with_steps(position)
    ):
        raise _changed(position.at)
    for key, step in position.steps.items():
        if step.key != key:
            raise _changed(key)
    for step in position.unfinished_steps():
        if not _step_fits(playbook, step):
            raise _changed(step.key)
    return replace(
        saved,
        position=replace(
            position,
            steps={key: position.steps[key] for key in map(StepKey, expected)},
            context={
                **playbook.context,
                **position.context,
                OPTIONS: {**playbook.options, **options},
            },
        ),
    )


def _expected_steps(playbook: Playbook, position: Position) -> list[str] | None:
    """The steps that the position must have, or ``None`` if its phase does not suit its state."""
    state = playbook.states.get(position.at)
    if state is None or position.phase == "ready":
        return [] if state is None and position.phase == "ready" else None
    if isinstance(state, FinalState) or position.phase == "done":
        return [] if isinstance(state, FinalState) and position.phase == "done" else None
    if position.phase == "sleeping" and not isinstance(state, WaitState):
        return None
    if isinstance(state, EachState):
        return list(position.steps) if _items_fit(position) else None
    return None if position.fan else list(state.branches) or [position.at]


def _items_fit(position: Position) -> bool:
    if (fan := position.fan) is None:
        return not position.steps
    steps = position.unfinished_steps()
    begun = {step.item for step in steps} | {item.index for item in fan.items}
    return (
        begun == set(range(fan.started))
        and fan.started <= len(fan.values)
        and all(step.state_id == position.at for step in steps)
    )


def _phase_agrees_with_steps(position: Position) -> bool:
    steps = position.unfinished_steps()
    has_child = any(step.child for step in steps)
    if position.phase == "suspended":
        return has_child
    return (position.forked or not has_child) and (
        position.phase != "waiting" or any(step.waiting for step in steps)
    )


def _step_fits(playbook: Playbook, step: Step) -> bool:
    state = playbook.working[step.state_id]
    if step.child and not state.nests:
        return False
    if isinstance(state, AskState):
        return step.question is not None and step.reply == step.answer
    return isinstance(state, AgentState) or (step.question is None and step.reply is None)


def _changed(state_id: str) -> SnapshotError:
    return SnapshotError(f"the state {state_id!r} has changed too much to restore the work in it")
