"""Gives each participant its workspace, and its check a fresh one."""

import contextlib
import functools
import os
import shutil
import tempfile
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import attrs
import trio

from playcall.agents.programs.scratch import remove
from playcall.harness.evidence.outcomes import HarnessError
from playcall.harness.lab.tasks import Task
from playcall.harness.planning.folders import DERIVED, copy_tree, lay_over, write_over
from playcall.harness.planning.plan import Participant, Plan
from playcall.harness.suites.grading import Grade
from playcall.harness.workspaces import commands
from playcall.harness.workspaces.bases import Bases, discard
from playcall.harness.workspaces.patch import Patches
from playcall.harness.workspaces.sandboxes import Confining, Sandboxes
from playcall.harness.workspaces.submission import Submission
from playcall.ports.results import ScriptResult
from playcall.supervision.confinement import with_environment
from playcall.supervision.sandboxes.workspace import Change, Workspace
from playcall.supervision.timeouts import time_limit

MIN_SETUP_SECONDS = 1800

_PROBE_SECONDS = 60
_NEW_HISTORY = (
    "git init --quiet && git add --all && git -c user.name=playcall -c user.email= "
    "commit --quiet --allow-empty --no-verify --no-gpg-sign --message=Start"
)
# For a suite's task, so that playbooks can commit. What its tools make is not left as a change.
_HISTORY_IF_NONE = (
    "test -e .git || ! command -v git || { git init --quiet && mkdir -p .git/info && "
    f"printf '%s\\n' {' '.join(sorted(DERIVED))} /.gradle /build /target > .git/info/exclude && "
    f"{_NEW_HISTORY}; }}"
)
_MAX_REMOVALS = 4
_NO_TASK = Task()

_Copy: TypeAlias = Callable[[str, str], None]


class LabChangedError(HarnessError):
    """One of the lab's folders is no longer that of the plan. This ends the run."""


class Workspaces:
    """What the workspaces of one worker have in common. Nothing is made until it is needed."""

    def __init__(
        self, plan: Plan, scratch: Path, sandboxes: Sandboxes, nursery: trio.Nursery | None = None
    ) -> None:
        """With a ``nursery``, the next participant need not wait for a folder's removal."""
        self._nursery, self._removals = nursery, trio.Semaphore(_MAX_REMOVALS)
        self.plan, self.scratch, self.sandboxes = plan, scratch, sandboxes
        self.bases = Bases(scratch)
        self.submission = Submission(plan.lab.scenario.submit)

    @functools.cached_property
    def patches(self) -> Patches:
        return Patches(self.scratch)

    @functools.cached_property
    def mount_point(self) -> Path:
        """Where every sandbox has its workspace, so that the paths which a set-up stores hold."""
        (path := self.scratch / "workspace").mkdir(exist_ok=True)
        return path

    @contextlib.asynccontextmanager
    async def open(
        self, who: Participant, kind: "type[Attempt] | None" = None
    ) -> AsyncIterator["Attempt"]:
        """Yield a participant's folder, with nothing in it yet, and remove it afterwards."""
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        async with contextlib.AsyncExitStack() as held:
            held.push_async_callback(self._discard, folder)
            yield (kind or Attempt)(self, who, folder, held)

    async def _discard(self, folder: Path) -> None:
        async def remove_and_release() -> None:
            try:
                await discard(folder)
            finally:
                self._removals.release()

        if self._nursery is None:
            await discard(folder)
            return
        with trio.CancelScope(shield=True):
            await self._removals.acquire()
        self._nursery.start_soon(remove_and_release)


