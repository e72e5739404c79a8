"""What ``playcall eval --validate`` found."""

from playcall._wording import counted
from playcall.cli.terminal import output
from playcall.harness.execution.validation import Validation

_NAMED = 10


def print_validation(found: Validation, *, as_json: bool) -> None:
    if as_json:
        output.print_json(found.to_json())
        return
    cases = counted(found.cases, "case")
    if found.flaws:
        flaws = ((it.case, it.problem, it.reason) for it in found.flaws)
        output.print_table(("case", "flaw", "reason"), flaws)
        output.say(f"\nFlawed: {len({it.case for it in found.flaws}):,} of {cases}.")
    elif not found.ok:
        output.say("Stopped before every case was tried.")
    elif found.unsolved:
        output.say(f"No flaw was found in {cases}.")
    else:
        output.say(f"Valid: in {cases}, the solution passes and doing nothing fails.")
    if unsolved := found.unsolved:
        names = output.one_line(", ".join(unsolved[:_NAMED]), 1000) + ", …" * bool(
            unsolved[_NAMED:]
        )
        output.say(f"With no `solution`, nothing shows that a check can be passed: {names}")
    output.say(f"Evidence: {found.path}")
