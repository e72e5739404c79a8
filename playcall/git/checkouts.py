"""The worktrees and branches that playcall makes for a session.

Their names follow from the session's id, and Git alone knows which exist. So there is no record to
keep in step, and whatever a kill leaves half made or half removed is found again by its name.
"""

import hashlib
import os
import re
import weakref
from collections.abc import Awaitable, Callable
from pathlib import Path, PurePosixPath
from typing import Self, TypeAlias

import attrs
import msgspec
import trio

from playcall._state_folder import state_folder
from playcall._wording import counted
from playcall.git.baseline import differences
from playcall.git.runner import GitRunner, Output, failure
from playcall.git.worktree import Worktree, WorktreeState
from playcall.ports.errors import GitError

Prepare: TypeAlias = Callable[[str], Awaitable[None]]
"""Sets a new worktree up, given its top folder."""

RUN = "run"
"""The name of a whole run's worktree."""
_READY = "playcall-ready"
"""A file in a worktree's own Git folder: how it stood once it was set up."""
_REMOVING = ".removing"
"""Ends a folder's name while it is removed, so that what a kill leaves is never taken for work."""
_IN_SANDBOX = "/tmp/playcall-worktrees"
_MAX_NAME = 80
_PAUSES = (0.05, 0.2, 0.5, 1.0)

_locks = weakref.WeakValueDictionary[tuple[object, ...], trio.Lock]()


def lock_for(*key: str) -> trio.Lock:
    """The one lock of this event loop for the key. It lasts while somebody refers to it."""
    return _locks.setdefault((trio.lowlevel.current_trio_token(), *key), trio.Lock())


def safe_name(text: str) -> str:
    """A name for a branch and a folder. Different texts get different ones, in any letter case."""
    if re.fullmatch(rf"[a-z0-9][a-z0-9_-]{{0,{_MAX_NAME}}}", text):
        return text
    return f"{re.sub(r'[^A-Za-z0-9_]+', '-', text).strip('-')[:_MAX_NAME] or 'x'}-{_digest(text)}"


@attrs.frozen
class Checkout:
    """One of a session's worktrees, with its branch. A kill or a user may have removed either."""

    name: str
    branch: str | None
    folder: str | None


