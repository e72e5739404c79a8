"""An item's own worktree, from its making to its landing.

Every step here can be done again after a kill. Git knows how far the work has got, and the item's
notes keep the little that it does not: where the item began, where it lands, and its mends so far.
"""

import contextlib
import itertools
from collections.abc import Mapping
from typing import Protocol

import attrs
import msgspec
import trio

from playcall._wording import counted, shorten
from playcall.actors.context import ActiveCall, SessionSetup, StepRuntime
from playcall.actors.mending import mend
from playcall.git.checkouts import safe_name
from playcall.git.landing import Landing, Obstacle, commit_leftovers, moves_submodule, remove_check
from playcall.git.origin import Origin
from playcall.git.target import Target
from playcall.git.worktree import Worktree
from playcall.machine.each import EachState
from playcall.machine.events import Landed
from playcall.machine.items import each_at
from playcall.machine.position import Position, Step, StepKey
from playcall.machine.worktrees import Land, WorktreeSetup
from playcall.ports.errors import GitError, NotLanded, StepTimeout, WorkflowError
from playcall.ports.wire import Json
from playcall.supervision.timeouts import step_timeout

_MAX_LOST_RACES = 20
_OUTPUT_IN_ERRORS = 300


class ItemRuntime(StepRuntime, Protocol):
    @property
    def step(self) -> Step: ...

    async def note(self, key: StepKey, **notes: Json) -> None: ...


class _Notes(msgspec.Struct):
    branch: str | None = None
    start: str | None = None
    target: str | None = None
    ready: bool = False
    mends: int = 0
    """Since the item last failed."""
    mended: bool = False
    commit: str | None = None
    done: bool = False
    """Only its worktree is still to be removed."""


@attrs.define
class SharedOrigin:
    """What the items of one fan-out have in common. The first that asks finds it out."""

    _parent: SessionSetup
    _position: Position
    _found: tuple[Origin, str | None] | None = None
    _lock: trio.Lock = attrs.Factory(trio.Lock)

    async def get(self) -> tuple[Origin, str | None]:
        """The origin, and the branch to land on."""
        async with self._lock:
            self._found = self._found or await self._find()
            return self._found

    async def _find(self) -> tuple[Origin, str | None]:
        parent, position = self._parent, self._position
        if parent.git is None:
            raise GitError("`worktree` needs Git, and this session was opened with git=None")
        session_id = parent.identity.root_session_id
        origin = await Origin.of(parent.git, parent.cwd, session_id, parent.run_script, position.at)
        if not each_at(parent.playbook, position)[0].land:
            return origin, None
        # The user may have switched branches since the first item began.
        notes = itertools.chain(
            (step.notes for step in position.unfinished_steps()),
            (item.notes for item in position.resting_items()),
        )
        known = next((it["target"] for it in notes if it.get("target")), None)
        if not (target := known or (await origin.head())[1]):
            raise GitError(f"`land` needs a branch, and HEAD is detached in {parent.cwd}")
        return origin, target


