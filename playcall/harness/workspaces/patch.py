"""An actor's changes as Git writes them: exact for the user, and redacted for sharing.

Git never sees a workspace. It compares two folders of ours, which hold only the changed files.
"""

import contextlib
import errno
import functools
import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

import attrs
import trio

from playcall.git.runner import Command, GitRunner, Output, failure
from playcall.harness.actors.folder import Evidence
from playcall.harness.planning.folders import DERIVED
from playcall.supervision.confinement import confined
from playcall.supervision.process import communicate, open_process
from playcall.supervision.sandboxes.workspace import Change, Workspace

MAX_PATCHED = 256 * 2**20
"""The changed files in all, before and after."""
MAX_COPIED = 2**20
"""A copy of more could fill a disk that the work fits on, and the actor would be blamed."""
MAX_SHOWN_FILE, MAX_SHOWN, MAX_DIFF = 2**20, 8 * 2**20, 2**20

# In a bare repository Git reads no .gitattributes, which could have it rewrite what it compares.
_REPOSITORY = {
    "HEAD": "ref: refs/heads/main\n",
    "config": "[core]\nrepositoryformatversion = 0\nbare = true\n",
}
_DIFF = (
    *("-c", "core.quotePath=false", "diff", "--output=patch"),
    *("--no-index", "--binary", "--no-renames", "--no-prefix", "a", "b"),
)
_EXACT = "exact"
_DISK_FULL = os.strerror(errno.ENOSPC)


class TooLargeError(Exception):
    """The changes are past ``MAX_PATCHED``."""


@attrs.frozen
class _Git(GitRunner):
    """Git with none of the user's settings."""

    repository: Path

    async def run(self, command: Command) -> Output:
        env = {
            "PATH": os.environ.get("PATH", os.defpath),
            "GIT_DIR": str(self.repository),
            **dict.fromkeys(("GIT_CONFIG_NOSYSTEM", "GIT_ATTR_NOSYSTEM"), "1"),
        }
        with confined(None):
            async with open_process(command.argv, cwd=command.cwd, env=env, stdin=True) as process:
                return Output(*await communicate(process, command.stdin))


class Patches:
    def __init__(self, scratch: Path) -> None:
        self._git = _Git(scratch / "git")
        for name in "objects", "refs":  # A full disk may have stopped an earlier try half-way.
            (self._git.repository / name).mkdir(parents=True, exist_ok=True)
        for name, text in _REPOSITORY.items():
            (self._git.repository / name).write_text(text)

    async def make(
        self, changes: Sequence[Change], folder: Path, evidence: Evidence
    ) -> tuple[Path, str]:
        """Return the exact patch and the redacted diff, from what `stage` put in ``folder``.

        Raises:
            GitError, OSError: There is no patch.
        """
        exact, shown = folder / _EXACT, folder / "shown"
        patch = await self._diff(exact)
        notes = await trio.to_thread.run_sync(_stage_shown, exact, changes, shown, evidence)
        source = await self._diff(shown) if notes is not None else patch
        return patch, await trio.to_thread.run_sync(_shared, source, notes or [], evidence.clean)

    async def _diff(self, folder: Path) -> Path:
        output = await self._git.git(str(folder), *_DIFF, check=False)
        if _DISK_FULL.encode() in output.stderr:  # Git gives the cause only in words.
            raise OSError(errno.ENOSPC, _DISK_FULL)
        if output.exit_status > 1 or output.exit_status < 0 or output.stderr:  # 1: they differ.
            raise failure("git diff", output)
        return folder / "patch"


def patched(changes: Sequence[Change]) -> list[Change]:
    """The changes that a patch holds: those to files and links that no tool derives."""
    return [
        change
        for change in changes
        if {change.before, change.after} & {"file", "link"}
        and DERIVED.isdisjoint(change.name.split("/"))
        and ".git" not in change.name.lower().split("/")  # `git apply` would refuse it all.
    ]


