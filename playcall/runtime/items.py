"""The items of an `each` state at work: a sliding window of tasks, and the chain of each."""

import contextlib
from collections.abc import Awaitable, Mapping

import attrs
import trio

from playcall.actors.context import StepRuntime
from playcall.machine.events import Admitted, Event, Invoke, Noted, Replied
from playcall.machine.fan_out import has_room, is_decided
from playcall.machine.items import each_at, label_of, scope_of
from playcall.machine.position import Step, StepKey
from playcall.machine.states import WorkingState
from playcall.machine.template import render
from playcall.ports.current import ItemInfo, PortKind
from playcall.ports.errors import AdjudicationError, GitError, PortError
from playcall.ports.wire import Json, JsonObject
from playcall.runtime.boundary import Boundary
from playcall.runtime.call_events import CallEvents
from playcall.runtime.engine import Engine
from playcall.runtime.invocations import Actor, InvocationChain
from playcall.runtime.item_worktree import ItemWorktree, SharedOrigin
from playcall.runtime.payloads import error_ending
from playcall.runtime.worktree import hold_worktree, note_departure
from playcall.supervision.shield import AbortShield, StartBranch


class ItemPool:
    """Keeps the window of one fan-out full, for the length of one boundary.

    Each place in the window is a branch, which an item that leaves hands on to the next. A task, a
    shield and a nursery for each item would add a third to its cost.
    """

    def __init__(self, boundary: Boundary, start: StartBranch) -> None:
        self.boundary = boundary
        self._start = start
        engine = boundary.engine
        self.origin = SharedOrigin(engine.setup, engine.position)
        self.leaving: set[StepKey] = set()
        """The items that have left their places, but whose tasks still tidy up."""

    def begin(self) -> None:
        engine = self.boundary.engine
        if not is_decided(engine.setup.playbook, engine.position):
            for step in engine.position.steps.values():
                self._open_place(step)
            self.fill()

    def admit(self) -> Step | None:
        """This never waits, so one item's end and the next one's start share a checkpoint."""
        engine = self.boundary.engine
        if self.boundary.shield.stopped or not has_room(engine.setup.playbook, engine.position):
            return None
        effect = engine.send(Admitted())
        assert type(effect) is Invoke
        return effect.step

    def fill(self) -> None:
        while step := self.admit():
            self._open_place(step)

    def _open_place(self, step: Step) -> None:
        async def run(shield: AbortShield) -> None:
            await ItemChain(self, shield, step).run()

        self._start(f"playcall items {step.state_id}", run)


