"""``humanish.actor-trace.v1``: all that one participant did, whatever drove it.

The classes are msgspec structs: ``encode`` writes their camelCase JSON, and ``decode_trace``
checks and reads it. What is ``None`` is left out.
"""

import functools
import time
from collections.abc import Iterator
from typing import Annotated, Any, Literal, TypeAlias

import msgspec

from playcall.agents import contract
from playcall.harness.evidence.outcomes import (
    STATUS,
    STOP_CAUSES,
    VERDICT,
    CompletionReason,
    Exclusion,
    Status,
    StopCause,
    Verdict,
    implied_exclusion,
)

TRACE_SCHEMA: Literal["humanish.actor-trace.v1"] = "humanish.actor-trace.v1"
MAX_TITLE = 120
CHECK_ID = "check"
"""The id of the item for a case's check, which is not the participant's own doing."""
BACKSTOP_TITLE = "computer-use backstop gave up"

LaneKind: TypeAlias = Literal["code", "computer-use", "scripted-browser", "terminal"]
Protocol: TypeAlias = Literal[
    "json-rpc", "json-stream", "cua-loop", "scripted-steps", "terminal-exec"
]
ItemKind: TypeAlias = Literal[contract.ItemKind, "screenshot", "ui_action"]
DeclaredOutcome: TypeAlias = Literal["reached", "not_reached", "blocked"]
CheckResult: TypeAlias = Literal["passed", "failed", "timed_out"]
Time: TypeAlias = Annotated[str, msgspec.Meta(pattern=r"^\d{4}-\d\d-\d\dT[\d:]{8}\.\d{3}Z$")]

ACTIONS: tuple[ItemKind, ...] = ("tool_call", "command", "file_change", "ui_action")

encode = msgspec.json.Encoder().encode


class Record(msgspec.Struct, rename="camel", omit_defaults=True):
    """The base of what the harness stores. A row is read in 0.9 µs; cattrs would take 12."""

    def to_json(self) -> dict[str, Any]:
        return dict(msgspec.to_builtins(self, str_keys=True))


class Capabilities(Record, kw_only=True, omit_defaults=False):
    """What an actor can do. Routing looks at ``lanes`` and ``produces_screenshots`` only."""

    lanes: tuple[LaneKind, ...]
    headless: bool = True
    structured_trace: bool = True
    produces_screenshots: bool = False
    byo_model: bool = False
    pre_grantable_approvals: bool = False
    in_process_tools: bool = False
    license: Literal["open", "source-available", "proprietary"] = "open"
    key_placement: Literal["external", "in-sandbox-command-scoped"] = "external"


class Brief(Record):
    """The persona's section of the prompt. ``digest`` is of the text before redaction."""

    compiler_version: int
    text: str
    digest: str
    redacted: bool
    source_digest: str | None = None


class TracePersona(Record):
    id: str
    traits_applied: tuple[str, ...]
    prompt_digest: str
    brief: Brief | None = None


class RedactionNote(Record):
    status: Literal["passed"]
    screenshots: Literal["n/a", "raw", "blurred", "ocr_scrubbed"]
    notes: str


class Ids(Record):
    session_id: str | None = None
    thread_id: str | None = None
    turn_id: str | None = None
    model: str | None = None


class Coord(Record):
    x: float
    y: float


class ToolRef(Record):
    server: str | None = None
    name: str | None = None


class CommandRef(Record):
    text: str | None = None
    cwd: str | None = None
    exit_code: int | None = None
    output_tail: str | None = None


class ScreenshotRef(Record):
    path: str
    """Relative to the run directory."""
    redaction: Literal["none", "blurred", "ocr_scrubbed"]


class TraceItem(Record):
    id: str
    kind: ItemKind
    lifecycle: Literal["started", "completed"]
    title: Annotated[str, msgspec.Meta(max_length=MAX_TITLE)]
    status: str | None = None
    text: str | None = None
    at: Time | None = None
    coord: Coord | None = None
    tool: ToolRef | None = None
    command: CommandRef | None = None
    screenshot_ref: ScreenshotRef | None = None


class TurnUsage(Record):
    input: int | None = None
    output: int | None = None
    cached_input: int | None = None
    cache_write_input: int | None = None


class TokenUsage(TurnUsage):
    """Both cache figures are parts of ``input``. ``cost_usd`` is only what a vendor reported."""

    total: int | None = None
    cost_usd: float | None = None
    turns: list[TurnUsage] | None = None


class ModelSettings(Record):
    reasoning_effort: str
    max_output_tokens: int | None = None


class ClosingReport(Record):
    summary: str
    friction_reports: list[str]


class Debrief(Record):
    trigger: Literal["stop_when"]
    status: Literal["completed", "skipped", "failed"]
    reason: str
    usage_reported: bool | None = None
    report: ClosingReport | None = None
    message_id: str | None = None


class Score(Record, kw_only=True, tag_field="schema", tag="humanish.adapter-score.v1"):
    """A scorer's finding. Terms of the product belong in ``data``, which playcall never reads."""

    namespace: Annotated[str, msgspec.Meta(pattern=r"\S")]
    status: Literal["pass", "partial", "fail"]
    score: Annotated[float, msgspec.Meta(ge=-1e300, le=1e300)]
    summary: str
    data: dict[str, Any] | None = None


