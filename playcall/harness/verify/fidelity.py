"""Whether a persona's traits reached the prompt, and a giving up names its cause."""

import re
from collections.abc import Iterator

from playcall.harness.evidence.rundir import Arm
from playcall.harness.evidence.trace import BACKSTOP_TITLE, Trace
from playcall.harness.lab.personas import PATIENCE, accessibility_directive

_OUTCOME_LINE = re.compile(
    r"\A[\s#>]*(?:(?:did not reach|reached) the goal|blocked)\b(?=[ \t]*(?:[^\w\s]|$))"
    r"|humanish_actor_(?:verdict|nonce)\s*=\s*\w+",
    re.MULTILINE,
)
# A reason made of these words and numbers alone says how long it tried, and not what went wrong.
_ONLY_COUNTING = re.compile(
    r"""(?:turn|step|action|attempt|iteration|round|time|second|sec|minute|min|hour|limit|budget
        |cap|count|number|thousand|hundred|dozen)s?|try|tries|tried|trying|ms|s|m|h|timeout|timed
    |one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|\w+teen|twenty|thirty|forty
    |fifty|sixty|several|many|much|few|more|too|long|enough|max|maximum|allowed|allotted|deadline
    |gave|give|giving|up|quit|quitting|stop|stopped|stopping|ran|run|running|out|reached|hit|used
    |exceeded|exhausted|elapsed|passed|spent|took|taken|left|no|all|already|now|here|over|about
    |i|ve|we|my|it|its|this|that|the|a|an|of|after|at|in|for|to|and|so|because|as|since
    |am|is|are|was|were|have|has|had|been|will|codex|verdict|failed""",
    re.VERBOSE,
)


def persona_faults(arm: Arm, trace: Trace) -> Iterator[str]:
    if trace.lane == "scripted-browser" or (arm.persona is None and trace.persona.id == "none"):
        return
    applied, brief = trace.persona.traits_applied, trace.persona.brief
    for trait in dict.fromkeys([*arm.traits, *applied]):
        if (directive := _directive(trait)) is None:
            continue
        if trait not in applied:
            yield f"the declared trait {trait} is not in traitsApplied"
        elif brief and not (directive and directive in brief.text):
            yield f"the directive for {trait} is not in the persona's brief"
    if trace.completion_reason == "gave_up" and not _cites_friction(trace):
        yield "it gave up, and named no friction"


def _directive(trait: str) -> str | None:
    """The words that a trait must put in the prompt; ``None`` for a trait that is not checked."""
    match trait.partition(":"):
        case "patience", _, level:
            return next((words for name, words in PATIENCE.items() if name == level), "")
        case "accessibility", _, need:
            return accessibility_directive(need)
    return None


def _cites_friction(trace: Trace) -> bool:
    if any(item.kind == "notice" and item.title == BACKSTOP_TITLE for item in trace.items):
        return True
    said = _OUTCOME_LINE.sub("", re.sub(r"[*`]|\b_+|_+\b", "", trace.reason.lower()))
    return not all(map(_ONLY_COUNTING.fullmatch, re.findall(r"[^\W\d_]+", said)))