class ItemChain(InvocationChain):
    """The invocations of one item. It has its own `SessionSetup`, and sees the item in its context.

    Attributes:
        held: What the item holds until its last invocation has ended.
    """

    __slots__ = ("_goes_on", "_index", "_key", "_pool", "_scope", "_successor", "_worktree", "held")

    def __init__(self, pool: ItemPool, shield: AbortShield, step: Step) -> None:
        super().__init__(pool.boundary, shield)
        setup, position = self.setup, self._engine.position
        state, fan = each_at(setup.playbook, position)
        assert step.item is not None
        self._pool, self._key, self._index = pool, step.key, step.item
        self._scope = scope_of(setup.playbook, position, step)
        self._call = _ItemCalls(pool.boundary)
        self._effect = Invoke(step)
        self._successor: Step | None = None
        self._goes_on = False
        self.held = contextlib.ExitStack()
        value = fan.values[step.item]
        self.setup = attrs.evolve(
            setup,
            conversations=setup.conversations.apart(_ItemTokens(self._engine, step.key)),
            worktree=None,
            item=ItemInfo(step.item, value, label_of(value), fan.number),
        )
        self._worktree = ItemWorktree(self, state, pool.origin) if state.worktree else None

    @property
    def step(self) -> Step:
        """The item's step as it is now."""
        return self._engine.position.find(self._key)

    async def note(self, key: StepKey, **notes: Json) -> None:
        """Add to `Step.notes`, and return once they are stored."""
        self._engine.send(Noted(key, notes))
        await self._boundary.drain()

    async def tidy_up(self) -> None:
        """Once another item has won, this one's worktree is of use only if it holds work."""
        playbook, position = self.setup.playbook, self._engine.position
        if self._worktree and self._key in position.steps:
            state, fan = each_at(playbook, position)
            if state.join == "any" and fan.succeeded:
                await self._worktree.discard_if_empty()

    def _start_next(self, nursery: trio.Nursery) -> None:
        self._goes_on = type(self._effect) is Invoke
        super()._start_next(nursery)

    @trio.lowlevel.enable_ki_protection
    async def _invoke(self, nursery: trio.Nursery, key: StepKey, work: Awaitable[None]) -> None:
        self._goes_on = False
        await super()._invoke(nursery, key, work)
        if self._goes_on:
            return
        try:
            with self.held:
                if self._call.moved:  # The successor may start only once this item's end is stored.
                    await self._call.drain()
                await note_departure(self._engine, self.setup)
                await self.tidy_up()
        except BaseException as failure:
            self._boundary.absorb(failure)
        self._pool.leaving.discard(self._key)
        if self._successor is not None and not self._shield.stopped:
            ItemChain(self._pool, self._shield, self._successor)._start_next(nursery)

    def _actor_for(self, step: Step, state: WorkingState) -> tuple[str, Actor]:
        kind = super()._actor_for(step, state)[0] if step.finished is None else "landing"
        return kind, self._act

    async def _act(self, runtime: StepRuntime, step: Step, state: WorkingState) -> None:
        await self._prepare(step)
        if (step := self.step).finished is not None:
            assert self._worktree is not None
            await self._worktree.finish()
        else:
            await super()._actor_for(step, state)[1](self, step, state)

    async def _prepare(self, step: Step) -> None:
        """Make the item's surroundings ready, before each of its invocations."""
        setup = self.setup
        if self._worktree and step.finished is None:
            await self._worktree.enter()
        if setup.git and setup.worktree is None and self._checks_changes(step):
            with self._shield:
                await hold_worktree(self._engine, setup, self.held)

    def _checks_changes(self, step: Step) -> bool:
        state, _ = each_at(self.setup.playbook, self._engine.position)
        return state.changes is not None and step.finished is None

    def _fails_step(self, failure: Exception) -> bool:
        # What would stop a lone step's whole run must not cost the other items their work.
        if isinstance(failure, PortError):
            return self._key in self._engine.position.steps and self.step.reply is not None
        return isinstance(failure, AdjudicationError | GitError) or super()._fails_step(failure)

    # What follows is the StepRuntime.

    @property
    def context(self) -> Mapping[str, Json]:
        return self._scope

    def render(self, template: str) -> str:
        return render(template, self._scope, self.setup.identities)

    def call(self, kind: PortKind, start: JsonObject, finish: JsonObject) -> CallEvents:
        start["item"] = finish["item"] = self._index
        if kind == "playbook":  # The child's id follows from this.
            start["stepId"] = self.step.number
        return super().call(kind, start, finish)

    def send(self, event: Event) -> None:
        super().send(event)
        if type(event) is Replied:  # That frees no place.
            return
        if self._successor is None and self._key not in self._engine.position.steps:
            self._pool.leaving.add(self._key)
            self._successor = self._pool.admit()
        self._pool.fill()

    async def emit_status(
        self, message: str, *, notice: bool = False, **traced: JsonObject
    ) -> None:
        traced = {name: member | {"item": self._index} for name, member in traced.items()}
        await super().emit_status(message, notice=notice, **traced)

    async def emit_telemetry(self, topic: str, payload: JsonObject) -> None:
        await super().emit_telemetry(topic, payload | {"item": self._index})


class _ItemCalls(CallEvents):
    """An item's calls, which depend on other items as little as they can."""

    __slots__ = ()

    def _ending(self, failure: BaseException) -> JsonObject:
        if isinstance(failure, PortError) and self._finished == "judge.call.finished":
            return error_ending(failure)  # It fails this item, which keeps its reply.
        return super()._ending(failure)


@attrs.frozen
class _ItemTokens:
    """An item's `PlayerSessions`. They are kept in its step, and so are saved with it."""

    _engine: Engine
    _key: StepKey

    def select(self, role: str, /) -> str | None:
        return self.snapshot().get(role)

    def update(self, role: str, token: str | None, /) -> None:
        if token != (tokens := self.snapshot()).get(role):
            self.restore({k: it for k, it in {**tokens, role: token}.items() if it})

    def snapshot(self) -> Mapping[str, str]:
        return self._engine.position.find(self._key).tokens

    def restore(self, tokens: Mapping[str, str], /) -> None:
        self._engine.send(Noted(self._key, tokens=tokens))
