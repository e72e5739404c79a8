"""Which of an actor's changes reach the check. All of this blocks."""

import re
from collections.abc import Iterator, Sequence

import trio
from pathspec import GitIgnoreSpec, PathSpec

from playcall.harness.planning.folders import CACHES
from playcall.harness.workspaces.steering import TESTS, Steering, steering_in
from playcall.supervision.sandboxes.workspace import Change, Workspace


class Submission:
    """The rule of ``scenario.submit``. Without globs, all is submitted that steers no runner."""

    def __init__(self, globs: Sequence[str]) -> None:
        # The last match decides. By Git's own rule, `**` would overrule a later `!folder/`.
        self._all = PathSpec(GitIgnoreSpec.from_lines(_plain(globs)).patterns) if globs else None
        self._globs = [(it.split("/"), GitIgnoreSpec.from_lines([it])) for it in _plain(globs)]

    def carry_over(
        self, changes: Sequence[Change], work: Workspace, fresh: Workspace, task: str
    ) -> list[str]:
        """Make the submitted changes in ``fresh``, and return the names of the others.

        Call it in one of Trio's threads. The two workspaces then share files.
        """
        # Python prefers a compiled module to its source, so a cache could stand in for a test.
        changes = [it for it in changes if CACHES.isdisjoint(it.name.split("/"))]
        withheld = {it.name: why for it in changes if (why := self._objection(it, work, task))}
        # A folder cannot go while something in it must stay.
        staying = {folder for name in withheld for folder in _folders_above(name)}
        settled = set[str]()
        for name, before, after in changes:
            trio.from_thread.check_cancelled()
            if not settled.isdisjoint(_folders_above(name)):
                continue
            if name in withheld:
                if (rest := withheld[name].rest) is not None:
                    fresh.put(name, work.folder / name)
                    (fresh.folder / name).chmod(0o644)
                    (fresh.folder / name).write_text(rest, "utf-8", "surrogateescape")
                if before in ("file", "link"):
                    settled.add(name)
            elif after == "folder":
                fresh.put(name, work.folder / name)
            elif not (before == "folder" and name in staying):
                if before or after != "other":
                    source = work.folder / name if after in ("file", "link") else None
                    fresh.put(name, source, share=True)
                settled.add(name)
        files = (it.name for it in changes if {it.before, it.after} & {"file", "link"})
        return [name for name in files if name in withheld and ".git" not in name.split("/")]

    def _objection(self, change: Change, work: Workspace, task: str) -> Steering | None:
        trio.from_thread.check_cancelled()
        is_folder = {change.before, change.after} <= {"folder", None}
        name = change.name + "/" * is_folder
        if self._all and not self._all.match_file(name):
            return Steering(name)
        if ".git" in name.split("/"):  # A branch may have any name.
            return None
        steering = steering_in(change, work.base, work.folder, task)
        return None if steering is None or self.names(name, steering.part) else steering

    def names(self, name: str, part: str) -> bool:
        """Whether a pattern for this path spells out ``part`` of it or, for a test, any test."""
        return any(
            glob.match_file(name)
            for parts, glob in self._globs
            if part in parts or (TESTS.match(part) and any(map(TESTS.match, parts)))
        )


def _plain(globs: Sequence[str]) -> list[str]:
    """Git's patterns know no ``./``, and a list of exceptions alone would match nothing."""
    plain = [re.sub(r"^(!?)\./", r"\1/", it.strip()) for it in globs]
    plain = ["**" if it in (".", "/") else it for it in plain]
    return ["**", *plain] if plain and plain[0].startswith("!") else plain


def _folders_above(name: str) -> Iterator[str]:
    while name := name.rpartition("/")[0]:
        yield name
