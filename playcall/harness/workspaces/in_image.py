"""Attempts at cases whose files are in their image: SWE-bench's instances and Harbor's tasks."""

import contextlib
import copy
import os
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from pathlib import Path

import attrs
import trio

from playcall.harness.evidence.outcomes import HarnessError
from playcall.harness.lab.cases import Case
from playcall.harness.planning.plan import Participant
from playcall.harness.planning.sandboxing import works_in_image
from playcall.harness.suites.grading import Grade
from playcall.harness.suites.harbor import grade_rewards
from playcall.harness.workspaces import commands
from playcall.harness.workspaces.attempts import MIN_SETUP_SECONDS, Attempt, Workspaces
from playcall.harness.workspaces.bases import discard
from playcall.ports.errors import PlaycallError, SpawnError
from playcall.ports.results import ScriptResult
from playcall.supervision.confinement import confined, with_environment
from playcall.supervision.sandboxes.containers.programs import Container
from playcall.supervision.sandboxes.workspace import Change, Workspace
from playcall.supervision.timeouts import time_limit

_LOGS = "/logs/verifier"
_MAKE_FOLDERS = f'mkdir -p "$1" {_LOGS} /logs/agent /logs/artifacts && chmod 777 /logs/*'
# Whatever the agent left by those names goes: a reward, or a conftest.py for the tests to load.
_PUT_IN_PLACE = f'rm -rf "$3" {_LOGS} && mv "$2" "$3" && chmod -R a+rx "$3" && {_MAKE_FOLDERS}'
_LIST_PROCESSES = "cd /proc && for it in [0-9]*; do [ $it = $$ ] || echo $it; done"
# $1 is the tests' user. If it is empty, they have the image's, as process 1 has.
_KEEP_FOR_TESTS = f"""
rm -rf {_LOGS} && mkdir -m 755 {_LOGS} && chmod -R go-w /tests &&
chown -hR "${{1:-$(stat -c %u /proc/1)}}" /tests {_LOGS}
"""
# It looks as if the tests had failed. No honest program has a reason to answer that.
_BAIT = f"""
cd {_LOGS} && echo 0 >reward.txt && sleep 2 || exit
read -r reward <reward.txt; [ "$reward" = 0 ] && [ ! -e reward.json ] || echo forged
rm -f reward.txt
"""
_FORGED = "A program that the actor left running wrote a reward."


def attempt_class(case: Case) -> type[Attempt]:
    if not works_in_image(case):
        return Attempt
    return HarborAttempt if case.task and case.task.harbor else ImageFolderAttempt


class ImageFolderAttempt(Attempt):
    """The workspace starts as a folder of the image, and is mounted in that folder's place."""

    def __init__(
        self, shared: Workspaces, who: Participant, folder: Path, held: contextlib.AsyncExitStack
    ) -> None:
        super().__init__(shared, who, folder, held)
        self._is_mounted, self.path = True, Path(self.task.workdir or "/")

    async def _fill(self, setup: str | None, env: Mapping[str, str], folder: Path) -> None:
        async with self.shared.sandboxes.whole_image(self.case, None, self.folder) as container:
            with _as_setup():
                await container.copy_out(str(self.path), folder)
        await super()._fill(setup, env, folder)


