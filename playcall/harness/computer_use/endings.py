"""How the loop tells that a participant is finished: by its own word, or by ``stopWhen``."""

import re
from collections.abc import Mapping
from urllib.parse import urlsplit

from playcall.harness.computer_use.ports import Interruption, Observation, Turn
from playcall.harness.evidence.outcomes import Ending
from playcall.harness.evidence.trace import DeclaredOutcome
from playcall.harness.lab.definition import StateEquals, StopRule, StopWhen

CLOSING = """\
Work as this person would, with nobody to ask. Stop when you have reached the goal, when this \
person would give up, or when something outside your control blocks you. Begin your last message \
with exactly one of these lines, and then say what happened and name any friction:
REACHED THE GOAL.
DID NOT REACH THE GOAL.
BLOCKED."""

INTERRUPTED: Mapping[Interruption, Ending] = {
    "output_limit": Ending(
        "budget_reached", "The model's reply hit its output limit.", "provider_output_limit"
    ),
    "token_limit": Ending(
        "budget_reached", "The conversation hit the model's token limit.", "provider_token_limit"
    ),
    "incomplete": Ending(
        "harness_error", "The model's reply was incomplete.", "provider_incomplete"
    ),
    "unexpected_status": Ending(
        "harness_error", "The model's reply had an unexpected status.", "provider_status"
    ),
    "refused_prompt": Ending(
        "actor_error", "The vendor refused the prompt.", "provider_refused_prompt"
    ),
}

_LINES: Mapping[str, DeclaredOutcome] = {
    "reached the goal": "reached",
    "did not reach the goal": "not_reached",
    "blocked": "blocked",
}
# Models run on after the line, put it last, or work it into a sentence. Missing any of these
# would turn a giving up into a pass.
_DECLARATION = re.compile(
    rf"^[^\w\n]*({'|'.join(_LINES)})[ \t\r]*(?:[^\w\s]|$)", re.IGNORECASE | re.MULTILINE
)
_ADMISSIONS: Mapping[DeclaredOutcome, re.Pattern[str]] = {
    "not_reached": re.compile(r"(?:not|n['\u2019]t|unable to) reach(?:ed)? the goal", re.I),
    "blocked": re.compile(r"^[^\w\n]*BLOCKED\b", re.MULTILINE),
}


def declared_outcome(turn: Turn) -> DeclaredOutcome | None:
    if turn.outcome:
        return turn.outcome
    said = re.sub(r"[*_`]", "", turn.message or "")
    if declared := [_LINES.get(line.lower()) for line in _DECLARATION.findall(said)]:
        # One that echoes all three lines, or thinks better of the first, has not passed.
        return next((outcome for outcome in declared if outcome != "reached"), "reached")
    return next((outcome for outcome, words in _ADMISSIONS.items() if words.search(said)), None)


def matching_rule(stop_when: StopWhen | None, seen: Observation) -> str | None:
    """The id of the first rule that holds."""
    for number, rule in enumerate(stop_when.any if stop_when else (), 1):
        if _holds(rule, seen):
            return rule.id or f"rule-{number:02}"
    return None


def _holds(rule: StopRule, seen: Observation) -> bool:
    url, state = seen.url or "", rule.app_state_path_equals
    return (
        (not rule.url_includes or rule.url_includes in url)
        and (not rule.url_path_equals or rule.url_path_equals == urlsplit(url).path)
        and (not rule.text_includes or rule.text_includes in (seen.text or ""))
        and (not state or _state_holds(state, seen.app_state))
    )


def _state_holds(wanted: StateEquals, value: object) -> bool:
    for key in wanted.path.split("."):
        if isinstance(value, Mapping) and key in value:
            value = value[key]
        elif isinstance(value, list | tuple) and key.isdecimal() and int(key) < len(value):
            value = value[int(key)]
        else:
            return False
    return value == wanted.equals and isinstance(value, bool) == isinstance(wanted.equals, bool)