class ItemWorktree:
    """Makes one item's worktree, and brings its work home. It lasts as long as the item's task."""

    def __init__(self, runtime: ItemRuntime, state: EachState, shared: SharedOrigin) -> None:
        self._runtime, self._state, self._shared = runtime, state, shared
        self._worktree: Worktree | None = None
        identity, item, step = runtime.setup.identity, runtime.setup.item, runtime.step
        assert item is not None
        nested = f"-{identity.session_id[-8:]}" if identity.depth else ""
        self._visit = safe_name(f"{step.state_id}-{item.visit}{nested}")
        self._name, self._label = f"{self._visit}-{item.index}", item.label

    @property
    def _notes(self) -> _Notes:
        return msgspec.convert(self._runtime.step.notes, _Notes)

    async def _note(self, **notes: Json) -> None:
        await self._runtime.note(self._runtime.step.key, **notes)

    async def enter(self) -> Worktree:
        """Make the worktree or find it again, and have the item work there."""
        if self._worktree:
            return self._worktree
        runtime, notes = self._runtime, self._notes
        with runtime.cancellable(None):
            origin, target = await self._shared.get()
            if not (start := notes.start):
                tip = target and await Target(origin.checkouts, target).tip()
                start = tip or (await origin.head())[0]
        if not notes.start:
            await self._note(branch=origin.checkouts.branch(self._name), start=start, target=target)
        with runtime.cancellable(None):
            if notes.ready:
                await self._require_work(origin)
            with self._running_script(self._state.timeout):
                worktree = await origin.open(self._name, start, *self._setup)
            runtime.setup.cwd = await origin.directory_in(worktree.top)
        if not notes.ready:
            await self._note(ready=True)
        self._worktree = worktree
        return worktree

    async def finish(self) -> None:
        """Land the item's work or, with no ``land``, commit it. Then the item has succeeded."""
        runtime, land = self._runtime, self._state.land
        with runtime.cancellable(None):
            origin, target = await self._shared.get()
        async with contextlib.AsyncExitStack() as queue:
            if land and target and not self._notes.done:
                assert self._notes.start is not None
                landing = Landing(Target(origin.checkouts, target), self._name, self._notes.start)
                try:
                    await self._land(origin, land, landing, queue)
                except BaseException:
                    await queue.aclose()
                    with trio.CancelScope(shield=True), contextlib.suppress(GitError):
                        await remove_check(origin.checkouts, self._name)
                    raise
            elif not self._notes.done:
                await self._keep(origin)
            if self._state.join != "any":  # There, the next in the queue is about to be cancelled.
                await queue.aclose()
            if self._notes.done:
                await self._remove(origin)
            runtime.send(Landed(runtime.step.key))

    async def discard_if_empty(self) -> None:
        """For an item that will never go on. What work it has done is kept."""
        if self._notes.branch:
            with contextlib.suppress(GitError):
                checkouts = (await self._shared.get())[0].checkouts
                await remove_check(checkouts, self._name)
                if await checkouts.remove_unless_unlanded(self._name):
                    await self._note(branch=None)

    async def _require_work(self, origin: Origin) -> None:
        """A new worktree on an empty branch would land as a success, with the work lost."""
        step, notes, checkouts = self._runtime.step, self._notes, origin.checkouts
        if step.finished is None and step.reply is None and not self._state.work.nests:
            return
        if not (found := await checkouts.find(self._name)).branch:
            raise GitError(f"its branch {notes.branch} has been deleted, with its work")
        is_gone = not (await checkouts.ready(found) or await checkouts.unlanded(found))
        if is_gone and await Target(checkouts, found.branch).tip() == notes.start:
            raise GitError(f"its worktree is gone; commit its work to {notes.branch}, and resume")

    async def _keep(self, origin: Origin) -> None:
        worktree = await self.enter()
        if obstacle := await commit_leftovers(
            origin.checkouts, self._name, worktree, self._label, "other work"
        ):
            raise GitError(obstacle.summary)
        if commits := await worktree.commits(["HEAD"], self._notes.start):
            await self._note(commit=commits[0])
            await self._tell("kept", f"is on the branch {self._notes.branch}")
        else:
            await self._note(branch=None, done=True)

    async def _land(
        self, origin: Origin, land: Land, landing: Landing, queue: contextlib.AsyncExitStack
    ) -> None:
        runtime, target = self._runtime, landing.target.branch
        try:
            # Not cancellable: an item that has landed must never be reported as cancelled.
            commit = await landing.landed(await origin.checkouts.find(self._name))
            if commit is None:
                worktree = await self.enter()
                with runtime.cancellable(None):
                    await queue.enter_async_context(landing.queue)
                commit = await self._merge(origin, land, landing, worktree)
        except (GitError, WorkflowError) as error:
            await self._note(mends=0)
            raise NotLanded(f"{self._notes.branch} did not land on {target}: {error}") from error
        await self._note(commit=commit, done=True)
        what = f"landed on {target} as {commit[:12]}" if commit else "had nothing to land"
        await self._tell("landed", what)

    async def _merge(
        self, origin: Origin, land: Land, landing: Landing, worktree: Worktree
    ) -> str | None:
        """With the queue held, mend until the work has landed. Return its commit, if it has one."""
        runtime, lost_races = self._runtime, 0

        async def check(folder: str) -> Obstacle | None:
            return await self._check(origin, land, folder)

        while lost_races < _MAX_LOST_RACES:
            notes = self._notes
            with runtime.cancellable(None):
                if self._state.join == "any" and await landing.find(f"{self._visit}-[0-9]+"):
                    raise GitError("another item has landed, just before a crash")
                found = await landing.propose(
                    worktree, check, subject=self._label, mended=notes.mended
                )
            if isinstance(found, Obstacle):
                await self._mend(land, landing.target.branch, found)
            elif await landing.advance(found):
                return None if found.commit == found.tip else found.commit
            else:
                lost_races += 1
        raise GitError(f"others moved the branch during each of {lost_races} checks")

    async def _check(self, origin: Origin, land: Land, folder: str) -> Obstacle | None:
        setup, variables = self._setup
        commands = [
            ("the set-up", setup, variables),
            ("the check", land.check, self._env(land.env)),
        ]
        for what, command, env in commands:
            try:
                with self._running_script(land.timeout):
                    result = await origin.run(command, folder, env) if command else None
            except StepTimeout as error:
                return Obstacle("check_failed", f"{what} of the merged work {error}")
            if result and result.exit_status:
                summary = f"{what} of the merged work exited with status {result.exit_status}"
                return Obstacle("check_failed", summary, result.output)
        return None

    async def _mend(self, land: Land, target: str, obstacle: Obstacle) -> None:
        notes = self._notes
        await self._tell(obstacle.kind, f"cannot land yet: {obstacle.summary}")
        if land.role is None or notes.mends >= land.mends:
            after = f", after {counted(notes.mends, 'mend')}" if notes.mends else ""
            said = " ".join(obstacle.output[-_OUTPUT_IN_ERRORS:].split())
            raise WorkflowError(f"{obstacle.summary}{after}{f': {said}' * bool(said)}")
        await self._note(mended=True)
        await mend(self._runtime, self._runtime.step, self._state, target, obstacle)
        await self._note(mends=notes.mends + 1)

    async def _remove(self, origin: Origin) -> None:
        checkouts, commit = origin.checkouts, self._notes.commit
        try:
            await remove_check(checkouts, self._name)
            if commit and await moves_submodule(checkouts, commit):
                raise GitError("it may hold the only copy of a submodule's commit")
            await checkouts.remove(await checkouts.find(self._name))
        except GitError as error:  # Its work is safe, so the item has still succeeded.
            await self._runtime.emit_status(f"{self._notes.branch} is kept: {error}", notice=True)

    async def _tell(self, status: str, what: str) -> None:
        notes, step = self._notes, self._runtime.step
        traced = {"status": status, "branch": notes.branch, "commit": notes.commit}
        message = f"{step.key} ({shorten(self._label, 40)}) {what}"
        await self._runtime.emit_status(message, notice=True, landing=traced)

    @property
    def _setup(self) -> tuple[str | None, Mapping[str, str]]:
        given = self._state.worktree
        return (
            (given.setup, self._env(given.env)) if isinstance(given, WorktreeSetup) else (None, {})
        )

    def _env(self, templates: Mapping[str, str]) -> Mapping[str, str]:
        return {name: self._runtime.render(it) for name, it in templates.items()}

    def _running_script(self, timeout: float | None) -> contextlib.ExitStack:
        stack = contextlib.ExitStack()
        stack.enter_context(ActiveCall(self._runtime.setup, "script", self._runtime.step))
        if timeout is not None:
            stack.enter_context(step_timeout(timeout))
        return stack