@attrs.frozen
class Checkouts:
    """Makes, finds and removes the worktrees of one session in one repository.

    They lie outside the user's checkout, where no test runner, file watcher or ``git clean`` of
    theirs finds them. Each method raises `GitError` if Git fails.
    """

    runner: GitRunner
    git_dir: str
    """The folder that all worktrees of the repository share."""
    label: str
    """Stands for the session in names."""

    @classmethod
    async def of(cls, runner: GitRunner, cwd: str, session_id: str) -> Self:
        """``cwd`` is in any worktree of the repository. ``session_id`` is that of the root."""
        found = await runner.git(cwd, "rev-parse", "--path-format=absolute", "--git-common-dir")
        return cls(runner, os.fsdecode(found.stdout[:-1]), _label(session_id))

    def branch(self, name: str) -> str:
        return f"playcall/{self.label}/{name}"

    def folder(self, name: str) -> str:
        """Where a new worktree of this name is put."""
        path = PurePosixPath(self.git_dir)
        project = safe_name(path.parent.name if path.name == ".git" else path.name)[:30]
        root = local_root() if self.runner.local else _IN_SANDBOX
        return f"{root}/{project}-{_digest(self.git_dir)}/{self.label}-{name}"

    async def open(
        self, name: str, start: str, prepare: Prepare | None = None, *, branch: bool = True
    ) -> Worktree:
        """Return the worktree as it was left, or else make it and set it up.

        Args:
            name: From `safe_name`.
            start: The id of the commit at which a new branch begins.
            prepare: If it is cut short or raises, the next call starts from a new worktree.
            branch: Without one, its HEAD is detached.
        """
        found = await self.find(name)
        if worktree := await self.ready(found):
            return worktree
        if branch and await self._has_unlinked_files(found):
            raise GitError(
                f"{self._place(found)} is no longer a worktree; commit what you need of it to "
                f"{self.branch(name)}, then move it away"
            )
        await self._remove_folder(found)
        folder, add = self.folder(name), ("worktree", "add", "--quiet", "--no-checkout")
        if branch and not found.branch:
            await self.manage("update-ref", f"refs/heads/{self.branch(name)}", start, "")
        await self.manage(*add, *([folder, self.branch(name)] if branch else ["-d", folder, start]))
        await self.runner.change(folder, "reset", "--quiet", "--hard", "--no-recurse-submodules")
        worktree = await Worktree.find(self.runner, folder)
        state = WorktreeState(None, None, None, {})
        if prepare:
            await prepare(folder)
            state = await worktree.look(copy=False)
        await self.runner.write(worktree.git_dir, _READY, msgspec.json.encode(state))
        return worktree

    async def ready(self, checkout: Checkout) -> Worktree | None:
        """Its worktree, unless that is gone or was never set up to the end."""
        if not checkout.folder or not await self._exists(f"{checkout.folder}/.git"):
            return None
        worktree = await Worktree.find(self.runner, checkout.folder)
        return worktree if await self._exists(f"{worktree.git_dir}/{_READY}") else None

    async def find(self, name: str) -> Checkout:
        found = await self._listed(self.branch(name))
        return found.get(name, Checkout(name, None, None))

    async def every(self) -> list[Checkout]:
        return list((await self._listed(self.branch(""))).values())

    async def relink(self) -> None:
        """Point the session's worktrees at a repository that has moved.

        ``git worktree repair`` would also take the user's worktrees, and those of a repository of
        which this is only a copy.
        """
        for folder in filter(None, (it.folder for it in await self.every())):
            link = os.fsdecode(await self.runner.read(folder, ".git") or b"")
            old = link.removeprefix("gitdir: ").removesuffix("\n")
            new = f"{self.git_dir}/worktrees/{PurePosixPath(old).name}"
            if old and not await self._exists(old) and await self._exists(new):
                await self.runner.write(folder, ".git", os.fsencode(f"gitdir: {new}\n"))

    async def unlanded(self, checkout: Checkout) -> str | None:
        """Say in words what would be lost with it, or return ``None`` if nothing would."""
        tips, files = [f"refs/heads/{checkout.branch}"] if checkout.branch else [], 0
        if worktree := await self.ready(checkout):
            now = await worktree.look(copy=False)
            # One that is on no branch is only for a check. The user may have renamed a branch.
            if checkout.branch or now.branch:
                files = len(await uncommitted(worktree, now))
                tips += [now.head] if now.head else []
        elif await self._has_unlinked_files(checkout):
            return f"files in {self._place(checkout)}, which is no longer a worktree"
        others = [f"--exclude={self.branch('*')}", "--branches", "--remotes", "--tags"]
        if checkout.name != RUN:
            # Items start from the run's own branch. As a pattern, it need not exist.
            others.append(f"--branches={self.branch(f'[{RUN[0]}]{RUN[1:]}')}")
        count = "rev-list", "--count", *tips, "--not", *others, "--"
        found = await self.query(*count) if tips else None
        counts = {"commit": int(found.stdout) if found else 0, "uncommitted file": files}
        return " and ".join(counted(n, it) for it, n in counts.items() if n) or None

    async def remove(self, checkout: Checkout) -> None:
        """Remove the worktree and the branch, whatever they hold."""
        await self._remove_folder(checkout)
        if checkout.branch:  # This refuses a branch that the user has checked out.
            await self.manage("branch", "--quiet", "-D", checkout.branch)

    async def remove_unless_unlanded(self, name: str) -> bool:
        """Return whether it is gone."""
        checkout = await self.find(name)
        if await self.unlanded(checkout):
            return False
        await self.remove(checkout)
        return True

    async def query(self, *arguments: str, check: bool = True) -> Output:
        """Run a command that only reads, and needs no worktree."""
        return await self.runner.git(self.git_dir, "--git-dir=.", *arguments, check=check)

    async def manage(self, *arguments: str, check: bool = True) -> Output:
        """Run a command that reads or changes the list of worktrees.

        Git has no lock for that list, and fails if it meets an entry that is half written. So this
        process runs one such command at a time, and tries again for the sake of others.
        """
        pauses = iter(_PAUSES)
        while True:
            async with lock_for(self.git_dir):
                output = await self.runner.change(
                    self.git_dir, "--git-dir=.", *arguments, check=False
                )
            if not (check and output.exit_status):
                return output
            if (pause := next(pauses, None)) is None:
                raise failure(f"git {arguments[0]}", output)
            await trio.sleep(pause)

    async def worktrees(self) -> dict[str, str | None]:
        """The folder of each worktree of the repository, and the ref that it has checked out."""
        listed = os.fsdecode((await self.manage("worktree", "list", "--porcelain")).stdout)
        entries = re.findall(r"(?m)^worktree (.*)(?:\nHEAD .*\nbranch (.*))?", listed)
        return {folder: ref or None for folder, ref in entries}

    async def _listed(self, pattern: str) -> dict[str, Checkout]:
        refs = await self.query("for-each-ref", "--format=%(refname)", f"refs/heads/{pattern}")
        branches = {it.rpartition("/")[2] for it in os.fsdecode(refs.stdout).split()}
        _, *linked = await self.worktrees()  # The first is the repository's own, and never ours.
        # By the folder's name, not by its branch: the user may have that in a worktree of theirs.
        names = ((it.rpartition("/")[2].partition(f"{self.label}-"), it) for it in linked)
        folders = {name: it for (before, _, name), it in names if name and not before}
        return {
            name: Checkout(name, self.branch(name) if name in branches else None, folders.get(name))
            for name in sorted({*branches, *folders})
        }

    async def _remove_folder(self, checkout: Checkout) -> None:
        """Git refuses a worktree that is half removed, but not one that is gone."""
        folder = self._place(checkout)
        if await self._exists(folder, folder + _REMOVING):
            await remove_folder(self.runner, folder)
        if checkout.folder:
            await self.manage("worktree", "remove", "--force", "--force", folder)

    async def _has_unlinked_files(self, checkout: Checkout) -> bool:
        """Whether Git cannot vouch for its folder, as after ``rm .git`` or ``git init`` there."""
        if not await self._exists(folder := self._place(checkout)):
            return False
        names = (await self.runner.shell(folder, "ls -Ap")).stdout.splitlines()
        return not (checkout.folder and b".git" in names) and names not in ([], [b".git"])

    def _place(self, checkout: Checkout) -> str:
        return checkout.folder or self.folder(checkout.name)

    async def _exists(self, *paths: str) -> bool:
        """Whether any of them does."""
        return bool(await self.runner.stat("/", [os.fsencode(it.lstrip("/")) for it in paths]))


