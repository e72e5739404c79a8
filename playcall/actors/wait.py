"""A ``wait`` state: nothing happens until its deadline."""

import time

from playcall._wording import duration
from playcall.actors.context import StepRuntime
from playcall.machine.events import Chose, Parked
from playcall.machine.position import Step
from playcall.machine.states import DONE
from playcall.machine.wait import WaitState
from playcall.supervision.clock import sleep_on_wall_clock


async def wait(runtime: StepRuntime, step: Step, state: WaitState) -> None:
    assert step.deadline is not None
    if (left := step.deadline - time.time()) > runtime.setup.park_after:
        runtime.send(Parked(step.key))
        return
    if left > 0:
        await runtime.emit_status(f"Waiting {duration(left)} in {step.state_id}.", notice=True)
    with runtime.cancellable(None):
        await sleep_on_wall_clock(step.deadline - time.time())
    runtime.send(Chose(step.key, DONE))