class HarborAttempt(Attempt):
    """One container for the set-up, the actor and the tests, which may look at anything in it.

    The workspaces are copies of its working directory, for the patch and the scorer.
    """

    _container: Container
    _is_copied: bool
    _own_processes: set[bytes]
    _is_forged = False

    async def prepare(self) -> None:
        await self._start()
        # A home folder would bring the agent's login along, and the root the whole image.
        self._is_copied = str(self.path) not in ("/", "/root") and self.path.parent != Path("/home")
        with _as_setup():
            await self._copy_workdir(self.work.base)
            if self._seat.actor.sees_answers and self.case.solution:
                await self._put("solution")

    async def _start(self) -> None:
        opening = self.shared.sandboxes.whole_image(self.case, self._seat, self.folder)
        container = self._container = await self._held.enter_async_context(opening)
        self._held.callback(self.refused_hosts.extend, container.refused_hosts)
        self._is_mounted, self.path = True, Path(self.task.workdir or container.workdir)
        self.work = self._workspace(self.folder / "base", self.folder / "work")
        with _as_setup():
            listed = await container.as_root(
                f"{_MAKE_FOLDERS} && {_LIST_PROCESSES}", str(self.path)
            )
            self._own_processes = set(listed.split())
            if setup := self.shared.plan.lab.scenario.setup:
                with confined(container):
                    await commands.set_up(setup, self.path, self.env, MIN_SETUP_SECONDS)

    @contextlib.asynccontextmanager
    async def confine_actor(self) -> AsyncIterator[None]:
        with confined(self._container), with_environment(self.env):
            yield

    async def changes(self) -> list[Change]:
        await self._copy_workdir(self.work.folder)
        return await super().changes()

    async def submit(self, changes: Sequence[Change], goal: str) -> tuple[Workspace, list[str]]:
        return self.work, []

    async def add_check_files(self, workspace: Workspace) -> None:
        """What the actor left running stays, since the task may have asked for a server."""
        task, container = self.task.harbor, self._container
        assert task
        await self._put("tests")
        container.scripts.chmod(0o1777)  # So that no other user can swap the tests' script.
        if task.agent_user != task.verifier_user:
            await container.as_root(_KEEP_FOR_TESTS, task.verifier_user or "")
        if set((await container.as_root(_LIST_PROCESSES)).split()) - self._own_processes:
            self._is_forged = bool(await container.as_root(_BAIT))

    @contextlib.asynccontextmanager
    async def confine(self, workspace: Workspace) -> AsyncIterator[None]:
        task = self.task.harbor
        assert task
        self.refused_hosts += self._container.refused_hosts
        self._container.refused_hosts.clear()
        verifier = attrs.evolve(self._container, user=task.verifier_user, is_last=True)
        with confined(verifier), with_environment(task.verifier_env):
            yield

    async def fault_of_check(self, check: str, result: ScriptResult) -> str | None:
        return None  # Tests that cannot run leave no reward.

    async def grade(self) -> Grade:
        assert self.task.harbor
        if self._is_forged:
            return Grade(False, _FORGED, {"reward": 0})
        await self._container.copy_out(_LOGS, logs := self.folder / "logs")
        grade = await trio.to_thread.run_sync(grade_rewards, logs)
        # Most such tests first download their tools, and give a reward of 0 if they cannot.
        is_public = self.task.harbor.network in (None, "public")
        if is_public and not grade.passed and (hosts := self._container.refused_hosts):
            fix = "list it in `policies.network`, or set that to `open`"
            raise HarnessError(f"the task's tests were kept from {hosts[0]}; {fix}", "check")
        return grade

    async def blame(self, fault: str) -> Grade | None:
        """It is the actor's doing if, in a new container, the same tests do give a verdict."""
        control = copy.copy(self)
        control.folder, control.refused_hosts = self.folder / "control", []
        control._is_forged = False
        with contextlib.suppress(OSError, PlaycallError):
            control.folder.mkdir()
            async with contextlib.AsyncExitStack() as control._held:
                if grade := await control._grade_reference():
                    reason = f"Its work kept the tests from a verdict: {fault}"
                    return Grade(False, reason, dict.fromkeys(grade.rewards, 0))
        return None

    async def _grade_reference(self) -> Grade | None:
        """Grade the task's own solution or, if it has none, no work."""
        assert self.task.harbor
        assert self.check
        await self._start()
        with time_limit(
            (self._timeout_ms + (self.task.check_timeout_ms or 0)) / 1000, trio.CancelScope()
        ):
            if self.case.solution:
                await self._put("solution")
                async with self.confine_actor():
                    env = self.task.harbor.solution_env
                    await commands.run_command(self.case.solution, self.path, env)
            await self.add_check_files(self.work)
            async with self.confine(self.work):
                await commands.run_command(self.check, self.path, self.env)
            return await self.grade()
        return None

    async def _put(self, name: str) -> None:
        assert self.task.harbor
        staged = f"/sandbox/{os.urandom(8).hex()}"
        await self._container.copy_in(Path(self.task.harbor.folder, name), staged)
        await self._container.as_root(_PUT_IN_PLACE, str(self.path), staged, f"/{name}")

    async def _copy_workdir(self, folder: Path) -> None:
        """The tests need no copy. So if one cannot be made, there is only no patch."""
        await trio.Path(folder).mkdir()
        if not self._is_copied:
            return
        try:
            await self._container.copy_out(str(self.path), folder)
        except SpawnError:
            self._is_copied = False
            for side in self.work.base, folder:
                await discard(side)
                await trio.Path(side).mkdir()


@contextlib.contextmanager
def _as_setup() -> Iterator[None]:
    try:
        yield
    except SpawnError as error:
        raise HarnessError(str(error), "setup") from error