def local_root() -> Path:
    """Where the worktrees on this machine are, with a folder for each repository."""
    return Path(os.path.realpath(state_folder() / "worktrees"))


async def local_folders(session_id: str) -> list[str]:
    """A session's worktrees on this machine, found without their repository, which may be gone.

    One has a link to Git, or is half removed. Anything else of such a name is the user's.
    """
    found = set()
    for path in await trio.Path(local_root()).glob(f"*/{_label(session_id)}-*"):
        is_linked = await (path / ".git").is_file() and not await path.is_symlink()
        if is_linked or path.suffix == _REMOVING:
            found.add(str(path).removesuffix(_REMOVING))
    return sorted(found)


async def remove_folder(runner: GitRunner, folder: str) -> None:
    script = """
        erase() { [ ! -e "$1" ] || rm -rf "$1" || { chmod -R u+rwX "$1" && rm -rf "$1"; }; }
        erase "$2" && if [ -e "$1" ]; then mv "$1" "$2" && erase "$2"; fi
    """
    await runner.shell("/", script, folder, folder + _REMOVING)


async def uncommitted(worktree: Worktree, now: WorktreeState) -> list[bytes]:
    """The uncommitted paths of a session's worktree, less what its set-up left there."""
    saved = await worktree.runner.read(worktree.git_dir, _READY)
    try:
        set_up = msgspec.json.decode(saved or b"", type=WorktreeState)
    except msgspec.DecodeError as error:
        raise GitError(f"{Path(worktree.git_dir, _READY)} is damaged: {error}") from None
    return [path for path in differences(set_up, now) if path in now.files]


def _label(session_id: str) -> str:
    start = re.sub(r"[^A-Za-z0-9]", "", session_id)[:8] or "x"
    return f"{start}-{_digest(session_id)}"


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:6]