def stage(work: Workspace, changes: Sequence[Change], folder: Path) -> bool:
    """Put both sides of the changes in ``folder``. This blocks.

    Returns:
        Whether all of the work was copied. If not, it must stay as it is until the patch is made.

    Raises:
        TooLargeError, OSError: There will be no patch.
    """
    _make_sides(exact := folder / _EXACT)
    total = 0
    for change in changes:
        sides, size = _sides(work.base, work.folder, change)
        if (total := total + size) > MAX_PATCHED:
            raise TooLargeError(f"the changed files hold over {MAX_PATCHED // 2**20} MiB")
        for label, path in sides.items():
            is_copied = label.startswith("b/") and total <= MAX_COPIED
            _put(path, exact / label, shutil.copy if is_copied else os.link)
    return total <= MAX_COPIED


def _sides(old: Path, new: Path, change: Change) -> tuple[dict[str, Path], int]:
    """A change's files before and after, by their names in a patch, and their size in all."""
    trio.from_thread.check_cancelled()
    name, before, after = change
    both = (f"a/{name}", before, old / name), (f"b/{name}", after, new / name)
    sides = {label: path for label, kind, path in both if kind in ("file", "link")}
    return sides, sum(path.lstat().st_size for path in sides.values())


def _stage_shown(
    exact: Path, changes: Sequence[Change], shown: Path, evidence: Evidence
) -> list[str] | None:
    """Lay out both sides, redacted. Return a line for each file that the shared diff only names.

    Each side is redacted whole, since a hunk could cut a secret out of shape. None means that this
    changed nothing: then ``shown`` is not made, and the exact patch will do.
    """
    notes, to_show = list[str](), list[tuple[str, Path, bytes | None]]()
    room, is_exact = MAX_SHOWN, True
    cleans = {"a": evidence.clean_common, "b": evidence.clean}
    for change in changes:
        name, (sides, size) = change.name, _sides(exact / "a", exact / "b", change)
        texts = {label: _text(path) for label, path in sides.items()} if size <= room else {}
        if not texts or None in texts.values():
            notes.append(f"Binary or large file {name} differs\n")
            continue
        room -= size
        cleaned = {label: cleans[label[0]](text or "") for label, text in texts.items()}
        if len(set(texts.values())) > len(set(cleaned.values())):
            notes.append(f"File {name} differs in line ends or in what is redacted\n")
        is_exact &= cleaned == texts
        to_show += (
            (label, sides[label], None if text == texts[label] else text.encode())
            for label, text in cleaned.items()
        )
    if is_exact and not notes:
        return None
    _make_sides(shown)
    for label, path, data in to_show:
        trio.from_thread.check_cancelled()
        _put(path, shown / label, os.link if data is None else functools.partial(_write, data))
    return notes


def _make_sides(folder: Path) -> None:
    for side in "ab":
        (folder / side).mkdir(parents=True)


def _put(source: Path, target: Path, copy: Callable[[Path, Path], object]) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_symlink():
        target.symlink_to(source.readlink())
    else:
        copy(source, target)


def _write(data: bytes, source: Path, target: Path) -> None:
    target.write_bytes(data)
    target.chmod(source.stat().st_mode & 0o777)


def _text(path: Path) -> str | None:
    if path.is_symlink():
        return ""
    with contextlib.suppress(UnicodeDecodeError):
        if path.stat().st_size <= MAX_SHOWN_FILE and b"\0" not in (data := path.read_bytes()):
            return data.decode()
    return None


def _shared(patch: Path, notes: list[str], clean: Callable[[str], str]) -> str:
    with patch.open("rb") as file:
        text = "".join(notes) + file.read(2 * MAX_DIFF).decode(errors="replace")
    if len(text) > MAX_DIFF:
        text = text[: text.rfind("\n", 0, MAX_DIFF) + 1] + "The diff is cut short here.\n"
    return clean(text)  # For the names, and where links lead.
