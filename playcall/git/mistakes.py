"""What a careless agent leaves that a merge accepts, and that passing tests may not show."""

import os
import re

from playcall.git.rules import listed, shown
from playcall.git.worktree import RAW_CHANGE, Worktree

_MARKER = "^(<{7}|>{7}) "
_NOT_DIFFED = ":(attr:-diff !conflict-marker-size)"
"""``diff --check`` skips these files, such as lock files, though a merge may mark them."""
_STAGED = "diff", "--cached", "--no-color", "--no-relative", "--no-ext-diff", "--no-textconv"


async def mistake_in(merged: Worktree, start: str, tip: str, mended: bool) -> str | None:
    """Say what is wrong with work that began at ``start``, and is staged on top of ``tip``."""
    if marked := await _with_markers(merged, mended):
        return f"conflict markers are left in {listed(map(shown, marked))}"
    if links := await _bare_links(merged, tip):
        return (
            f"{listed(map(shown, links))} is a Git repository of its own, so none of its files "
            "would land; add them as plain files, or as a submodule"
        )
    if undone := await _undone(merged, start, tip):
        return f"it undoes what has landed since it began in {listed(map(shown, undone))}"
    return None


async def work_elsewhere(worktree: Worktree, target: str) -> str | None:
    """For a worktree with nothing to land: where else it has put work, if it has."""
    if (await worktree.look(copy=False)).stashes:
        return "a stash"
    log = "log", "--walk-reflogs", "--no-show-signature", "--format=%H %gs", "HEAD", "--"
    moves = await worktree.runner.git(worktree.top, *log, check=False)
    if not (made := re.findall(rb"(?m)^(\w+) commit", moves.stdout)):
        return None
    holding = f"--contains={made[0].decode()}", f"--no-merged={target}", "--no-merged=HEAD"
    found = await worktree.runner.git(
        worktree.top, "for-each-ref", "--count=1", "--format=%(refname:short)", *holding
    )
    return f"the branch {shown(found.stdout.strip())}" if found.stdout else None


async def _with_markers(worktree: Worktree, mended: bool) -> list[bytes]:
    """The staged files that gain a conflict marker, of the size that their attributes give.

    A row of seven ``=`` may as well underline a title. It counts only after a mend.
    """
    runner, top = worktree.runner, worktree.top

    async def staged(path: bytes) -> bytes | None:
        blob = await runner.git(top, "cat-file", "blob", f":0:{os.fsdecode(path)}", check=False)
        return None if blob.exit_status else blob.stdout

    report = await runner.git(top, "-c", "core.quotePath=false", *_STAGED, "--check", check=False)
    rows: dict[bytes, list[int]] = {}
    for path, row in re.findall(rb"(?m)^(.*):(\d+): leftover conflict marker$", report.stdout):
        rows.setdefault(path, []).append(int(row))
    marked = []
    for path, numbers in rows.items():
        content = await staged(path)
        lines = [b"", *(it.rstrip() for it in (content or b"").split(b"\n"))]
        if content is None or any(
            not lines[n].startswith(b"=") or (mended and len(lines[n - 1]) != len(lines[n]))
            for n in numbers
        ):
            marked.append(path)
    search = "--text", f"-G{_MARKER}", "--name-only", "-z", "--", _NOT_DIFFED
    for path in (await runner.git(top, *_STAGED, *search)).stdout.split(b"\0")[:-1]:
        if re.search(_MARKER.encode(), await staged(path) or b"", re.MULTILINE):
            marked.append(path)
    return marked


async def _bare_links(worktree: Worktree, tip: str) -> list[bytes]:
    """The new links to other repositories that ``.gitmodules`` gives no address for."""
    runner, top = worktree.runner, worktree.top
    raw = await runner.git(top, "diff-index", "--cached", "-z", "--ignore-submodules=none", tip)
    links = [it[4] for it in RAW_CHANGE.findall(raw.stdout) if it[0] != b"160000" == it[1]]
    if not links:
        return []
    query = "config", "-z", "--blob=:.gitmodules", "--get-regexp", r"\.path$"
    known = re.findall(rb"\n([^\0]+)\0", (await runner.git(top, *query, check=False)).stdout)
    return [path for path in links if path not in known]


async def _undone(worktree: Worktree, start: str, tip: str) -> list[bytes]:
    """The files that the work puts back as they were before a commit since ``start``.

    That is what ``merge -s ours`` does. The tests go with them, so the check would pass. A file
    that is only moved does not count.
    """
    runner, top = worktree.runner, worktree.top
    options = "--cached", "-z", "-M", "--diff-filter=ADMT", tip, "--"
    raw = await runner.git(top, "diff-index", *options)
    becomes = {path: new for *_, new, path in RAW_CHANGE.findall(raw.stdout)}
    changed = "--first-parent", "--diff-merges=first-parent", "--raw", "--no-abbrev", "--no-renames"
    plain = "-z", "--no-relative", "--no-show-signature", "--no-color", "--format="
    log = await runner.git(top, "log", *changed, *plain, f"{start}..{tip}", "--", check=False)
    changes = RAW_CHANGE.findall(log.stdout)
    return sorted({path for _, _, old, new, path in changes if becomes.get(path) == old != new})
