"""A run as it stood just before one step, and the checkpoints with which a fork begins there."""

import time
from collections.abc import Mapping
from typing import Self

import attrs
import msgspec
from msgspec.structs import replace

from playcall.git.baseline import Baseline
from playcall.git.worktree import WorktreeState
from playcall.host.history.steps import Past, StoredStep
from playcall.host.planning.plan import Plan
from playcall.host.planning.reload import require_same_call
from playcall.host.running.conversations import Bookmark, Conversation
from playcall.machine.events import Jump, Stopped
from playcall.machine.playbook import Playbook
from playcall.machine.position import Position, pending_questions
from playcall.machine.states import OPTIONS, READY
from playcall.machine.transition import armed, transition
from playcall.ports.errors import Aborted, SnapshotError
from playcall.ports.ports import Checkpoint
from playcall.ports.values import ErrorInfo, Identity, PlaybookRequest
from playcall.runtime.emitter import Emitter
from playcall.runtime.payloads import started_payload, transition_payload
from playcall.snapshot.checkpoints import Checkpointer, read_entries
from playcall.snapshot.compatibility import reconcile
from playcall.snapshot.history import FORKED_FROM, read_head
from playcall.snapshot.saved import NO_SEQUENCES, SavedSession

_NOT_RUN = ErrorInfo.of(Aborted("this fork has not run yet"))


@attrs.frozen
class Moment:
    stack: list[SavedSession]
    """From the root to the playbook that had just entered the step."""
    tokens: dict[str, str | None]
    """Each player's resume token."""
    calls: set[tuple[str, str]]
    """The session id and call id of each call that had finished."""

    @classmethod
    async def before(cls, step: StoredStep, past: Past) -> Self:
        ids = [step.session_id]
        while parent := past.identities[ids[0]].parent_session_id:
            ids.insert(0, parent)
        folded: dict[str, dict[str, bytes]] = {it: {} for it in ids}
        apart = {it.session_id for it in past.steps if it.within}
        inherited = past.records.under("bookmark/inherited", Bookmark)
        tokens = {name: it.resume_token for name, it in inherited}
        calls = set()
        async for number, session_id, entries, events in past.store.history(ids[0]):
            if number > step.checkpoint or entries is None:
                continue
            for key, value in entries.items() if session_id in folded else ():
                if value is None:
                    folded[session_id].pop(key, None)
                else:
                    folded[session_id][key] = value
            ended = (it for it in events if it["type"].endswith(".call.finished"))
            calls |= {(session_id, event["callId"]) for event in ended}
            if session_id not in apart and (head := entries.get("head")):
                held = read_head(head).tokens
                roles = past.plan.entries[past.identities[session_id].playbook_id].roles
                tokens |= {player.id: held.get(role) for role, player in roles.items()}
        stack = [read_entries(folded[it], f"the history of {it}") for it in ids]
        return cls(stack, tokens, calls)


async def first_checkpoints(
    moment: Moment,
    plan: Plan,
    session_id: str,
    conversations: Mapping[str, Conversation],
    files: WorktreeState | None = None,
) -> list[Checkpoint]:
    """One for each playbook of the stack, stopped so that a resume runs the step.

    Raises:
        SnapshotError: The playbooks have been edited too much.
    """
    checkpoints = _Checkpoints()
    identity = Identity(session_id, moment.stack[0].identity.playbook_id)
    for saved, child in zip(moment.stack, [*moment.stack[1:], None], strict=True):
        entry = plan.entries[identity.playbook_id]
        playbook, position = entry.playbook, saved.position
        if entry.options:
            options = {**position.context[OPTIONS], **entry.options}
            position = replace(position, context={**position.context, OPTIONS: options})
        position = _in_worktree(position, files) if files else position
        position = _calling(playbook, position) if child else _entered(playbook, saved, position)
        held = {role: conversations.get(player.id) for role, player in entry.roles.items()}
        tokens = {role: it.resume_token for role, it in held.items() if it and it.resume_token}
        own = reconcile(playbook, SavedSession(identity, position, tokens, dict(NO_SEQUENCES)))
        origin = None if child else moment.stack[0].identity.session_id
        await _begin(playbook, own, origin, checkpoints)
        if child:
            called = child.identity.playbook_id
            require_same_call(playbook, position.at, called)
            request = PlaybookRequest("playbook-1", called, "", position.step.number)
            identity = identity.child(request)
    return checkpoints.saved


def _calling(playbook: Playbook, position: Position) -> Position:
    steps = {key: replace(step, child=None) for key, step in position.steps.items()}
    return replace(position, steps=steps, phase="failed", error=_NOT_RUN)


def _entered(playbook: Playbook, saved: SavedSession, position: Position) -> Position:
    """Enter the state anew, so that an edit to its question or its branches applies too."""
    state_id, visits = position.at, dict(position.visits)
    if state_id not in playbook.states:
        raise SnapshotError(f"{playbook.id} has no state {state_id!r} to restore")
    if state_id in visits:
        visits[state_id] -= 1
    ready = Position(READY, "ready", {}, position.context, visits, position.serial)
    ready = reconcile(playbook, replace(saved, position=ready, tokens={})).position
    steps = {key: it for key, it in position.steps.items() if it.state_id in playbook.working}
    directive = next((it.directive for it in steps.values()), None)
    position, _ = transition(playbook, replace(ready, steps=steps), Jump(state_id, directive))
    if position.phase == "done":
        raise SnapshotError(f"as {playbook.id} now is, the run would end before {state_id}")
    if not position.running:
        position, _ = armed(playbook, position, None, time.time())
    return transition(playbook, position, Stopped(_NOT_RUN))[0] if position.running else position


def _in_worktree(position: Position, files: WorktreeState) -> Position:
    """A step that answers for an earlier one's work does so on the fork's branch.

    The user's uncommitted files count only as far as the fork has them, under its own times.
    """
    steps = dict(position.steps)
    for key, step in steps.items():
        if step.baseline is not None:
            old = msgspec.convert(step.baseline, Baseline)
            theirs = {
                path: it if it.blob else files.files[path]
                for path, it in old.start.files.items()
                if path in files.files
            }
            start = replace(old.start, branch=files.branch, files=theirs)
            new = replace(
                old, start=start, late=[it for it in old.late if it in theirs], left=files
            )
            steps[key] = replace(step, baseline=msgspec.to_builtins(new))
    return replace(position, steps=steps)


@attrs.define
class _Checkpoints:
    """A store that only collects."""

    saved: list[Checkpoint] = attrs.Factory(list)

    async def save(self, checkpoint: Checkpoint, /) -> None:
        self.saved.append(checkpoint)

    async def load(self, session_id: str, /) -> Mapping[str, bytes]:
        return {}


async def _begin(
    playbook: Playbook, saved: SavedSession, origin: str | None, store: _Checkpoints
) -> None:
    """Open the session's trace where it stands, and take its first checkpoint."""
    checkpointer, position = Checkpointer(playbook, store), saved.position
    emitter = Emitter(saved.identity, saved.sequences, checkpointer)
    emitter.trace("session.started", started_payload(playbook, position))
    first = transition_payload(None, None, position, pending_questions(playbook, position))
    if origin:
        first["event"][FORKED_FROM] = origin
    emitter.trace("fsm.transition", first)
    await checkpointer.save(lambda: saved)
