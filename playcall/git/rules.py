"""Whether a step has kept to ``changes: none`` or ``changes: commit``."""

import contextlib
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import PurePosixPath
from typing import Literal, NamedTuple, TypeAlias

import psutil
import trio

from playcall.git.baseline import Baseline, same_branch
from playcall.git.worktree import File, Worktree, WorktreeState

Rule: TypeAlias = Literal["none", "commit"]
_Fate: TypeAlias = Literal["swept", "overwritten", "unfinished", "included", "kept"]

MAX_NAMED = 20


class Findings(NamedTuple):
    """What a step did to the worktree."""

    breaches: list[str]
    """Each is a clause that names its paths or commits."""
    commits: list[str]
    """The step's own, the newest first."""
    included: list[str]
    """Files that the step edited and committed together with what was uncommitted in them."""


async def check(worktree: Worktree, baseline: Baseline, rule: Rule, request: str = "") -> Findings:
    """Compare the worktree with the baseline. ``request`` is what the Boss has said."""
    start = baseline.start
    now = await worktree.look(first=start.files)
    commits = [*await worktree.commits([now.head], start.head), *baseline.commits]
    dropped = await worktree.commits([start.head], now.head)
    touched = await worktree.touched(commits)
    breaches = list(_history(start, now, rule, dropped))

    # What a merge in progress has staged is there to be committed.
    merging = rule == "commit" and start.operation is not None
    theirs = {path: file for path, file in start.files.items() if not (merging and file.staged)}
    current = now.files | await worktree.files(theirs.keys() - now.files.keys())
    new = [path for path in now.files if path not in theirs]
    edited = [path for path, file in theirs.items() if not file.same_as(current[path])]
    if (new or edited) and worktree.runner.local:
        logs = await trio.to_thread.run_sync(files_being_written, worktree.top)
        new, edited = ([it for it in paths if it not in logs] for paths in (new, edited))

    fates: dict[bytes, _Fate] = {it: "swept" for it in theirs if _is_within(it, touched)}
    for path in fates.keys() & baseline.late & now.files.keys():
        if now.files[path].committed == theirs[path].committed:
            del fates[path]  # The step's commit of this file came before their change.
    fates |= dict.fromkeys(edited, "overwritten")
    if rule == "commit" and (shared := [path for path in edited if path in touched]):
        sides = [(theirs[path], current[path]) for path in shared]
        blobs = (it for old, file in sides for it in (old.committed, old.blob, file.committed))
        texts = await worktree.contents(blobs) | await worktree.contents(
            [file.blob for _, file in sides]
        )
        for path, (old, file) in zip(shared, sides, strict=True):
            fates[path] = _fate(old, file, path in now.files, _is_named(path, request), texts)

    def with_fate(wanted: _Fate) -> list[bytes]:
        return [path for path, fate in fates.items() if fate == wanted]

    if rule == "none" and commits:
        breaches.append(f"commits were made: {_ids(commits)}")
    elif rule == "commit" and not any(touched.values()):
        empty = f"the new commits change nothing: {_ids(commits)}"
        breaches.append(empty if commits else "the step has made no commit")
    if left := [*new, *with_fate("unfinished")]:
        what = "files were changed" if rule == "none" else "changes are left uncommitted"
        breaches.append(f"{what}: {listed(map(shown, left))}")
    if swept := with_fate("swept"):
        names = listed(map(shown, swept))
        breaches.append(f"uncommitted work from before the step was committed: {names}")
    if lost := with_fate("overwritten"):
        names = listed(_with_copy(path, theirs[path]) for path in lost)
        breaches.append(f"uncommitted work from before the step was changed or removed: {names}")
    return Findings(breaches, commits, [shown(path) for path in with_fate("included")])


def files_being_written(folder: str) -> set[bytes]:
    """The paths below ``folder`` that this process or its pipeline (``| tee``) is writing.

    An agent is never among the writers, because each has a process group of its own.
    """
    top, group, found = os.path.realpath(folder) + "/", os.getpgrp(), set()
    for pid in psutil.pids():
        with contextlib.suppress(OSError, psutil.Error):
            for file in psutil.Process(pid).open_files() if os.getpgid(pid) == group else ():
                # Only Linux tells the mode.
                if file.path.startswith(top) and getattr(file, "mode", "w") != "r":
                    found.add(os.fsencode(file.path.removeprefix(top)))
    return found


def shown(path: bytes) -> str:
    """A path as one line of printable text."""
    text = path.decode(errors="backslashreplace")
    return text if text.isprintable() else repr(text)


def listed(names: Iterable[str]) -> str:
    every = list(names)
    more = f" and {len(every) - MAX_NAMED:,} more" if len(every) > MAX_NAMED else ""
    return ", ".join(every[:MAX_NAMED]) + more


def _history(
    start: WorktreeState, now: WorktreeState, rule: Rule, dropped: list[str]
) -> Iterator[str]:
    if now.operation and (rule == "commit" or now.operation != start.operation):
        yield f"a {now.operation} is still in progress"
    elif rule == "none" and now.operation != start.operation:
        yield f"the {start.operation} that was in progress was ended"
    if not same_branch(start, now):
        was, to = (f"on {it.branch}" if it.branch else "detached" for it in (start, now))
        yield f"HEAD was {was}, and is now {to}"
    elif stashed := [it for it in now.stashes if it not in start.stashes]:
        yield f"changes are left in `git stash`: {_ids(stashed)}"
    if dropped:
        yield f"earlier commits are no longer in the history of HEAD: {_ids(dropped)}"


def _fate(old: File, new: File, dirty: bool, named: bool, texts: Mapping[str, bytes]) -> _Fate:
    """What became of uncommitted work in a file that the step has edited and committed."""
    base, theirs = _lines(old.committed, texts), _lines(old.blob, texts)
    result = _lines(new.blob, texts)
    known = old.kind == "gone" or (old.blob in texts and new.blob in texts)
    if dirty:  # Right only if the step has committed its own lines, and no others.
        head = _lines(new.committed, texts)
        same = (result - head, head - result) == (theirs - base, base - theirs)
        return "kept" if known and same else "unfinished"
    if named:
        return "included"
    if known and result == theirs:  # A formatter has been over it, which is no work on it.
        return "swept"
    added, removed = theirs.keys() - base.keys(), base.keys() - theirs.keys()
    survives = known and added <= result.keys() and removed.isdisjoint(result)
    return "included" if survives else "overwritten"


def _lines(blob: str | None, texts: Mapping[str, bytes]) -> Counter[bytes]:
    """White space is left out, since hooks and Git's own line-end settings change it."""
    lines = texts.get(blob or "", b"").splitlines()
    return Counter(filter(None, (b"".join(line.split()) for line in lines)))


def _is_within(path: bytes, touched: Collection[bytes]) -> bool:
    """A commit shows a change inside a submodule only as one of the submodule."""
    while path and path not in touched:
        path = path.rpartition(b"/")[0]
    return bool(path)


def _is_named(path: bytes, request: str) -> bool:
    name = re.escape(PurePosixPath(path.decode(errors="replace")).name)
    return bool(re.search(rf"(?<![\w.-]){name}(?![\w-]|\.\w)", request))


def _with_copy(path: bytes, file: File) -> str:
    return f"{shown(path)} (`git show {file.blob[:12]}` has it)" if file.blob else shown(path)


def _ids(commits: Iterable[str]) -> str:
    return listed(commit[:12] for commit in commits)
