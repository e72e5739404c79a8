"""Looks through every file of a run directory, whether or not the evidence names it."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

from playcall.agents.secrets.names import is_named_secret, secrets_in
from playcall.agents.secrets.redaction import Redaction
from playcall.harness.evidence.reading import PNG
from playcall.harness.evidence.rundir import PATCH_FILE

_BLOCK, _MAX_LINE = 2**20, 64 * 2**20
_KNOWN_LENGTH = 8
_HOLDS_JSON = (".json", ".jsonl", ".ndjson", ".html")
_STRING = re.compile(r'("(?:[^"\\\n]++|\\.)*+"?)')
_INSIDE_A_VALUE = re.compile(r"\s*+(?:,|:\s*+\[?)\s*+")
# The megabytes of blurred frames in a page would now and then spell a key by chance.
_EMBEDDED_FRAME = re.compile(r'"data:image/png;base64,iVBORw0KGgo[A-Za-z0-9+/]*=*"')


class Scan:
    """The counts are complete once `leaks` is exhausted."""

    def __init__(self, root: Path) -> None:
        self.frames = self.patches = self.unscanned = 0
        self.example = ""
        """One of the files that could not be scanned."""
        # A short or plain value, such as "postgres", may well be a word of the evidence too.
        known = (it for it in secrets_in(os.environ) if len(it) >= _KNOWN_LENGTH)
        self.redaction = Redaction(it for it in known if not re.fullmatch(r"[a-z]{,15}|\d+", it))
        self._root = os.path.join(root, "")  # noqa: PTH118 (for its trailing slash)

    def leaks(self) -> Iterator[str]:
        """Say where each leaking file first leaks, and never what."""
        pending = [self._entries(self._root)]
        while pending:
            if (entry := next(pending[-1], None)) is None:
                pending.pop()
                continue
            name = entry.path.removeprefix(self._root)
            if self.redaction.leak_in(entry.name):
                yield f"the name of {name} holds a secret"
            try:
                if entry.is_dir(follow_symlinks=False):
                    pending.append(self._entries(entry.path))
                elif entry.name == PATCH_FILE:
                    self.patches += 1
                elif entry.is_file(follow_symlinks=False):
                    yield from self._file(entry.path, name)
                else:
                    self._note_unscanned(name)
            except OSError:
                self._note_unscanned(name)

    def _entries(self, folder: str) -> Iterator[os.DirEntry[str]]:
        try:
            with os.scandir(folder) as entries:
                yield from entries
        except OSError:
            self._note_unscanned(folder.removeprefix(self._root))

    def _note_unscanned(self, name: str) -> None:
        self.unscanned += 1
        self.example = self.example or name

    def _file(self, path: str, name: str) -> Iterator[str]:
        find = self._leak_in_json if name.endswith(_HOLDS_JSON) else self.redaction.leak_in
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
            self._note_unscanned(name)

    def _leak_in_json(self, text: str) -> str | None:
        """Look at each string decoded and alone, since neighbours could form a shape by chance.

        The text is not parsed, so a torn line or a key that is given twice hides nothing.
        """
        parts, name = _STRING.split(text), ""
        for before, string, after in zip(parts[::2], parts[1::2], parts[2::2], strict=False):
            if after.lstrip().startswith(":"):
                name = string
            elif not _INSIDE_A_VALUE.fullmatch(before):
                name = ""
            elif is_named_secret(name.strip('"'), _decoded(string)):
                return "a secret"
        return self.redaction.leak_in("\n\0\n".join(map(_decoded, dict.fromkeys(parts))))


def _decoded(part: str) -> str:
    if not part.startswith('"'):
        return part
    if "\\" not in part:
        return "" if _EMBEDDED_FRAME.fullmatch(part) else part.strip('"')
    try:
        return str(json.loads(part))
    except ValueError:
        return part
