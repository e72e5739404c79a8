"""Claude Code's own sandbox for commands: whether it can run, its limits, and what it leaves."""

import collections
import contextlib
import os
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import attrs

from playcall.agents.approvals.git_commands import users_ignores
from playcall.agents.approvals.tool_access import PROTECTED, ToolAccess
from playcall.agents.base import Failure
from playcall.agents.programs.child import open_child
from playcall.agents.programs.executable import environment
from playcall.agents.spec import AgentSpec
from playcall.git.worktree import is_placeholder
from playcall.ports.wire import JsonObject

_PROBE = "bwrap --ro-bind / / --dev /dev --proc /proc --unshare-all /bin/sh -c :"
_IN_CLAUDE = """agents commands hooks launch.json loop.md output-styles routines
scheduled_tasks.json settings.json settings.local.json skills workflows"""
# On Linux it keeps a command from creating these by mounting a placeholder on each.
_PLACEHOLDERS = (
    *(".bash_profile", ".bashrc", ".gitconfig", ".gitmodules", ".idea", ".mcp.json", ".profile"),
    *(".ripgreprc", ".vscode", ".zprofile", ".zshrc"),
    *(f".claude/{name}" for name in _IN_CLAUDE.split()),
)

_STAGING = ".claude/.cc-writes"
"""An empty folder that it makes wherever a command starts, and leaves."""

_turns_in = collections.Counter[Path]()
"""Turns share the placeholders of a folder, so only the last to end may remove them."""


async def why_unavailable(spec: AgentSpec) -> str | None:
    """Say why the sandbox cannot run here and how to mend that, or return None if it can."""
    if sys.platform == "darwin":
        return None
    path = environment(spec).get("PATH")
    packages = {"bwrap": "bubblewrap", "socat": "socat"}
    if missing := [package for it, package in packages.items() if not shutil.which(it, path=path)]:
        return f"install {' and '.join(missing)}, as with `sudo apt install {' '.join(missing)}`"
    try:
        async with open_child(attrs.evolve(spec, command=_PROBE), Path("/")) as child:
            if await child.wait():
                raise await child.failure("")
    except Failure as failure:
        return f"let bubblewrap create user namespaces, which some systems forbid ({failure})"
    return None


class ClaudeSandbox:
    """One turn's sandbox. ``scratch`` is a folder of the turn's own, which commands can read."""

    def __init__(self, access: ToolAccess, scratch: Path) -> None:
        self._access, self._scratch = access, scratch
        top = access.repository.top if access.repository else access.cwd
        self._top = top if access.cwd.is_relative_to(top) else access.cwd
        self._visited: set[Path] = set()
        self._users_ignores = b""

    @property
    def settings(self) -> JsonObject:
        access, repository = self._access, self._access.repository
        git = [repository.own, repository.common] if repository else []
        if access.may_edit:
            writable, read_only = [*access.extra_roots, *git], list(self._controls())
        else:
            writable, read_only = [], [access.cwd, *access.extra_roots, *git]
        paths = {
            "allowWrite": writable,
            "denyWrite": read_only,
            "denyRead": access.progress.turn.hidden,
        }
        return {
            "enabled": True,
            "failIfUnavailable": True,
            "autoAllowBashIfSandboxed": True,
            "filesystem": {key: list(map(str, them)) for key, them in paths.items()},
        }

    def _controls(self) -> Iterator[Path]:
        """The files that choose what runs next, outside the sandbox."""
        access = self._access
        paths = [access.cwd / name for name in PROTECTED if name not in (".git", ".claude")]
        if repository := access.repository:
            for path in repository.controls:
                # A linked worktree's own folder lies among those of the others.
                paths += path.iterdir() if path == repository.own.parent else [path]
            paths = [path for path in paths if path != repository.own]
        granted = access.extra_roots
        for path in paths:
            if path.exists() and not _is_placeholder(path) and path not in granted:
                yield path

    async def prepare(self, spec: AgentSpec) -> dict[str, str]:
        """Return variables for a temporary folder, and for a list that Git is to ignore here."""
        (temporary := self._scratch / "t").mkdir()  # A socket's path has to be short.
        repository = self._access.repository
        git_folder = repository.own if repository else self._top / ".git"  # After a `git init`.
        self._users_ignores = await users_ignores(spec, self._top)
        ignores = re.sub(r'["\\]', r"\\\g<0>", str(self._scratch / "ignores"))
        (config := self._scratch / "gitconfig").write_text(f'[core]\nexcludesFile = "{ignores}"\n')
        self.before_command(self._access.cwd)
        given = environment(spec).get("GIT_CONFIG_COUNT", "")
        count = int(given) if given.isdecimal() else 0
        return {
            "CLAUDE_CODE_TMPDIR": str(temporary),
            "GIT_CONFIG_COUNT": str(count + 1),
            f"GIT_CONFIG_KEY_{count}": f"includeIf.gitdir:{_escaped(git_folder)}.path",
            f"GIT_CONFIG_VALUE_{count}": str(config),
        }

    def before_command(self, folder: Path) -> None:
        """Hide the placeholders from Git, where ``git add -A`` would fail on them."""
        self._visited.add(folder)
        paths = (self._access.cwd / name for name in _PLACEHOLDERS)
        unused = (path for path in paths if not os.path.lexists(path) or _is_placeholder(path))
        lines = [
            "",
            f"**/{_STAGING}",
            *(f"/{_escaped(it.relative_to(self._top))}" for it in unused),
        ]
        (self._scratch / "ignores").write_bytes(self._users_ignores + os.fsencode("\n".join(lines)))

    @contextlib.contextmanager
    def cleaned_up(self) -> Iterator[None]:
        """Leave nothing of the sandbox in the working directory, however the block ends."""
        cwd, repository = self._access.cwd, self._access.repository
        with contextlib.ExitStack() as stack:
            _turns_in.update(self._placeholders().keys())
            stack.callback(self._leave)
            if repository and self._access.may_edit and repository.hooks.is_relative_to(cwd):
                # Only a folder that exists can be made read-only with no placeholder.
                for folder in reversed((repository.hooks, *repository.hooks.parents)):
                    with contextlib.suppress(OSError):
                        folder.mkdir()
                        stack.callback(_remove_if_empty, folder)
            if repository:
                stack.enter_context(repository.guarded())
            yield

    def _placeholders(self) -> dict[Path, tuple[str, ...]]:
        """Their names, by folder. With ``config.lock`` left, Git could never change its config."""
        repository = self._access.repository
        shared = {repository.common: ("config.lock",)} if repository else {}
        return {**shared, self._access.cwd: _PLACEHOLDERS}

    def _leave(self) -> None:
        """Placeholders stay if a command is cut short, in this turn or in one that was killed."""
        for folder, names in self._placeholders().items():
            _turns_in[folder] -= 1
            if not _turns_in[folder]:
                del _turns_in[folder]
                for path in filter(_is_placeholder, (folder / name for name in names)):
                    with contextlib.suppress(OSError):
                        path.unlink()
        for folder in self._visited - _turns_in.keys():
            _remove_if_empty(folder / _STAGING)
            _remove_if_empty(folder / ".claude")


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()


def _is_placeholder(path: Path) -> bool:
    try:
        facts = path.lstat()
    except OSError:
        return False
    return is_placeholder(facts.st_mode, facts.st_size)


def _escaped(path: Path) -> str:
    """A pattern of Git's that matches only this path."""
    return re.sub(r"[*?\[\\]", r"\\\g<0>", str(path))
