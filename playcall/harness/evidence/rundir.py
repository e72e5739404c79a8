"""The run directory, and how to read it without holding it in memory.

::

    run.json         what ran, and the totals: a `Run`
    results.jsonl    a `Row` for each finished participant
    participants/*/  summary.json (the `Trace`), events.ndjson, transcript.txt,
                     and where there are any, changes.diff, changes.patch and screenshots/
    report.html
"""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import msgspec

from playcall.harness.evidence.migration import FIRST_SCHEMA, upgrade_totals
from playcall.harness.evidence.outcomes import Verdict, implied_exclusion
from playcall.harness.evidence.rows import Row, Spending, Totals
from playcall.harness.evidence.trace import LaneKind, Record, Trace, decode_trace
from playcall.ports.errors import PlaycallError

RUN_SCHEMA = "playcall.run.v3"
SCHEMAS = (FIRST_SCHEMA, "playcall.run.v2", RUN_SCHEMA)
RUN_FILE, RESULTS_FILE, REPORT_FILE = "run.json", "results.jsonl", "report.html"
PARTICIPANTS, DIFF_FILE, LOCK_FILE = "participants", "changes.diff", ".lock"
TRACE_FILE, EVENTS_FILE, TRANSCRIPT_FILE = "summary.json", "events.ndjson", "transcript.txt"
PATCH_FILE = "changes.patch"
"""The one file that is not redacted."""
MAX_PARTICIPANTS = 10_000_000

decode_row = msgspec.json.Decoder(Row).decode


class RunDirectoryError(PlaycallError):
    """A run directory is missing, damaged, in use, or that of another lab."""


class Arm(Record):
    """One actor on one lane: what a report compares."""

    actor: str
    type: str
    route: LaneKind
    lane: str | None = None
    persona: str | None = None
    traits: tuple[str, ...] = ()
    """What the persona declares, as a trace's ``traitsApplied`` must list it."""


class Run(Record, kw_only=True):
    """``run.json``. After a crash its totals are behind the rows, until the run is resumed."""

    schema: str
    begun_as: str | None = None
    """The format of its first part, if that was an earlier one."""
    run_id: str
    lab_id: str
    title: str | None = None
    lab_digest: str
    digests: dict[str, str] | None = None
    """Of each part of the lab, in the formats before rows had digests of their own."""
    lab_file: str | None = None
    """The way to it from the run directory, if the two lie close together."""
    given_scorer: bool = False
    """Whether a Python caller gave a scorer, which the lab file knows nothing of."""
    mode: Literal["dry-run", "live"]
    sandbox: str | None = None
    """What confined its programs: ``bubblewrap`` or ``none``. It is absent if there were none."""
    state: Literal["running", "stopped", "finished"]
    """``stopped`` is by an abort, the total cap or chosen cases. A crash leaves ``running``."""
    verdict: Verdict
    started_at: str
    updated_at: str
    rescored_at: str | None = None
    arms: tuple[Arm, ...]
    cases: int
    set_aside: dict[str, str] | None = None
    """The tasks of its suite that could not be run, each with the reason. They are not cases."""
    repeats: int
    planned: int
    totals: Totals
    discarded: Spending | None = None
    """What was spent on attempts that were run or graded again. It is not in ``totals``."""
    repeated: dict[str, dict[str, int]] | None = None
    """By actor and exclusion (or ``actor_error``), the attempts run again, but for a stop."""

    @property
    def ok(self) -> bool:
        return self.verdict in ("pass", "contract_proof_only")

    @property
    def spent_usd(self) -> float:
        """All that counts against the total cap."""
        return sum(it.spend.usd for it in (self.totals, self.totals.grading, self.discarded) if it)

    def discard(self, spent: Spending | None) -> None:
        """Keep count of what was spent for a result that is gone."""
        if spent and spent.usage.calls:
            self.discarded = self.discarded or Spending()
            self.discarded.add_spend(spent.usage, spent.cost)

    def judge(self) -> Verdict:
        """The verdict that the totals call for. With any missing or excluded it is no pass."""
        totals = self.totals
        if self.mode == "dry-run":
            return "contract_proof_only"
        if not 0 < self.planned == totals.participants:
            return "fail"
        if totals.passed == self.planned:
            return "pass"
        if self.planned == 1 and "blocked" in totals.verdicts:
            return "blocked"
        broken = "step_failed" in totals.outcomes or totals.excluded
        outranked = broken and any(arm.route == "scripted-browser" for arm in self.arms)
        return "timed_out" if "timed_out" in totals.verdicts and not outranked else "fail"


class RunDirectory:
    """Reads a run, even one that is under way. Each method raises `RunDirectoryError`."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)

    def run(self) -> Run:
        try:
            data = msgspec.json.decode(self.read(RUN_FILE), type=dict)
            if (schema := data.get("schema")) not in SCHEMAS:
                raise RunDirectoryError(
                    f"{self.path / RUN_FILE} has the format {schema!r}, "
                    f"and this playcall reads {FIRST_SCHEMA!r} to {RUN_SCHEMA!r}"
                )
            run = msgspec.convert(data, Run)
            failures = msgspec.convert(data["totals"].get("harnessFailures", {}), dict[str, int])
        except (ValueError, RecursionError) as error:
            raise RunDirectoryError(f"{self.path / RUN_FILE} is damaged: {error}") from None
        if schema == FIRST_SCHEMA and (self.path / RESULTS_FILE).is_file():
            with contextlib.suppress(RunDirectoryError):  # Whoever reads the rows is told.
                upgrade_totals(run.totals, failures, self.rows())
        return run

    def rows(self) -> Iterator[Row]:
        """The finished participants. A last line that a crash tore is passed over."""
        return (row for row, _ in self.lines())

    def lines(self) -> Iterator[tuple[Row, bytes]]:
        """Each row together with its line, which may have keys that `Row` does not know."""
        path, number = self.path / RESULTS_FILE, 0
        try:
            with path.open("rb") as file:
                for line in file:
                    number += 1
                    if line.endswith(b"\n"):
                        yield _with_exclusion(decode_row(line)), line
        except OSError as error:
            raise RunDirectoryError(f"{path} cannot be read: {error.strerror}") from None
        except (ValueError, RecursionError) as error:
            raise RunDirectoryError(f"{path}:{number} is damaged: {error}") from None

    def trace(self, row: Row) -> Trace:
        try:
            return decode_trace(self.read(row.trace_path))
        except (ValueError, RecursionError) as error:
            raise RunDirectoryError(f"{row.trace_path} is not a valid trace: {error}") from None

    def read(self, relative: str) -> bytes:
        """The bytes of a file that the evidence names, which must lie inside the directory."""
        path = self.path / relative
        if relative.startswith("/") or ".." in relative.split("/") or "\0" in relative:
            raise RunDirectoryError(f"{relative!r} is not a path inside the run directory")
        try:
            return path.read_bytes()
        except OSError as error:
            raise RunDirectoryError(f"{path} cannot be read: {error.strerror}") from None


def write_file(path: str | Path, data: bytes, mode: int = os.O_TRUNC) -> None:
    # Nothing stays open: thousands of participants at once would run out of descriptors.
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | mode, 0o666)
    try:
        while data:
            data = data[os.write(descriptor, data) :]
    finally:
        os.close(descriptor)


def _with_exclusion(row: Row) -> Row:
    """A row of the first format has only its ending to say that it is excluded."""
    if not row.exclusion and (implied := implied_exclusion(row.completion_reason, row.stop_cause)):
        row.verdict, row.exclusion = "excluded", implied
    return row
