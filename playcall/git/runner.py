"""The one way in which playcall reaches a repository. A host can replace it."""

import contextlib
import os
from collections.abc import Sequence
from typing import NamedTuple

import attrs
import trio

from playcall.ports.errors import GitError, SpawnError
from playcall.supervision.confinement import current_sandbox, inherited_environment
from playcall.supervision.process import communicate, open_process

# Looking must start none of the user's programs, and must not get in the way of their own Git.
# Other settings cannot matter: only plumbing and porcelain formats are read, with -z.
_GIT = (
    *("git", "--no-optional-locks", "--no-replace-objects"),
    *("-c", "core.fsmonitor=false", "-c", "core.safecrlf=false"),
)
# What playcall changes for itself runs no hook, and starts no upkeep that would outlive it.
_CHANGING = ("-c", "core.hooksPath=/dev/null", "-c", "gc.auto=0", "-c", "maintenance.auto=false")
_GNU_STAT = ("xargs", "-0", "stat", r"--printf=%f %s %.9Y %n\0", "--")


@attrs.frozen
class Command:
    """A program to run, with no shell. It is ``git``, but for a few that handle files."""

    argv: Sequence[str]
    cwd: str
    stdin: bytes = b""


@attrs.frozen
class Output:
    exit_status: int
    stdout: bytes = b""
    stderr: bytes = b""


class Stat(NamedTuple):
    mode: int
    size: int
    modified: str
    """The time of the last write, good only for comparing."""


class GitRunner:
    """Runs playcall's own Git commands. To run them elsewhere, override `run` and `local`."""

    @property
    def local(self) -> bool:
        """Whether this process sees the same files as the commands do.

        If not, as in a lab's sandbox, files are examined through `run` with GNU ``stat``, and the
        worktree counts as private to the run, so it is not locked.
        """
        return current_sandbox() is None

    async def run(self, command: Command) -> Output:
        """Run the command to its end, and return all that it printed.

        Raises:
            SpawnError: It could not be started.
        """
        async with open_process(
            command.argv, cwd=command.cwd, env=inherited_environment(), stdin=True
        ) as process:
            return Output(*await communicate(process, command.stdin))

    async def git(
        self, cwd: str, *arguments: str, stdin: bytes = b"", check: bool = True
    ) -> Output:
        """Run ``git`` with playcall's settings.

        Raises:
            GitError: It could not be started or, with ``check``, it failed.
        """
        return await self._run(f"git {arguments[0]}", (*_GIT, *arguments), cwd, stdin, check)

    async def change(
        self, cwd: str, *arguments: str, stdin: bytes = b"", check: bool = True, index: str = ""
    ) -> Output:
        """Like `git`, for a command that changes the repository. No hook runs.

        Args:
            index: A file to use in place of the worktree's own index.
        """
        git = ("env", f"GIT_INDEX_FILE={index}", *_GIT, "-c", "core.splitIndex=false")
        argv = (*(git if index else _GIT), *_CHANGING, *arguments)
        return await self._run(f"git {arguments[0]}", argv, cwd, stdin, check)

    async def shell(self, cwd: str, script: str, *arguments: str, stdin: bytes = b"") -> Output:
        """Run a line of ``sh`` beside the repository, or raise `GitError`."""
        return await self._run("sh", ("sh", "-c", script, "sh", *arguments), cwd, stdin, True)

    async def read(self, folder: str, name: str) -> bytes | None:
        """The content of a small file, if it exists."""
        if not await self.stat(folder, [name.encode()]):
            return None
        return (await self.shell(folder, 'cat "$1"', name)).stdout

    async def write(self, folder: str, name: str, content: bytes) -> None:
        """Replace a small file all at once."""
        # A host that dies while it feeds `cat` leaves too few bytes.
        script = 'cat >"$1.new" && [ $(wc -c <"$1.new") -eq "$2" ] && mv "$1.new" "$1"'
        await self.shell(folder, script, name, str(len(content)), stdin=content)

    async def delete(self, folder: str, name: str) -> None:
        await self.shell(folder, 'rm -f "$1"', name)

    async def _run(
        self, program: str, argv: Sequence[str], cwd: str, stdin: bytes, check: bool
    ) -> Output:
        try:
            output = await self.run(Command(argv, cwd, stdin))
        except SpawnError as error:
            raise GitError(str(error)) from error
        if check and output.exit_status:
            raise failure(program, output)
        return output

    async def stat(self, cwd: str, paths: Sequence[bytes]) -> dict[bytes, Stat]:
        """Describe each of the paths that exists. A link is not followed."""
        if self.local:
            return await trio.to_thread.run_sync(_lstat, os.fsencode(cwd), paths)
        output = await self.run(Command(_GNU_STAT, cwd, b"\0".join((b".", *paths))))
        rows = (row.split(b" ", 3) for row in output.stdout.split(b"\0")[:-1])
        found = {path: Stat(int(mode, 16), int(size), at.decode()) for mode, size, at, path in rows}
        if not found.pop(b".", None):  # The exit status cannot tell this from a missing file.
            raise failure("stat", output)
        return found


LOCAL_GIT = GitRunner()


def failure(program: str, output: Output) -> GitError:
    said = " ".join(output.stderr[-1000:].decode(errors="replace").split())
    return GitError(f"{program} exited with status {output.exit_status}: {said}")


def _lstat(folder: bytes, paths: Sequence[bytes]) -> dict[bytes, Stat]:
    found = {}
    for path in paths:
        with contextlib.suppress(OSError):
            it = os.lstat(b"%s/%s" % (folder, path))
            found[path] = Stat(it.st_mode, it.st_size, str(it.st_mtime_ns))
    return found
