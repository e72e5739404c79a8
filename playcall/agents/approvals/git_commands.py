"""What a commit needs, told apart from the ways in which Git runs other programs."""

import contextlib
import os
import re
import shlex
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path

import attrs

from playcall.agents.base import Failure
from playcall.agents.programs.child import open_child
from playcall.agents.programs.executable import environment
from playcall.agents.spec import AgentSpec

READ_ONLY_VERBS = ("status", "diff", "log", "show", "rev-parse")
_VERBS = ("add", "commit", "rm", *READ_ONLY_VERBS)

_PLAIN_OPTION = re.compile(
    r"--|-\d+|-[AamnqrsuvNfb]+|--(all|amend|allow-empty|cached|color|force|no-color|no-edit|oneline"
    r"|name-only|name-status|porcelain|quiet|short|signoff|staged|stat|update|verbose)"
    r"|--(message|format|pretty|max-count)(=.*)?",
    re.DOTALL,
)
_WORD = r"""(?:[\w./:=@%+,^-]|(?<=\w)~|'[^']*'|"(?:[^"\\$`]|\\["\\$`])*+")++"""
_COMMAND = re.compile(rf"{_WORD}(?:[ \t]+{_WORD})*+")
_CHAIN = re.compile(rf"{_COMMAND.pattern}(?:[ \t]*(?:&&|;|\n)\s*{_COMMAND.pattern})*+")


def is_plain_git(line: str, verbs: Sequence[str] = _VERBS) -> bool:
    """Whether a shell line runs only these Git commands: by default, what a commit needs.

    Only literal words and listed options pass, since ``-c``, ``--output``, ``--edit`` and any
    expansion or redirection can each start a program or write a file.
    """
    return bool(_CHAIN.fullmatch(line.strip())) and all(
        _is_plain(shlex.split(command), verbs) for command in _COMMAND.findall(line)
    )


def _is_plain(words: list[str], verbs: Sequence[str]) -> bool:
    if len(words) < 2 or words[0] != "git" or words[1] not in verbs:
        return False
    arguments = iter(words[2:])
    for word in arguments:
        if words[1] == "commit" and word in ("-m", "-am", "-qm", "--message"):
            next(arguments, None)
        elif word.startswith("-"):
            if not _PLAIN_OPTION.fullmatch(word):
                return False
        elif word.startswith("/") or ".." in word.split("/"):
            return False
    return True


@attrs.frozen
class Repository:
    """Git's folders for a working directory. In a linked worktree ``own`` is not ``common``."""

    top: Path
    own: Path
    common: Path
    hooks: Path

    @property
    def controls(self) -> tuple[Path, ...]:
        """The files that decide which programs Git runs."""
        shared = (self.common / name for name in ("config", "hooks", "modules", "worktrees"))
        return (self.hooks, *shared, self.own / "config.worktree", self.own / "commondir")

    @contextlib.contextmanager
    def guarded(self) -> Iterator[None]:
        """Undo a redirection of the repository to another's config and hooks.

        A sandbox cannot forbid a new ``commondir``: it would stand an empty file in its place,
        which Git refuses. Nor can it keep a symbolic link from being replaced. A ``.git`` inside
        Git's folder would be taken for the repository by a command that is run there.
        """
        links = {path: path.readlink() for path in self.controls if path.is_symlink()}
        pointers = self.own / "commondir", self.common / ".git"
        absent = [path for path in pointers if not os.path.lexists(path)]
        try:
            yield
        finally:
            changed = [it for it in links if not it.is_symlink() or it.readlink() != links[it]]
            changed += filter(_redirects, absent)
            for path in changed:
                set_aside(path)
                if path in links:
                    path.symlink_to(links[path])
        if changed:
            raise Failure(f"the agent changed {changed[0]}, which redirects Git; that was undone")


def _redirects(path: Path) -> bool:
    """An empty folder is a stand-in of somebody's sandbox."""
    return os.path.lexists(path) and (path.is_symlink() or not path.is_dir() or any(path.iterdir()))


def set_aside(path: Path) -> Path | None:
    """Give a file a name under which nothing reads it. Returns that, unless the file has gone."""
    with contextlib.suppress(FileNotFoundError):
        return path.replace(path.with_name(f"{path.name}.refused-{uuid.uuid4().hex}"))
    return None


async def find_repository(spec: AgentSpec, cwd: Path) -> Repository | None:
    query = "rev-parse --show-toplevel --git-dir --git-common-dir --git-path hooks"
    paths = [(cwd / line).resolve() for line in (await git_output(spec, cwd, query)).splitlines()]
    return Repository(*paths) if len(paths) == 4 else None


async def users_ignores(spec: AgentSpec, top: Path) -> bytes:
    """The patterns of ``core.excludesFile``, or of the file that Git reads in its place."""
    env = environment(spec)
    config = Path(env.get("XDG_CONFIG_HOME") or Path(env.get("HOME", ""), ".config"))
    named = (await git_output(spec, top, "config --path core.excludesFile")).splitlines()
    try:
        return (top / (named[0] if named else config / "git/ignore")).read_bytes()
    except OSError:
        return b""


async def git_output(spec: AgentSpec, cwd: Path, query: str) -> str:
    """What Git prints in the agent's environment."""
    output = bytearray()
    try:
        async with open_child(attrs.evolve(spec, command=f"git {query}"), cwd) as child:
            while chunk := await child.read():
                output += chunk
    except Failure:  # No Git, or no such folder, which the agent's own start will report.
        return ""
    return output.decode(errors="surrogateescape")
