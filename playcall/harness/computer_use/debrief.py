"""The closing report of a participant whom ``stopWhen`` cut off before its last message."""

from typing import Annotated, Literal

import msgspec
import trio

from playcall.agents.contract import Usage
from playcall.harness.computer_use.ports import Provider, Request, Turn, UnusableReply
from playcall.harness.computer_use.tracing import LoopTracer
from playcall.harness.evidence.trace import ClosingReport, Debrief
from playcall.ports.wire import JsonObject
from playcall.supervision import clock

SECONDS = 30
QUESTION = (
    "The session is over; take no more actions. As the person you have been, report what you did "
    "and saw in `summary`, and in `frictionReports` up to 8 things that confused you or slowed "
    "you down. Report only what happened: an empty list is fine."
)
SCHEMA: JsonObject = {
    "type": "object",
    "properties": {
        "summary": {"type": "string"},
        "frictionReports": {"type": "array", "items": {"type": "string"}},
    },
    "required": ["summary", "frictionReports"],
    "additionalProperties": False,
}

_Summary = Annotated[str, msgspec.Meta(max_length=4000, pattern=r"\S")]
_Friction = Annotated[str, msgspec.Meta(max_length=2000, pattern=r"\S")]


class _Report(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    summary: _Summary
    friction_reports: Annotated[list[_Friction], msgspec.Meta(max_length=8)]


async def debrief(tracer: LoopTracer, provider: Provider, request: Request) -> None:
    """Ask for the report, once. The participant's ending is settled, and nothing here alters it."""
    recorder = tracer.recorder

    def settle(status: Literal["completed", "skipped", "failed"], reason: str) -> Debrief:
        recorder.debrief = Debrief("stop_when", status, reason, reported)
        return recorder.debrief

    reported = None
    if reason := _why_skipped(tracer, provider):
        settle("skipped", reason)
        return
    reported = False
    settle("failed", "The call did not finish in time.")
    recorder.count("debriefCalls")
    turn = Turn()
    try:
        with clock.fail_after(SECONDS):
            turn = await provider.debrief(request)
    except UnusableReply as error:
        turn = Turn(usage=error.usage)
    except trio.TooSlowError:
        return
    except Exception as error:
        settle("failed", tracer.censor.diagnostic(f"The call failed: {error}"))
        return
    finally:
        recorder.use(usage := turn.usage or Usage())
    reported = None not in (usage.input, usage.output)
    if (report := _accepted(turn, tracer)) is None:
        settle("failed", "The reply was not a valid closing report.")
        return
    text = "\n- ".join([report.summary, *report.friction_reports])
    done = settle("completed", "The participant gave its report.")
    done.report, done.message_id = report, tracer.message("Closing report", text).id


def _why_skipped(tracer: LoopTracer, provider: Provider) -> str | None:
    recorder = tracer.recorder
    if not recorder.counts["turns"]:
        return "The participant had taken no turn."
    if not provider.can_debrief:
        return "The provider cannot ask for a report."
    if recorder.timer.left < 1:
        return "No time was left."
    if recorder.account.refusal():
        return "No budget was left."
    return None


def _accepted(turn: Turn, tracer: LoopTracer) -> ClosingReport | None:
    if turn.actions or turn.pending_safety_checks or turn.interruption:
        return None
    try:
        report = msgspec.convert(turn.closing_report, _Report)
    except msgspec.ValidationError:
        return None
    clean = tracer.recorder.evidence.clean
    texts = (report.summary, *report.friction_reports)
    summary, *frictions = (clean(tracer.censor(text)).strip() for text in texts)
    return ClosingReport(summary, list(dict.fromkeys(frictions)))
