"""A lab's sandboxes: which kind they are, and what those of actors and of scripts may reach."""

import contextlib
import os
import pwd
import tempfile
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import attrs

from playcall.agents.programs.confined import model_hosts, program_paths
from playcall.harness.evidence.outcomes import HarnessError, shortage_behind
from playcall.harness.planning.plan import Plan, Seat
from playcall.supervision.confinement import confined
from playcall.supervision.sandboxes.backend import Access, Backend, SandboxError, Unconfined
from playcall.supervision.sandboxes.bubblewrap import open_bubblewrap
from playcall.supervision.sandboxes.hosts import Host
from playcall.supervision.sandboxes.tools import project_tool_paths, tool_paths, tool_settings
from playcall.supervision.sandboxes.workspace import Workspace

_GIT_CONFIG = "[user]\nname = Participant\nemail = participant@playcall.invalid\n"


class Sandboxes:
    """Each block runs the programs that are started in it in a new sandbox.

    Its temporary folder and homes are made beside ``workspace.folder``, for the caller to remove.
    The hosts that it refused are added to ``refused``. One that cannot start raises HarnessError.
    """

    def __init__(self, backend: Backend, plan: Plan, hidden: frozenset[Path]) -> None:
        self.backend = backend
        self._script = _script_access(plan, hidden) if backend.confines else Access()
        self._actors: dict[str, Access] = {}

    def for_actor(
        self, seat: Seat, workspace: Workspace, refused: list[str]
    ) -> contextlib.AbstractAsyncContextManager[None]:
        if not (self.backend.confines and seat.actor.uses_workspace):
            return contextlib.nullcontext()
        if (name := seat.arm.actor) not in self._actors:
            self._actors[name] = _actor_access(self._script, seat)
        return self._open(self._actors[name], workspace, refused)

    def for_script(
        self, workspace: Workspace, refused: list[str]
    ) -> contextlib.AbstractAsyncContextManager[None]:
        """For a set-up or a check, which get no key and reach no model."""
        return self._open(self._script, workspace, refused)

    def shows_scripts(self, path: Path) -> bool:
        """Whether a set-up or a check can read this path of the machine's. This blocks."""
        return self.backend.shows(self._script, path)

    @contextlib.asynccontextmanager
    async def _open(
        self, access: Access, workspace: Workspace, refused: list[str]
    ) -> AsyncIterator[None]:
        async with contextlib.AsyncExitStack() as stack:
            try:
                folder = Path(tempfile.mkdtemp(prefix="sandbox-", dir=workspace.folder.parent))
                opening = self.backend.open(workspace, access, folder)
                sandbox = await stack.enter_async_context(opening)
            except (SandboxError, OSError) as error:
                raise HarnessError(str(error), shortage_behind(error) or "setup") from error
            if sandbox:
                stack.callback(refused.extend, sandbox.refused_hosts)
            with confined(sandbox):
                yield


@contextlib.asynccontextmanager
async def open_sandboxes(plan: Plan, scratch: Path, run_root: Path) -> AsyncIterator[Sandboxes]:
    """Raise HarnessError, with the fix, if the lab needs sandboxes and this machine has none."""
    async with contextlib.AsyncExitStack() as stack:
        backend: Backend = Unconfined()
        if plan.sandbox == "bubblewrap":
            try:
                backend = await stack.enter_async_context(open_bubblewrap(scratch))
            except SandboxError as error:
                raise HarnessError(
                    f"this lab starts programs, which need a sandbox, and {error}. To run them "
                    "with your own rights instead, set `sandbox: none` under `execution`"
                ) from None
        yield Sandboxes(backend, plan, frozenset({scratch, run_root}))


def _script_access(plan: Plan, hidden: frozenset[Path]) -> Access:
    lab, settings = plan.lab, tool_settings(os.environ)
    network = lab.policies.network
    originals = (it for place in (lab.folder, *plan.workspaces) for it in _repository_of(place))
    readable = frozenset(map(lab.path, lab.policies.readable))
    private = {path.resolve() for path in (*_homes(), *originals)} - readable
    return Access(
        readable=readable | tool_paths(settings) | project_tool_paths(plan.workspaces),
        hidden=hidden | private | plan.hidden | {lab.folder / ".playcall"},
        hosts=None if network == "open" else frozenset(map(Host.parse, network)),
        env=settings,
        home={".gitconfig": _GIT_CONFIG},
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
