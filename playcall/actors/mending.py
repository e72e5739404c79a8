"""A role's player mends what keeps an item from landing."""

from playcall.actors.context import StepRuntime
from playcall.actors.player import ask_player
from playcall.git.landing import Obstacle
from playcall.machine.each import EachState
from playcall.machine.position import Step
from playcall.machine.template import as_text

_OUTPUT_SHOWN = 8000

_PROMPT = """\
The work in this Git worktree cannot land on {target}: {summary}.

Other work has landed there. It is merged into this branch, or else that merge is in progress and
`git status` shows its conflicts. Make this work and the other hold together, and drop neither.
Leave no conflict marker, and weaken no test. Commit the result on this branch: do not abort the
merge, rebase, switch branches or push.

This check must then pass on a new checkout:
{check}
{output}
The work was for:
{item}"""


async def mend(
    runtime: StepRuntime, step: Step, state: EachState, target: str, obstacle: Obstacle
) -> None:
    """Whatever the player says, only the next merge and check tell whether it is mended."""
    setup, land = runtime.setup, state.land
    assert land is not None
    assert state.mender is not None
    assert setup.item is not None
    output = obstacle.output.strip()[-_OUTPUT_SHOWN:]
    prompt = _PROMPT.format(
        target=target,
        summary=obstacle.summary,
        check=land.check.strip(),
        output=f"\nIts output ended with:\n{output}\n" if output else "",
        item=as_text(setup.item.value),
    )
    await ask_player(runtime, step, state.mender, prompt, {"purpose": "mend"})
