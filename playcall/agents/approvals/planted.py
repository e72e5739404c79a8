"""New files by which a sandboxed command could have a program run outside its sandbox.

Git runs what a nested repository's config names, even for ``git status`` at the top, and an agent
runs the hooks and servers in its settings when it starts. A sandbox protects only paths that are
known beforehand, so these are looked for when the turn ends.
"""

import contextlib
import os
import re
from collections.abc import AsyncIterator, Sequence
from itertools import chain
from pathlib import Path

from playcall.agents.approvals.git_commands import git_output, set_aside
from playcall.agents.approvals.tool_access import AGENT_SETTINGS, ToolAccess
from playcall.agents.base import Failure
from playcall.agents.spec import AgentSpec
from playcall.supervision import clock
from playcall.supervision.confinement import current_sandbox

_SECONDS_TO_LOOK = 30.0
_NAMES_A_PROGRAM = re.compile(
    r"core\.(fsmonitor|hookspath|sshcommand|gitproxy|askpass|pager|editor|alternaterefscommand)"
    r"|(filter|hook|pager|credential|protocol)\..*|extensions\.partialclone|diff\.external"
    r"|.*\.(command|textconv|driver|program|promisor|uploadpack|receivepack)"
)
# In `ls-files --stage --others`: a submodule, or a repository that has not been added yet.
_REPOSITORY = re.compile(r"(?<=\0)(?:160000 \w+ \d\t([^\0]+)|([^\0]+)/)\0")

_Finding = tuple[Path, str]
"""What to set aside, and what in it would be run."""


@contextlib.asynccontextmanager
async def nothing_planted(
    spec: AgentSpec, access: ToolAccess, own_settings: str
) -> AsyncIterator[None]:
    """Rename whatever such file appears without approval, however the block ends.

    Args:
        own_settings: The agent's own folder, which its sandbox looks after.

    Raises:
        Failure: One was renamed.
    """
    if current_sandbox() or not (access.confines_commands and access.may_edit):
        yield
        return
    names = [name for name in AGENT_SETTINGS if name != own_settings]
    before = await _findings(spec, access, names)
    renamed = []
    try:
        yield
    finally:
        with clock.move_on_after(_SECONDS_TO_LOOK, shield=True):
            # A command that was let out of the sandbox was allowed to do all this.
            after = set() if access.left_sandbox else await _findings(spec, access, names)
            for path in sorted({path for path, _ in after - before}, reverse=True):
                if not _was_approved(access, path) and (aside := set_aside(path)):
                    renamed.append(f"{path.relative_to(access.cwd)} is now {aside.name}")
    if renamed:
        raise Failure(
            f"a command wrote settings that would run programs outside its sandbox, so "
            f"{', '.join(renamed)}; to keep such a file, read it and rename it back"
        )


def settings_in(folder: Path, names: Sequence[str] = AGENT_SETTINGS) -> list[Path]:
    """The agents' settings that a folder has. A sandbox's placeholders are empty."""
    paths = (folder / name for name in names)
    return [path for path in paths if any(map(_has_content, chain([path], path.rglob("*"))))]


def _has_content(path: Path) -> bool:
    with contextlib.suppress(OSError):
        return path.is_symlink() or (path.is_file() and path.stat().st_size > 0)
    return False


def _is_repository(folder: Path) -> bool:
    return os.path.lexists(folder / ".git")


def _is_direct(path: Path) -> bool:
    """A link could lead out of the working directory, or round in a circle."""
    return Path(os.path.realpath(path)) == path


def _was_approved(access: ToolAccess, path: Path) -> bool:
    roots = (root for root in access.extra_roots if not access.cwd.is_relative_to(root))
    return any(map(path.is_relative_to, roots)) or any(
        it.is_relative_to(path) for it in (*access.written, *access.extra_roots)
    )


async def _findings(spec: AgentSpec, access: ToolAccess, names: list[str]) -> set[_Finding]:
    found = {(path, "") for path in settings_in(access.cwd, names)}
    folders = [access.cwd]
    for folder in folders:
        is_repository = _is_repository(folder)
        if is_repository and not (access.repository and folder == access.repository.top):
            programs = await _settings(spec, folder) | await _hooks(spec, folder, access.cwd)
            if programs and access.repository:  # A linked worktree shares the user's own.
                programs -= await _settings(spec, access.repository.top)
            found |= {(folder / ".git", it) for it in programs}
        if is_repository or (folder == access.cwd and access.repository):
            query = "-c core.fsmonitor=false ls-files -z --stage --others --exclude-standard"
            listing = await git_output(spec, folder, query)
            inner = {folder / (a or b) for a, b in _REPOSITORY.findall(f"\0{listing}")}
            folders += (it for it in inner if it != folder and _is_direct(it))
    return found


async def _settings(spec: AgentSpec, folder: Path) -> set[str]:
    """The settings of a repository that have Git run something."""
    fields = (await git_output(spec, folder, "config -z --list --show-scope")).split("\0")
    return {
        setting
        for scope, setting in zip(fields[::2], fields[1::2], strict=False)
        if scope in ("local", "worktree") and _NAMES_A_PROGRAM.fullmatch(setting.partition("\n")[0])
    }


async def _hooks(spec: AgentSpec, folder: Path, cwd: Path) -> set[str]:
    hooks = folder / (await git_output(spec, folder, "rev-parse --git-path hooks")).rstrip("\n")
    # A look from above runs just this hook. The next commit in the working directory runs others.
    wanted = "*" if folder == cwd else "post-index-change"
    return {it.name for it in hooks.glob(wanted) if it.suffix != ".sample"}
