"""The participants and transcripts that a page carries, within a budget of bytes."""

import base64
import contextlib
import heapq
import itertools
from collections import Counter
from collections.abc import Iterator
from typing import Any

import msgspec
from markupsafe import Markup

from playcall._wording import shorten
from playcall.harness.evidence.reading import beside, is_blurred, read_file, read_rows, size_of
from playcall.harness.evidence.rows import Row
from playcall.harness.evidence.rundir import DIFF_FILE, Run, RunDirectory, RunDirectoryError
from playcall.harness.evidence.trace import ScreenshotRef, TraceItem, decode_trace, encode
from playcall.harness.report.tally import Tally

MAX_ROWS, ROW_BYTES = 100_000, 12 * 2**20
MAX_TRANSCRIPTS, TRANSCRIPT_BYTES = 400, 4 * 2**20
MAX_REASONS, MAX_ITEMS, MAX_TEXT, MAX_DIFF = 2_000, 400, 4_000, 20_000

_BATCH = 500
_MAX_SOURCE_BYTES = 8 * 2**20
_MAX_FRAME_BYTES = 2**16


def as_script(value: object) -> Markup:
    """JSON that cannot end, or otherwise upset, the script element that holds it."""
    return Markup(encode(value).replace(b"<", b"\\u003c").decode())


class Embedding:
    """Yields a page's data a piece at a time. Take `rows` first; the counts come last."""

    def __init__(self, directory: RunDirectory, run: Run, tally: Tally) -> None:
        self.listed = self.embedded = 0
        self.endings: dict[tuple[str, str, str | None, str | None], int] = {}
        """Each distinct verdict and reason, numbered, since most rows share theirs."""
        self._directory = directory
        self._tally = tally
        # A run that is under way may have grown since it was tallied.
        count = min(tally.totals.participants, MAX_ROWS)
        self._rows = itertools.islice(read_rows(directory, run), count)
        self._ranks = Counter[tuple[int, str, str]]()
        self._chosen: list[tuple[int, int, Row]] = []

    def rows(self) -> Iterator[Markup]:
        room = ROW_BYTES
        while room > 0 and (batch := list(itertools.islice(self._rows, _BATCH))):
            script = as_script([self._entry(row) for row in batch])
            self.listed += len(batch)
            room -= len(script.encode())
            yield script

    def transcripts(self) -> Iterator[tuple[int, Markup]]:
        room = TRANSCRIPT_BYTES
        for *_, row in sorted(self._chosen, reverse=True):
            try:
                script = as_script(self._transcript(row))
            except (RunDirectoryError, OSError, ValueError, RecursionError):
                continue  # The page says that it lacks this one; `verify` says why.
            if (size := len(script.encode())) <= room:
                room -= size
                self.embedded += 1
                yield row.index, script
            if room < TRANSCRIPT_BYTES // 100:
                break

    def _entry(self, row: Row) -> tuple[object, ...]:
        """The script unpacks these in this order."""
        arm, cost = self._tally.arm_numbers[row.actor, row.lane], row.cost
        self._consider_transcript(row, arm)
        kind = row.verdict, row.completion_reason, row.exclusion or row.stop_cause
        fits = len(self.endings) < MAX_REASONS or (*kind, row.reason) in self.endings
        key = (*kind, row.reason if fits else None)
        ending = self.endings.setdefault(key, len(self.endings))
        spent = round(cost.charged_usd, 6) or 0, round(cost.estimated_usd, 6) or 0
        folder = row.trace_path.rpartition("/")[0].removeprefix("participants")
        figures = row.duration_ms, *spent, cost.unpriced_calls
        return row.index, arm, row.case, row.repeat, ending, folder, *figures

    def _consider_transcript(self, row: Row, arm: int) -> None:
        """Each actor's ways of ending take turns, so a rare failure is not crowded out."""
        group = arm, row.verdict, row.exclusion or row.completion_reason
        self._ranks[group] = rank = self._ranks[group] + 1
        full = len(self._chosen) >= MAX_TRANSCRIPTS
        (heapq.heappushpop if full else heapq.heappush)(self._chosen, (-rank, -row.index, row))

    def _transcript(self, row: Row) -> dict[str, Any]:
        trace = decode_trace(read_file(self._directory, row.trace_path, _MAX_SOURCE_BYTES))
        items: list[Any] = trace.items
        if (skipped := len(items) - MAX_ITEMS) > 0:
            title = f"{skipped:,} items are left out here; transcript.txt has them."
            items[MAX_ITEMS // 2 : -MAX_ITEMS // 2] = [TraceItem("", "notice", "completed", title)]
        return {
            "id": row.id,
            "reason": row.reason
            if trace.status == "passed" and row.verdict != "pass"
            else trace.reason,
            "facts": {
                "Driver": trace.provider,
                "Model": trace.ids.model,
                "Persona": row.persona,
                "Declined": "; ".join(row.declined) or None,
                "Hosts refused": ", ".join(row.refused_hosts) or None,
                "Usage": str(row.spend) if row.usage.calls else None,
                "Score": (it := trace.adapter_score)
                and shorten(f"{it.score:g}, {it.status}: {it.summary}", MAX_TEXT),
            },
            "items": [self._item(item) for item in items],
            "diff": self._diff(row),
        }

    def _item(self, item: TraceItem) -> dict[str, Any]:
        item.text = item.text and _cut(item.text, MAX_TEXT, "transcript.txt")
        if command := item.command:
            command.text = command.text and _cut(command.text, MAX_TEXT, "summary.json")
        shown: dict[str, Any] = msgspec.to_builtins(item)
        if item.screenshot_ref and (image := self._blurred(item.screenshot_ref)):
            shown["image"] = f"data:image/png;base64,{base64.b64encode(image).decode()}"
        return shown

    def _blurred(self, frame: ScreenshotRef) -> bytes | None:
        """Only a blurred frame goes into the page, which may be published. Others are linked."""
        if frame.redaction == "blurred":
            with contextlib.suppress(RunDirectoryError):
                image = read_file(self._directory, frame.path, _MAX_FRAME_BYTES)
                return image if is_blurred(image) else None
        return None

    def _diff(self, row: Row) -> str | None:
        try:
            size_of(self._directory, path := beside(row, DIFF_FILE))
        except RunDirectoryError:
            return None
        with (self._directory.path / path).open(encoding="utf-8", errors="replace") as file:
            return _cut(file.read(MAX_DIFF + 1), MAX_DIFF, DIFF_FILE)


def _cut(text: str, length: int, source: str) -> str:
    return text if len(text) <= length else f"{text[:length]}\n[Cut here; {source} has the rest.]"