class Attempt:
    """One participant's workspaces, all below ``folder``. Programs find each at ``path``."""

    work: Workspace
    """The actor's, once it is prepared."""

    def __init__(
        self, shared: Workspaces, who: Participant, folder: Path, held: contextlib.AsyncExitStack
    ) -> None:
        lab, case = shared.plan.lab, who.case
        self.shared, self.case, self.folder = shared, case, folder
        self.check = case.check or lab.scenario.check
        self.refused_hosts: list[str] = []
        self.task = case.task or _NO_TASK
        self.env = {**case.env, commands.CASE_VARIABLE: case.id}
        """For the actor's programs and the check."""
        is_own = self.task.submit and not lab.scenario.submit
        self._submission = Submission(self.task.submit) if is_own else shared.submission
        self._seat, self._held, self._timeout_ms = who.seat, held, who.timeout_ms
        self._origin, self._check_files = (
            lab.path(name) if name else None
            for name in (
                case.workspace or lab.subject.path,
                case.check_files or lab.scenario.check_files,
            )
        )
        # Only a program in a sandbox can be shown one folder under the path of another.
        confines = shared.sandboxes.backend.confines
        self._is_mounted = confines and who.seat.actor.works_through_programs
        self.path = shared.mount_point if self._is_mounted else folder / "workspace"
        self._overlays = self._is_mounted and shared.sandboxes.backend.overlays
        self._fresh: Workspace | None = None
        """The check's workspace, if its sandbox was begun while the actor worked."""
        self._begun: dict[Workspace, Callable[[], Confining]] = {}

    async def prepare(self) -> None:
        """Make the actor's workspace, or raise `HarnessError` or OSError."""
        setup = self.case.setup or self.shared.plan.lab.scenario.setup
        env = self.env if commands.CASE_VARIABLE in (setup or "") else self.case.env
        fill = functools.partial(self._fill, setup, env)
        if setup and not self._is_mounted:
            # What a set-up makes, such as a virtual environment, holds only at its own path.
            self.path.mkdir()
            await fill(self.path)
            self.work = self._workspace(self.folder / "base", self.path)
            await self._new(self.path, self.work.base)
        else:
            given = frozenset(env.items() if setup else ()), frozenset(self.task.files.items())
            using = self.shared.bases.use((self._origin, self.case.image, setup, *given), fill)
            base = await self._held.enter_async_context(using)
            self.work = await self._new(base, self._place("work"))

    def confine(self, workspace: Workspace) -> contextlib.AbstractAsyncContextManager[object]:
        """Run the block's programs as those of a set-up or a check."""
        if confine := self._begun.pop(workspace, None):
            return confine()
        return self.shared.sandboxes.for_script(workspace, self.refused_hosts, self.case)

    @contextlib.asynccontextmanager
    async def confine_actor(self) -> AsyncIterator[None]:
        sandboxes = self.shared.sandboxes
        async with sandboxes.for_actor(self._seat, self.work, self.refused_hosts, self.case):
            await self._begin_check()
            with with_environment(self.env):
                yield

    async def changes(self) -> list[Change]:
        """What the actor did. Call it once its programs have ended."""
        changes = await trio.to_thread.run_sync(_changes, self.work)
        if not self._is_mounted:  # The check's workspace needs its place.
            self.work = attrs.evolve(self.work, folder=self.path.rename(self.folder / "work"))
        return changes

    async def submit(self, changes: Sequence[Change], goal: str) -> tuple[Workspace, list[str]]:
        """Return a fresh workspace with the changes that carry over, and the names of the rest."""
        fresh = self._fresh or await self._new_for_check(_reusing(self.work, changes))
        carry_over, task = self._submission.carry_over, f"{goal}\n{self.check or ''}"
        return fresh, await trio.to_thread.run_sync(carry_over, changes, self.work, fresh, task)

    async def add_check_files(self, workspace: Workspace) -> None:
        def add(files: Path) -> None:
            try:
                lay_over(files, workspace)
            finally:
                self._confirm_unchanged(files)

        if self._check_files:
            await trio.to_thread.run_sync(add, self._check_files)
        if self.task.check_files:
            await trio.to_thread.run_sync(write_over, self.task.check_files, workspace)

    async def fault_of_check(self, check: str, result: ScriptResult) -> str | None:
        """Say which file or program of its own the check lacks, if any."""
        if self.shared.sandboxes.backend.confines and (self._check_files or "/" in check):
            given = check, self._check_files, result, self.shared.plan.lab.folder.resolve()
            if fault := await trio.to_thread.run_sync(commands.hidden_need, *given, self._hides):
                return fault
        if not commands.may_lack_a_program(result):
            return None
        scripts = commands.scripts_of(check, self._check_files, self.work.base, self._submission)
        probes = await trio.to_thread.run_sync(commands.suspects, check, scripts, result)
        if probes:
            # Without the actor's changes, so that it cannot have a failure taken for ours.
            control = await self._new(self.work.base, self.folder / "control")
            async with self.confine(control):
                with time_limit(_PROBE_SECONDS, trio.CancelScope()):
                    return await commands.first_confirmed(probes, control.path, self.env)
        return None

    async def grade(self) -> Grade | None:
        """The verdict of a check that leaves it in its sandbox. Call it once the check has run."""
        return None

    async def blame(self, fault: str) -> Grade | None:
        """The failure, if the actor is why the check gave no verdict."""
        return None

    async def for_scorer(self, workspace: Workspace) -> Path:
        """The workspace's folder. A scorer is not confined, so no new link may lead it outside."""

        def unlink() -> None:
            for change in _changes(workspace):
                link = workspace.folder / change.name
                if change.after == "link" and not _is_inside(link, workspace.folder):
                    link.unlink()

        if self.shared.sandboxes.backend.confines:
            await trio.to_thread.run_sync(unlink)
        return workspace.folder

    def copy_original(self, origin: Path, folder: Path) -> None:
        """Copy one of the lab's folders, if it is still as planned. This blocks."""
        try:
            copy_tree(origin, folder, self.shared.plan.hidden, origin)
        except OSError:
            self._confirm_unchanged(origin)
            raise
        self._confirm_unchanged(origin)

    async def _begin_check(self) -> None:
        """A sandbox takes longer to start than many a check to run. A copy would have to wait."""
        if self.check and self._overlays and self.shared.plan.scorer is None:
            fresh = self._fresh = await self._new_for_check()
            begun = self.shared.sandboxes.for_later_script(fresh, self.refused_hosts, self.case)
            self._begun[fresh] = await self._held.enter_async_context(begun)

    async def _new_for_check(self, copy: _Copy | None = None) -> Workspace:
        is_read = self.shared.plan.scorer is not None  # A scorer reads the folder itself.
        return await self._new(self.work.base, self._place("check"), copy, may_overlay=not is_read)

    def _hides(self, path: Path) -> bool:
        if self._origin and any(it.resolve() == self._origin for it in (path, *path.parents)):
            path = path.resolve()  # The original's path leads to the copy, which has its links.
            if path.is_relative_to(self._origin):
                return any(map(path.is_relative_to, self.shared.plan.hidden))
        return not self.shared.sandboxes.shows_scripts(path)

    def _place(self, name: str) -> Path:
        return self.folder / name if self._is_mounted else self.path

    async def _new(
        self, base: Path, folder: Path, copy: _Copy | None = None, *, may_overlay: bool = True
    ) -> Workspace:
        workspace = self._workspace(base, folder)
        if may_overlay and self._overlays:
            return attrs.evolve(workspace, is_overlay=True).create()
        return await trio.to_thread.run_sync(workspace.create, copy or _copy)

    def _workspace(self, base: Path, folder: Path) -> Workspace:
        path = self.path if self._is_mounted else folder
        return Workspace(base=base, folder=folder, path=path, alias=self._origin)

    async def _fill(self, setup: str | None, env: Mapping[str, str], folder: Path) -> None:
        steps = [setup] if setup else []
        if self._origin:
            await trio.to_thread.run_sync(self.copy_original, self._origin, folder)
            if _lost_history(self._origin, folder):
                steps.insert(0, _NEW_HISTORY)
        seconds = max(MIN_SETUP_SECONDS, self._timeout_ms / 1000)
        workspace = self._workspace(folder, folder)
        if self.task.files:
            await trio.to_thread.run_sync(write_over, self.task.files, workspace)
        if self.case.task and not self.task.harbor:
            steps.append(_HISTORY_IF_NONE)
        for command in steps:
            async with self.confine(workspace):
                await commands.set_up(command, workspace.path, env, seconds)

    def _confirm_unchanged(self, path: Path) -> None:
        if not self.shared.plan.is_unchanged(path):
            raise LabChangedError(
                f"a file in {path} changed during the run, so its results would not compare; "
                "undo the change, and the same command goes on"
            )


def _copy(source: str, target: str) -> None:
    trio.from_thread.check_cancelled()
    shutil.copy2(source, target)


def _reusing(used: Workspace, changes: Sequence[Change]) -> _Copy:
    """Links what is unchanged in a copy of the same base, which costs less than a second copy."""
    changed, start = {change.name for change in changes}, len(f"{used.base}/")

    def copy(source: str, target: str) -> None:
        if used.is_overlay or (name := source[start:]) in changed:
            _copy(source, target)
        else:
            os.link(used.folder / name, target)

    return copy


def _lost_history(origin: Path, copy: Path) -> bool:
    git = origin / ".git"
    return git.is_dir() and not git.is_symlink() and not (copy / ".git").exists()


def _changes(workspace: Workspace) -> list[Change]:
    folder, found = workspace.folder, []
    if folder.is_symlink() or not folder.is_dir():  # Without a sandbox, a program can remove it.
        remove(folder)
        folder.mkdir()
    for change in workspace.changes():
        trio.from_thread.check_cancelled()
        found.append(change)
    return found


def _is_inside(link: Path, folder: Path) -> bool:
    return Path(os.path.realpath(link)).is_relative_to(folder)
