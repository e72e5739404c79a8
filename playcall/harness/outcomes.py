"""How a participant can end, and what each ending counts as."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal, NamedTuple, TypeAlias

from playcall.ports.errors import PlaycallError

CompletionReason: TypeAlias = Literal[
    "goal_satisfied",
    "turn_completed",
    "gave_up",
    "budget_reached",
    "timed_out",
    "blocked_approval",
    "step_failed",
    "actor_error",
    "harness_error",
]
Status: TypeAlias = Literal["passed", "abandoned", "incomplete", "timed_out", "blocked", "failed"]
Verdict: TypeAlias = Literal["pass", "fail", "timed_out", "blocked", "contract_proof_only"]
StopCause: TypeAlias = Literal[
    "time_limit",
    "spend_limit",
    "study_spend_limit",
    "adapter_limit",
    "provider_output_limit",
    "provider_token_limit",
    "provider_refused_prompt",
    "harness_aborted",
    "usage_unreported",
    "provider_incomplete",
    "provider_status",
]

STATUS: Mapping[CompletionReason, Status] = {
    "goal_satisfied": "passed",
    "turn_completed": "passed",
    "gave_up": "abandoned",
    "budget_reached": "incomplete",
    "timed_out": "timed_out",
    "blocked_approval": "blocked",
    "step_failed": "failed",
    "actor_error": "failed",
    "harness_error": "failed",
}
VERDICT: Mapping[Status, Verdict] = {
    "passed": "pass",
    "abandoned": "fail",
    "incomplete": "fail",
    "timed_out": "timed_out",
    "blocked": "blocked",
    "failed": "fail",
}
STOP_CAUSES: Mapping[CompletionReason, tuple[StopCause, ...]] = {
    "budget_reached": (
        "time_limit",
        "spend_limit",
        "study_spend_limit",
        "adapter_limit",
        "provider_output_limit",
        "provider_token_limit",
    ),
    "timed_out": ("time_limit",),
    "actor_error": ("provider_refused_prompt",),
    "harness_error": (
        "harness_aborted",
        "usage_unreported",
        "provider_incomplete",
        "provider_status",
    ),
}
HARNESS_FAILURES: tuple[CompletionReason, ...] = ("actor_error", "harness_error")
"""Endings that say nothing of how well a participant does its task."""
RUN_AGAIN: tuple[StopCause, ...] = ("harness_aborted", "study_spend_limit")
"""Participants that were stopped for these get another go when their run is resumed."""


class Ending(NamedTuple):
    completion_reason: CompletionReason
    reason: str
    stop_cause: StopCause | None = None


ABORTED = Ending("harness_error", "The run was stopped.", "harness_aborted")


class HarnessError(PlaycallError):
    """The harness cannot do its job. Raised in an actor's work, it is a ``harness_error``."""


def hold_to(success_text: Iterable[str], final_message: str) -> Ending:
    """Judge a finished turn by the texts that its final message must hold."""
    for text in success_text:
        if text not in final_message:
            return Ending("step_failed", f"The final message lacks {text!r}.")
    return Ending("goal_satisfied", "The final message holds the success text.")


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    """Raise what a user can mend as one `PlaycallError`, however deep in nurseries it arose."""
    try:
        yield
    except (OSError, ExceptionGroup) as raised:
        error: Exception = raised
        if isinstance(raised, ExceptionGroup) and raised.split((OSError, PlaycallError))[1]:
            raise
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, OSError):
            raise HarnessError(f"the run cannot go on: {error}") from error
        raise error from None
