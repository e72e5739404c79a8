"""A lab's sandboxes: which kind they are, and what those of actors and of scripts may reach."""

import contextlib
import functools
import os
import pwd
import tempfile
from collections.abc import AsyncIterator, Callable, Iterator
from pathlib import Path
from typing import TypeAlias

import attrs

from playcall.agents.programs.confined import model_hosts, program_paths
from playcall.harness.evidence.outcomes import HarnessError, shortage_behind
from playcall.harness.lab.cases import Case
from playcall.harness.planning.plan import Plan, Seat
from playcall.harness.workspaces.containers import ContainerAccess
from playcall.supervision.confinement import confined
from playcall.supervision.sandboxes.backend import Access, Backend, Opener, SandboxError, Unconfined
from playcall.supervision.sandboxes.bubblewrap import open_bubblewrap
from playcall.supervision.sandboxes.containers.backend import Containers, open_containers
from playcall.supervision.sandboxes.containers.programs import Container
from playcall.supervision.sandboxes.hosts import Host
from playcall.supervision.sandboxes.tools import project_tool_paths, tool_paths, tool_settings
from playcall.supervision.sandboxes.workspace import Workspace

_HOME = {".gitconfig": "[user]\nname = Participant\nemail = participant@playcall.invalid\n"}

Confining: TypeAlias = contextlib.AbstractAsyncContextManager[None]


class Sandboxes:
    """Each block runs the programs that are started in it in a new sandbox.

    Its temporary folder and homes are made beside ``workspace.folder``, for the caller to remove.
    The hosts that it refused are added to ``refused``. One that cannot start raises HarnessError.
    """

    def __init__(self, backend: Backend, plan: Plan, hidden: frozenset[Path]) -> None:
        self.backend = backend
        self._containers: ContainerAccess | None = None
        self._script = Access()
        if isinstance(backend, Containers):
            self._containers = ContainerAccess(plan, hidden, _HOME)
            access = self._containers.of(None)
            unmounted = {plan.lab.folder.resolve()} - access.readable
            self._script = attrs.evolve(access, hidden=access.hidden | unmounted)
        elif backend.confines:
            self._script = _script_access(plan, hidden)
        self._actors: dict[str, Access] = {}

    def for_actor(
        self, seat: Seat, workspace: Workspace, refused: list[str], case: Case | None = None
    ) -> Confining:
        """A container is of the case's image, or else of the lab's."""
        if not (self.backend.confines and seat.actor.uses_workspace):
            return contextlib.nullcontext()
        if self._containers:
            return self._open(self._containers.of(case, seat), workspace, refused)
        if (name := seat.arm.actor) not in self._actors:
            self._actors[name] = _actor_access(self._script, seat)
        return self._open(self._actors[name], workspace, refused)

    def for_script(
        self, workspace: Workspace, refused: list[str], case: Case | None = None
    ) -> Confining:
        """For a set-up or a check, which get no key and reach no model."""
        return self._open(self._of_script(case), workspace, refused)

    def for_later_script(
        self, workspace: Workspace, refused: list[str], case: Case
    ) -> contextlib.AbstractAsyncContextManager[Callable[[], Confining]]:
        """Begin `for_script` before the workspace is filled, and yield what does the rest."""
        return self._begin(self._of_script(case), workspace, refused)

    @contextlib.asynccontextmanager
    async def whole_image(
        self, case: Case, seat: Seat | None, parent: Path
    ) -> AsyncIterator[Container]:
        """Yield a container of a case's image with no workspace. It confines nothing by itself."""
        assert isinstance(self.backend, Containers)
        assert self._containers
        async with contextlib.AsyncExitStack() as stack:
            with _starting():
                access = self._containers.of(case, seat)
                opening = self.backend.open(None, access, _new_folder(parent))
                container = await stack.enter_async_context(opening)
            yield container

    def shows_scripts(self, path: Path) -> bool:
        """Whether a set-up or a check can read this path of the machine's. This blocks."""
        return self.backend.shows(self._script, path)

    def _of_script(self, case: Case | None) -> Access:
        return self._containers.of(case) if self._containers else self._script

    @contextlib.asynccontextmanager
    async def _open(
        self, access: Access, workspace: Workspace, refused: list[str]
    ) -> AsyncIterator[None]:
        async with self._begin(access, workspace, refused) as confine, confine():
            yield

    @contextlib.asynccontextmanager
    async def _begin(
        self, access: Access, workspace: Workspace, refused: list[str]
    ) -> AsyncIterator[Callable[[], Confining]]:
        async with contextlib.AsyncExitStack() as stack:
            with _starting():
                begun = self.backend.begin(workspace, access, _new_folder(workspace.folder.parent))
                opener = await stack.enter_async_context(begun)
            yield functools.partial(_confine, opener, refused)


