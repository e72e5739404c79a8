"""The run's main line, which alone can fork: into branches, or into items."""

from functools import partial

import trio

from playcall.machine.events import Effect, Fork, Invoke, Joined, Spread
from playcall.machine.fan_out import is_decided
from playcall.machine.position import Step, StepKey
from playcall.runtime.children import dismiss_children
from playcall.runtime.invocations import InvocationChain
from playcall.runtime.items import ItemPool
from playcall.supervision.shield import AbortShield, StartBranch


class MainChain(InvocationChain):
    __slots__ = ()

    def _start_group(self, nursery: trio.Nursery, effect: Effect) -> None:
        if type(effect) is Fork or type(effect) is Spread:
            name = f"playcall {'parallel' if type(effect) is Fork else 'each'} {effect.state_id}"
            key = StepKey(effect.state_id)
            nursery.start_soon(self._invoke, nursery, key, self._run_group(effect), name=name)

    async def _run_group(self, effect: Fork | Spread) -> None:
        boundary, engine = self._boundary, self._engine
        if type(effect) is Fork:
            try:
                await boundary.fork(partial(self._start_branches, effect))
            except BaseException as failure:
                # Only the join takes a branch's failure to `on_error`.
                if not (boundary.wound_down and engine.position.error) or boundary.absorb(failure):
                    raise
            over = engine.position.error is not None
        else:
            await boundary.fork(lambda start: ItemPool(boundary, start).begin())
            over = is_decided(self.setup.playbook, engine.position)
        if over:
            await dismiss_children(boundary)
        self.send(Joined(effect.state_id))

    def _start_branches(self, fork: Fork, start: StartBranch) -> None:
        judge_lock = trio.StrictFIFOLock()

        async def branch(step: Step, shield: AbortShield) -> None:
            await InvocationChain(self._boundary, shield, judge_lock).run(Invoke(step))

        for step in fork.steps:
            start(f"playcall branch {step.key}", partial(branch, step))
