"""What must hold of one participant's trace, and between it and its row."""

import re
from collections.abc import Iterator
from typing import Annotated, Literal

import msgspec

from playcall.harness.evidence.migration import FIRST_SCHEMA, first_verdict
from playcall.harness.evidence.reading import beside, is_blurred, read_file, size_of
from playcall.harness.evidence.rows import Row
from playcall.harness.evidence.rundir import (
    EVENTS_FILE,
    TRANSCRIPT_FILE,
    RunDirectory,
    RunDirectoryError,
)
from playcall.harness.evidence.trace import (
    Record,
    TokenUsage,
    Trace,
    contradictions,
    exclusion_of,
    is_hollow,
    score_of,
    verdict_of,
)

_DIGEST = re.compile(r"[0-9a-f]{12}(?:[0-9a-f]{4})?")
_ROUNDING = 2e-6
"""An estimate is rounded to a millionth of a dollar, twice for each call."""


class _Estimate(Record):
    schema: Literal["humanish.actor-estimated-cost.v1"]
    estimated_cost_usd: Annotated[float, msgspec.Meta(ge=0)] | None
    rates_as_of: str | None
    source: str | None = None
    reason: Literal["no_token_usage", "no_rate_for_model", "account_billing_unknown"] | None = None


class Frames:
    """The frames that a trace names, sorted by what they turn out to be."""

    def __init__(self, directory: RunDirectory, row: Row, trace: Trace) -> None:
        self.raw = self.blurred = 0
        self.missing: list[str] = []
        self.mislabelled: list[str] = []
        labels = {(it.path, it.redaction) for item in trace.items if (it := item.screenshot_ref)}
        for path, label in sorted(labels):
            try:
                size_of(directory, path)
                if label != "blurred":
                    self.raw += 1
                elif not is_blurred(read_file(directory, path)):
                    self.mislabelled.append(f"{path} is labelled blurred, and is not")
                elif path.startswith(beside(row, "")):
                    self.blurred += 1
            except RunDirectoryError as error:
                self.missing.append(str(error))


def contract_faults(trace: Trace, data: bytes) -> Iterator[str]:
    """What is wrong beyond the types, which decoding ``data`` has checked."""
    yield from contradictions(trace)
    if not _DIGEST.fullmatch(trace.persona.prompt_digest):
        yield "promptDigest is not a digest"
    labels = {item.screenshot_ref.redaction for item in trace.items if item.screenshot_ref}
    if "none" in labels and trace.redaction.screenshots != "raw":
        yield f"it has raw frames, and says that they are {trace.redaction.screenshots}"
    if b"null" in data and (key := _null_key(trace, data)):
        yield f"`{key}` is null, where an absent value is left out"


def _null_key(trace: Trace, data: bytes) -> str | None:
    """The first key that the contract knows and ``data`` sets to null."""
    try:
        pending: list[tuple[object, object]] = [(trace, msgspec.json.decode(data))]
    except (ValueError, RecursionError):
        return None  # The trouble is under a key that readers pass over.
    while pending:
        match pending.pop():
            case list() as records, list() as values:
                pending += zip(records, values, strict=True)
            case msgspec.Struct() as record, dict() as value:
                fields = zip(record.__struct_fields__, record.__struct_encode_fields__, strict=True)
                for name, key in fields:
                    if key in value and value[key] is None:
                        return key
                    pending.append((getattr(record, name), value.get(key)))
    return None


def reference_faults(directory: RunDirectory, row: Row) -> Iterator[str]:
    cited = [path for feedback in row.feedback for path in feedback.evidence]
    for path in beside(row, EVENTS_FILE), beside(row, TRANSCRIPT_FILE), *cited:
        try:
            size_of(directory, path)
        except RunDirectoryError as error:
            yield str(error)


def engagement_faults(row: Row, trace: Trace) -> Iterator[str]:
    """A hollow participant whose row says that it failed is a sound record of that failure."""
    if row.verdict == "pass" and is_hollow(trace):
        yield "it passed with no action, no message and no stop condition"


def verdict_faults(row: Row, trace: Trace, schema: str) -> Iterator[str]:
    for name in "status", "completion_reason", "stop_cause", "duration_ms", "check", "withheld":
        if (ours := getattr(row, name)) != (theirs := getattr(trace, name)):
            yield f"the row's {name} is {ours}, and the trace's is {theirs}"
    if row.exclusion != (exclusion := exclusion_of(trace)):
        yield f"the row's exclusion is {row.exclusion}, and the trace's is {exclusion}"
    due = first_verdict(trace) if schema == FIRST_SCHEMA else verdict_of(trace)
    if row.verdict != due:
        yield f"the verdict is {row.verdict}, and the trace calls for {due}"
    if (row.score, row.rewards) != (score_of(trace), trace.rewards):
        yield "the row's score is not the trace's"


def cost_faults(row: Row, trace: Trace) -> Iterator[str]:
    usage, cost = trace.token_usage or TokenUsage(), row.cost
    if abs((usage.cost_usd or 0) - cost.charged_usd) > _ROUNDING:
        yield "the row's charge is not the trace's"
    if (usage.input or 0, usage.output or 0) != (row.usage.input, row.usage.output):
        yield "the row's tokens are not the trace's"
    if trace.estimated_cost is None:
        if cost.estimated_usd:
            yield "the row has an estimate, and the trace has none"
        return
    try:
        estimate = msgspec.convert(trace.estimated_cost, _Estimate)
    except msgspec.ValidationError as error:
        yield f"estimatedCost is malformed: {error}"
        return
    if estimate.estimated_cost_usd is None:
        if not estimate.reason:
            yield "an estimate has neither an amount nor a reason"
    elif not (estimate.rates_as_of and estimate.source):
        yield "an estimate lacks the date or the source of its rates"
    elif abs(estimate.estimated_cost_usd - cost.estimated_usd) / _ROUNDING > row.usage.calls + 1:
        yield "the row's estimate is not the trace's"
