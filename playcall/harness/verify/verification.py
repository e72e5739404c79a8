"""Puts a run directory through every check, one participant at a time."""

import math
import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Literal

import msgspec

from playcall._wording import counted, shorten
from playcall.agents.secrets.redaction import Redaction
from playcall.harness.evidence.reading import read_file, read_rows, read_run
from playcall.harness.evidence.rows import Row, Totals
from playcall.harness.evidence.rundir import (
    PATCH_FILE,
    RESULTS_FILE,
    RUN_FILE,
    Arm,
    Run,
    RunDirectory,
    RunDirectoryError,
)
from playcall.harness.evidence.trace import Record, decode_trace
from playcall.harness.verify import traces
from playcall.harness.verify.fidelity import persona_faults
from playcall.harness.verify.scan import Scan

_CHECKS = {
    "run-record": "The run and its rows can be read, and each participant is there once.",
    "trace-contract": "Every trace fits the contract.",
    "redaction": "No text holds what looks like a secret or a local path.",
    "references": "Every file that the evidence names is in the directory.",
    "engagement": "Whoever passed acted, spoke or met a stop condition.",
    "verdicts": "Every verdict follows from its trace.",
    "costs": "Rows cost what their traces say, and estimates have a date and a source.",
    "totals": "The totals are the sum of the rows.",
    "persona-fidelity": "Declared traits reached the prompt, and each giving up names a friction.",
}
_EXAMPLES = 3
_Safety = Literal["share_ready", "local_only", "blocked"]


class Check(Record):
    name: str
    ok: bool
    message: str


class ShareSafety(Record):
    status: _Safety
    """Only a run that is ``share_ready`` may be published."""
    reasons: list[str]


class Verification(Record):
    """Whether a run's evidence is sound, and safe to share."""

    ok: bool
    checks: list[Check]
    share_safety: ShareSafety


def verify_run(path: str | os.PathLike[str]) -> Verification:
    """Check a run directory. What is missing or malformed fails a check, and raises nothing."""
    scan = Scan((directory := RunDirectory(path)).path)
    audit = _Audit(directory, scan.redaction)
    try:
        audit.check_run()
    except (RunDirectoryError, OSError) as error:
        audit.fault("run-record", str(error))
        audit.skip(*(name for name in _CHECKS if name != "redaction"))
    if any(os.path.lexists(audit.directory.path / it) for it in (RUN_FILE, RESULTS_FILE)):
        for leak in scan.leaks():
            audit.fault("redaction", leak)
    else:  # This is some other folder, and may be a whole disk.
        audit.skip("redaction")
    checks = [audit.result(name) for name in _CHECKS]
    failed = [check.name for check in checks if not check.ok]
    reasons = [f"These checks fail: {', '.join(failed)}."] if failed else []
    if raw := max(audit.raw_frames, scan.frames - audit.blurred_frames):
        reasons.append(f"It holds {counted(raw, 'raw screenshot')}.")
    if scan.patches:
        files = counted(scan.patches, "file")
        reasons.append(f"It holds {files} named {PATCH_FILE}, not redacted; share a copy without.")
    if scan.unscanned:
        files = counted(scan.unscanned, "file")
        reasons.append(f"{files} could not be scanned, such as {audit.safe(scan.example)}.")
    status: _Safety = "blocked" if failed else "local_only" if reasons else "share_ready"
    return Verification(not failed, checks, ShareSafety(status, reasons))


class _Audit:
    def __init__(self, directory: RunDirectory, redaction: Redaction) -> None:
        self.directory = directory
        self._redaction = redaction
        self.raw_frames = self.blurred_frames = 0
        self._counts = Counter[str]()
        self._examples = defaultdict[str, list[str]](list)
        self._skipped: set[str] = set()

    def fault(self, check: str, message: str) -> None:
        self._counts[check] += 1
        if self._counts[check] <= _EXAMPLES:
            self._examples[check].append(self.safe(message.replace(f"{self.directory.path}/", "")))

    def safe(self, message: str) -> str:
        """A message may quote the evidence, and must not repeat a secret. Its paths stay."""
        return shorten(self._redaction.redact_secrets(message), 300)

    def skip(self, *checks: str) -> None:
        """A check that could not be made has not passed."""
        self._skipped.update(checks)

    def result(self, check: str) -> Check:
        if count := self._counts[check]:
            more = [f"and {count - _EXAMPLES:,} more"] if count > _EXAMPLES else []
            return Check(check, False, "; ".join([*self._examples[check], *more]))
        if check in self._skipped:
            return Check(check, False, "Not checked in full: some evidence cannot be read.")
        return Check(check, True, _CHECKS[check])

    def check_run(self) -> None:
        run, totals = read_run(self.directory), Totals()
        arms = {(arm.actor, arm.lane): arm for arm in run.arms}
        for row in read_rows(self.directory, run):
            totals.add(row)
            self._check_participant(row, arms[row.actor, row.lane], run.schema)
        for fault in _totals_faults(run, totals):
            self.fault("totals", fault)
        if run.verdict != (due := run.judge()):
            self.fault("verdicts", f"the run's verdict is {run.verdict}, and should be {due}")

    def _check_participant(self, row: Row, arm: Arm, schema: str) -> None:
        try:
            trace = decode_trace(data := read_file(self.directory, row.trace_path))
        except RunDirectoryError as error:
            self.fault("references", f"{row.id}: {error}")
            self.skip("trace-contract")
            return
        except (ValueError, RecursionError) as error:
            self.fault("trace-contract", f"{row.id}: {error}")
            return
        frames = traces.Frames(self.directory, row, trace)
        self.raw_frames += frames.raw
        self.blurred_frames += frames.blurred
        found = {
            "trace-contract": traces.contract_faults(trace, data),
            "redaction": frames.mislabelled,
            "references": [*frames.missing, *traces.reference_faults(self.directory, row)],
            "engagement": traces.engagement_faults(row, trace),
            "verdicts": traces.verdict_faults(row, trace, schema),
            "costs": traces.cost_faults(row, trace),
            "persona-fidelity": persona_faults(arm, trace),
        }
        for check, faults in found.items():
            for fault in faults:
                self.fault(check, f"{row.id}: {fault}")


def _totals_faults(run: Run, totals: Totals) -> Iterator[str]:
    if run.state == "running":
        yield "the run is still going, or it crashed; `playcall eval` finishes it"
        return
    due = run.planned if run.mode == "live" else 0
    if totals.participants > due or (run.state == "finished" and totals.participants < due):
        yield f"a finished {run.mode} run has {due:,} rows, and this has {totals.participants:,}"
    if run.planned != len(run.arms) * run.cases * run.repeats:
        yield "the number planned is not actors x cases x repeats"
    stated, summed = msgspec.structs.asdict(run.totals), msgspec.structs.asdict(totals)
    figures = (msgspec.structs.astuple(it.pop("cost")) for it in (stated, summed))
    for one, other in zip(*figures, strict=True):
        if one != other and not (isinstance(one, float) and math.isclose(one, other, abs_tol=1e-9)):
            yield f"the cost in {RUN_FILE} is not the sum of the rows"
    for name in stated:
        if stated[name] != summed[name]:
            yield f"`{name}` in {RUN_FILE} is not the sum of the rows"
