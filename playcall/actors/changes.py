"""Holds an agent's step to its state's ``changes``: Git is asked before the work, and after."""

import msgspec
from msgspec.structs import replace

from playcall.actors.context import Scene
from playcall.git.baseline import Baseline
from playcall.git.rules import check, listed, shown
from playcall.machine.events import Breached, Chose, Observed
from playcall.machine.position import Step
from playcall.machine.states import AgentState
from playcall.ports.errors import ChangesBreach

NOTE = "gitNote"
"""The member of a call's payload with the part of its prompt that comes from Git."""

_RULES = {
    "none": "it must leave the repository exactly as it found it",
    "commit": (
        "all of its work must be in new commits on the same branch, on top of the earlier ones, "
        "and what was uncommitted before it must stay as it was"
    ),
}


async def prepare_step(scene: Scene, step: Step, state: AgentState) -> str:
    """Store the step's baseline if it has none yet, and return a note for the end of its prompt."""
    if scene.stage.worktree is None:
        return ""
    baseline = await _baseline(scene, step)
    note = ""
    if state.changes == "commit" and baseline.start.files and not baseline.start.operation:
        note += (
            "\n\nThese paths (from the top of the repository) hold uncommitted work that is not "
            "yours. Leave it as it is and out of your commits, so stage your files by name. If the "
            "task is about one of them, edit and commit it with that work still in it.\n"
            + listed(map(shown, baseline.start.files))
        )
    if step.breach is not None:
        note += (
            f"\n\nYou have answered this once, but Git disagrees. {step.breach}\n"
            "Put that right, and then give your whole reply again. You may redo the commits that "
            "you made in this step, and delete files that you made. Discard nothing else: if a "
            "change is not yours, or cannot be put right, ask the Boss."
        )
    return note


async def accept_outcome(scene: Scene, step: Step, state: AgentState, event: Chose) -> None:
    """Send the outcome if Git bears it out. A breach goes back to the agent, once.

    Raises:
        ChangesBreach: The agent has already had its chance.
    """
    worktree, rule = scene.stage.worktree, state.choices[event.guard].changes or state.changes
    assert rule is not None
    if worktree is None:
        scene.send(_with_commits(scene, state, event, []))
        return
    baseline = await _baseline(scene, step)
    with scene.cancellable(None):
        findings = await check(worktree, baseline, rule, _request(scene, step))
    if findings.breaches:
        found = "; ".join(findings.breaches)
        if step.breach is not None:
            raise ChangesBreach(f"{step.state_id} broke `changes: {rule}`: {found}")
        why = f"For this step to end in `{event.guard}`, {_RULES[rule]}. But {found}."
        await scene.emit_status(
            f"Git disagrees, so {step.state_id} is asked again: {found}.", notice=True
        )
        scene.send(Breached(step.key, why))
        return
    if findings.included:
        names = listed(findings.included)
        await scene.emit_status(
            f"{step.state_id} edited and committed your work in {names}.", notice=True
        )
    scene.send(_with_commits(scene, state, event, findings.commits))


def _with_commits(scene: Scene, state: AgentState, event: Chose, commits: list[str]) -> Chose:
    if state.commits is None:
        return event
    earlier = scene.context.get(state.commits)
    every = commits + (earlier if isinstance(earlier, list) else [])
    return replace(event, fields={**event.fields, state.commits: every})


async def _baseline(scene: Scene, step: Step) -> Baseline:
    if step.baseline is not None:
        return msgspec.convert(step.baseline, Baseline)
    assert scene.stage.worktree is not None
    with scene.cancellable(None):
        baseline = Baseline(await scene.stage.worktree.look())
    scene.send(Observed(step.key, msgspec.to_builtins(baseline)))
    return baseline


def _request(scene: Scene, step: Step) -> str:
    """The Boss's own words. A nested playbook's input may hold an agent's, so it does not count."""
    field = None if scene.stage.identity.depth else scene.stage.playbook.input
    words = scene.context.get(field or ""), step.directive, step.answer
    return "\n".join(text for text in words if isinstance(text, str))