@contextlib.asynccontextmanager
async def _confine(opener: Opener, refused: list[str]) -> AsyncIterator[None]:
    async with contextlib.AsyncExitStack() as stack:
        with _starting():
            sandbox = await stack.enter_async_context(opener())
        if sandbox:
            stack.callback(refused.extend, sandbox.refused_hosts)
        with confined(sandbox):
            yield


def _new_folder(parent: Path) -> Path:
    return Path(tempfile.mkdtemp(prefix="sandbox-", dir=parent))


@contextlib.contextmanager
def _starting() -> Iterator[None]:
    try:
        yield
    except (SandboxError, OSError) as error:
        raise HarnessError(str(error), shortage_behind(error) or "setup") from error


@contextlib.asynccontextmanager
async def open_sandboxes(plan: Plan, scratch: Path, run_root: Path) -> AsyncIterator[Sandboxes]:
    """Raise HarnessError, with the fix, if the lab needs sandboxes and this machine has none."""
    async with contextlib.AsyncExitStack() as stack:
        backend: Backend = Unconfined()
        try:
            if plan.sandbox == "bubblewrap":
                backend = await stack.enter_async_context(open_bubblewrap(scratch))
            elif plan.sandbox == "container":
                backend = await stack.enter_async_context(open_containers())
        except SandboxError as error:
            if plan.has_images:
                raise HarnessError(f"this lab's images need containers, and {error}") from None
            raise HarnessError(
                f"this lab starts programs, which need a sandbox, and {error}. To run them "
                "with your own rights instead, set `sandbox: none` under `execution`"
            ) from None
        yield Sandboxes(backend, plan, frozenset({scratch, run_root}))


def _script_access(plan: Plan, hidden: frozenset[Path]) -> Access:
    lab, settings = plan.lab, tool_settings(os.environ)
    network = lab.policies.network
    suites = [lab.path(lab.scenario.suite.path)] if lab.scenario.suite else []
    places = lab.folder, *suites, *plan.workspaces
    originals = (it for place in places for it in _repository_of(place))
    readable = frozenset(map(lab.path, lab.policies.readable))
    private = {path.resolve() for path in (*_homes(), *originals)} - readable
    return Access(
        readable=readable | tool_paths(settings) | project_tool_paths(plan.workspaces),
        hidden=hidden | private | plan.hidden | {lab.folder / ".playcall"},
        hosts=None if network == "open" else frozenset(map(Host.parse, network)),
        env=settings,
        home=_HOME,
    )


def _actor_access(access: Access, seat: Seat) -> Access:
    agents = [spec for spec in seat.actor.agents() if spec.takes("command")]
    hosts = None if access.hosts is None else access.hosts.union(*map(model_hosts, agents))
    readable = access.readable.union(*map(program_paths, agents))
    if seat.actor.sees_answers:
        folder = seat.actor.setup.lab.folder.resolve()
        access, readable = (
            attrs.evolve(access, hidden=access.hidden - {folder}),
            readable | {folder},
        )
    nests = any(spec.adapter == "codex" for spec in agents)
    return attrs.evolve(access, readable=readable, hosts=hosts, nests=nests)


def _homes() -> Iterator[Path]:
    yield Path.home()
    with contextlib.suppress(KeyError):
        yield Path(pwd.getpwuid(os.getuid()).pw_dir)


def _repository_of(folder: Path) -> Iterator[Path]:
    """A folder, each repository around it, and wherever those keep their history."""
    yield folder
    for top in folder, *folder.parents:
        if (git := top / ".git").exists():
            yield from (top, git)
        if git.is_file():  # A linked worktree or a submodule.
            own = top / git.read_text(errors="replace").removeprefix("gitdir:").strip()
            yield own
            if (own := own.resolve()).parent.name == "worktrees":
                yield from _repository_of(own.parents[1])
