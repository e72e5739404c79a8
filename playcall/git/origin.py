"""The directory that a session's worktrees are copies of, and the commands that run in them."""

import os
from collections.abc import Mapping
from typing import Self

import attrs

from playcall.git.checkouts import Checkouts
from playcall.git.runner import GitRunner
from playcall.git.worktree import Worktree
from playcall.ports.errors import GitError, WorkflowError
from playcall.ports.ports import ScriptRunner
from playcall.ports.results import ScriptRequest, ScriptResult

_OUTPUT_SHOWN = 2000


@attrs.frozen
class Origin:
    checkouts: Checkouts
    cwd: str
    prefix: str
    """The way from the top of the working tree down to ``cwd``."""
    run_script: ScriptRunner
    state_id: str

    @classmethod
    async def of(
        cls, git: GitRunner, cwd: str, session_id: str, run_script: ScriptRunner, state_id: str = ""
    ) -> Self:
        """Raises `GitError` unless ``cwd`` is in a working tree."""
        await Worktree.find(git, cwd)
        prefix = os.fsdecode((await git.git(cwd, "rev-parse", "--show-prefix")).stdout[:-1])
        return cls(await Checkouts.of(git, cwd, session_id), cwd, prefix, run_script, state_id)

    async def head(self) -> tuple[str, str | None]:
        """The commit that is checked out, and its branch. Raises `GitError` if there is none."""
        query = "rev-parse", "HEAD", "--symbolic-full-name", "HEAD", "--"
        found = await self.checkouts.runner.git(self.cwd, *query, check=False)
        if found.exit_status:
            raise GitError(f"a worktree begins at a commit, and {self.cwd} has none yet")
        commit, ref, *_ = os.fsdecode(found.stdout).split("\n")
        return commit, None if ref == "HEAD" else ref.removeprefix("refs/heads/")

    async def open(
        self, name: str, start: str, setup: str | None, env: Mapping[str, str]
    ) -> Worktree:
        """As `Checkouts.open`, with a shell command to set it up.

        Raises:
            WorkflowError: The command failed. The worktree is then removed.
        """

        async def prepare(folder: str) -> None:
            if setup and (result := await self.run(setup, folder, env)).exit_status:
                await self.checkouts.remove_unless_unlanded(name)
                said = result.output.strip()[-_OUTPUT_SHOWN:]
                raise WorkflowError(
                    f"the set-up of the worktree exited with status {result.exit_status}"
                    + f": {said}" * bool(said)
                )

        return await self.checkouts.open(name, start, prepare if setup else None)

    async def directory_in(self, folder: str) -> str:
        """What stands for ``cwd`` in another worktree. Git has no empty folders, so it is made."""
        if self.prefix:
            await self.checkouts.runner.shell(folder, 'mkdir -p "./$1"', self.prefix)
        return f"{folder.rstrip('/')}/{self.prefix}".rstrip("/")

    async def run(self, command: str, folder: str, env: Mapping[str, str]) -> ScriptResult:
        cwd = await self.directory_in(folder)
        env = {"PLAYCALL_ORIGIN": self.cwd, **env}
        return await self.run_script(ScriptRequest(self.state_id, command, cwd, env))