class Work(Record):
    """How an actor ended before any review, and how much of its work the patch holds."""

    completion_reason: CompletionReason
    reason: str
    stop_cause: StopCause | None = None
    needs_patch: bool = False
    """Whether it may have changed files, so that the lack of a patch does not mean it did not."""
    left_out: tuple[str, ...] = ()
    """What it changed that no patch holds, such as ``.git``."""
    passed_check: str | None = None
    """The digest of a check that it passed before it was rescored."""
    failed_check: str | None = None
    """That of one which it failed."""


class Trace(Record, kw_only=True):
    """All that one participant did, as it is stored."""

    schema: Literal["humanish.actor-trace.v1", "humanish.codex-app-server-trace.v1"]
    provider: str
    provider_version: str | None = None
    protocol: Protocol
    lane: LaneKind
    persona: TracePersona
    redaction: RedactionNote
    started_at: Time
    completed_at: Time
    duration_ms: Annotated[int, msgspec.Meta(ge=0)]
    status: Status
    completion_reason: CompletionReason
    stop_cause: StopCause | None = None
    exclusion: Exclusion | None = None
    """Not one of humanish's keys. `exclusion_of` also covers the endings that name none."""
    check: CheckResult | None = None
    """Nor is this: how the check ended, if it ran. It runs after a timeout or an error too."""
    withheld: tuple[str, ...] = ()
    """Nor this: the first few changed files that did not carry over to the check."""
    rewards: dict[str, float] = msgspec.field(default_factory=dict)
    """Nor this: the named numbers that a suite's check gave."""
    work: Work | None = None
    """Nor this: what a review starts from, so that it can be done again."""
    reason: str
    ids: Ids
    counts: dict[str, int | float]
    items: list[TraceItem]
    token_usage: TokenUsage | None = None
    estimated_cost: dict[str, Any] | None = None
    """The wire form of `playcall.agents.cost.estimates.Estimate`, for calls with no charge."""
    interaction_usage_incomplete: bool | None = None
    model_settings: ModelSettings | None = None
    declared_outcome: DeclaredOutcome | None = None
    debrief: Debrief | None = None
    adapter_score: Score | None = None
    capabilities: Capabilities


decode_trace = msgspec.json.Decoder(Trace).decode
"""Read a trace from JSON, passing over unknown keys, or raise ``msgspec.DecodeError``."""


def contradictions(trace: Trace) -> Iterator[str]:
    """How a trace contradicts itself: in its ending, or by giving two items one id."""
    reason = trace.completion_reason
    # humanish itself pairs gave_up with these on the terminal route.
    tolerated = ("failed", "blocked") if (trace.lane, reason) == ("terminal", "gave_up") else ()
    if trace.status not in (STATUS[reason], *tolerated):
        yield f"{reason} has the status {STATUS[reason]}, not {trace.status}"
    elif trace.stop_cause not in (None, *STOP_CAUSES.get(reason, ())):
        yield f"{reason} cannot have the stop cause {trace.stop_cause}"
    elif trace.exclusion and not implied_exclusion(reason, trace.stop_cause):
        yield f"{reason} cannot have the exclusion {trace.exclusion}"
    if len({item.id for item in trace.items}) < len(trace.items):
        yield "two items have the same id"


def is_hollow(trace: Trace) -> bool:
    """Whether the participant neither acted nor spoke, and no stop condition matched."""
    return not any(
        (item.kind in ACTIONS and item.id != CHECK_ID)
        or (item.kind == "message" and item.text and not item.text.isspace())
        or (item.kind == "notice" and item.status == "matched")
        for item in trace.items
    )


def judged_status(trace: Trace) -> Status:
    """The status that the verdict goes by: a pass must have something to show for itself."""
    status = STATUS[trace.completion_reason]
    if status != "passed":
        return status
    if trace.declared_outcome == "blocked":
        return "blocked"
    return "incomplete" if is_hollow(trace) else status


def exclusion_of(trace: Trace) -> Exclusion | None:
    """Why the participant says nothing about its actor, if it does not."""
    return trace.exclusion or implied_exclusion(trace.completion_reason, trace.stop_cause)


def verdict_of(trace: Trace) -> Verdict:
    """The verdict of the judged status, which any score but a ``pass`` can make worse."""
    if exclusion_of(trace):
        return "excluded"
    verdict, score = VERDICT[judged_status(trace)], trace.adapter_score
    return "fail" if verdict == "pass" and score and score.status != "pass" else verdict


def main_reward(rewards: dict[str, float]) -> float | None:
    """The one that is named ``reward`` or, if none is, their mean."""
    return rewards.get(
        "reward", sum(it / len(rewards) for it in rewards.values()) if rewards else None
    )


def score_of(trace: Trace) -> float | None:
    """The scorer's number, or else the check's."""
    return trace.adapter_score.score if trace.adapter_score else main_reward(trace.rewards)


def now() -> str:
    """The time as evidence spells it: ``2026-01-31T09:30:00.000Z``."""
    seconds, milliseconds = divmod(time.time_ns() // 1_000_000, 1000)
    return f"{_to_the_second(seconds)}.{milliseconds:03}Z"


@functools.lru_cache(maxsize=1)
def _to_the_second(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))
