"""The run's main line, which alone can fork: into branches, or into items."""

import contextvars
from collections.abc import Callable
from functools import partial

import trio

from playcall.machine.events import Effect, Fork, Invoke, Joined, Roused, Spread
from playcall.machine.fan_out import is_decided
from playcall.machine.position import Step, StepKey
from playcall.runtime.children import dismiss_children, finish_call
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
            await boundary.fork(self._start_items)
            over = is_decided(self.setup.playbook, engine.position)
        if over:
            await dismiss_children(boundary)
        self.send(Joined(effect.state_id))

    def _start_branches(self, fork: Fork, start: StartBranch) -> None:
        judge_lock = trio.StrictFIFOLock()

        async def branch(step: Step, shield: AbortShield) -> None:
            await InvocationChain(self._boundary, shield, judge_lock).run(Invoke(step))

        def begin(step: Step) -> None:
            start(f"playcall branch {step.key}", partial(branch, step))

        def wake(key: StepKey, answer: str | None) -> bool:
            if roused := self._engine.position.error is None and self._rouse(key, answer):
                begin(self._engine.position.steps[key])
            return roused

        self._offer(wake)
        for step in fork.steps:
            begin(step)

    def _start_items(self, start: StartBranch) -> None:
        pool = ItemPool(self._boundary, start)

        def wake(key: StepKey, answer: str | None) -> bool:
            if key in pool.leaving or is_decided(self.setup.playbook, self._engine.position):
                return False
            roused = self._rouse(key, answer)
            pool.fill()
            return roused

        self._offer(wake)
        pool.begin()

    def _offer(self, wake: Callable[[StepKey, str | None], bool]) -> None:
        """Any task may call it, so what it starts is given this one's context."""
        context = contextvars.copy_context()
        self._boundary.wake = lambda key, answer: context.run(wake, key, answer)

    def _rouse(self, key: StepKey, answer: str | None) -> bool:
        engine = self._engine
        if not self._shield.takes_branches:
            return False
        step = engine.position.find(key)
        if answer is None and step.child:  # As after an abort, the next call finds the same child.
            ending = {"status": "aborted", "childSessionId": step.child.child_session_id}
            finish_call(engine, step, step.child, ending | {"roused": True})
        elif answer is None or not step.waiting:
            return False
        engine.send(Roused(key, answer))
        return True
