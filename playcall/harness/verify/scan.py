"""Looks through every file of a run directory, whether or not the evidence names it."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

from playcall.agents.redaction import leak_in
from playcall.harness.report.reading import PNG

_BLOCK, _MAX_LINE = 2**20, 64 * 2**20
_HOLDS_JSON = (".json", ".jsonl", ".ndjson", ".html")
_STRING = re.compile(r'"(?:[^"\\\n]++|\\.)*+"?')
_HIDING_ESCAPE = re.compile(r"\\[u/bf]")
# The megabytes of blurred frames in a page would now and then spell a key by chance.
_EMBEDDED_FRAME = re.compile(r'"data:image/png;base64,iVBORw0KGgo[A-Za-z0-9+/]*=*"')


class Scan:
    """The counts are complete once `leaks` is exhausted."""

    def __init__(self, root: Path) -> None:
        self.frames = self.unscanned = 0
        self.example = ""
        """One of the files that could not be scanned."""
        self._root = os.path.join(root, "")  # noqa: PTH118 (for its trailing slash)

    def leaks(self) -> Iterator[str]:
        """Say where each leaking file first leaks, and never what."""
        pending = [self._entries(self._root)]
        while pending:
            if (entry := next(pending[-1], None)) is None:
                pending.pop()
                continue
            name = entry.path.removeprefix(self._root)
            if leak_in(entry.name):
                yield f"the name of {name} holds a secret"
            try:
                if entry.is_dir(follow_symlinks=False):
                    pending.append(self._entries(entry.path))
                elif entry.is_file(follow_symlinks=False):
                    yield from self._file(entry.path, name)
                else:
                    self._pass_over(name)
            except OSError:
                self._pass_over(name)

    def _entries(self, folder: str) -> Iterator[os.DirEntry[str]]:
        try:
            with os.scandir(folder) as entries:
                yield from entries
        except OSError:
            self._pass_over(folder.removeprefix(self._root))

    def _pass_over(self, name: str) -> None:
        self.unscanned += 1
        self.example = self.example or name

    def _file(self, path: str, name: str) -> Iterator[str]:
        find = _leak_in_json if name.endswith(_HOLDS_JSON) else leak_in
        lines_before, is_text = 0, True
        with open(path, "rb") as file:  # noqa: PTH123 (there can be millions)
            if file.peek().startswith(PNG):
                self.frames += 1
                return
            while block := file.read(_BLOCK):
                block += (rest := file.readline(_MAX_LINE))
                text = block.decode(errors="replace")
                is_text &= len(rest) < _MAX_LINE and "\0" not in text and text.encode() == block
                if leak := find(text):
                    lines = enumerate(text.split("\n"), lines_before + 1)
                    line = next((number for number, it in lines if find(it)), lines_before + 1)
                    yield f"{name}:{line} holds {leak}"
                    return
                lines_before += block.count(b"\n")
        if not is_text:
            self._pass_over(name)


def _leak_in_json(text: str) -> str | None:
    """Look at each string decoded and alone: escapes can hide a shape, and neighbours form one.

    The text is not parsed, so a torn line or a key that is given twice hides nothing.
    """
    if not (leak_in(text) or _HIDING_ESCAPE.search(text)):
        return None
    return leak_in(_STRING.sub(_decoded, text))


def _decoded(string: re.Match[str]) -> str:
    if _EMBEDDED_FRAME.fullmatch(string[0]):
        return "\n"
    try:
        return f"\n{json.loads(string[0])}\n"
    except ValueError:
        return string[0]
