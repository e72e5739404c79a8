"""One call from a host into the engine, and the way back for the ports that it reaches."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextvars import Context, ContextVar, copy_context
from functools import partial
from typing import Any, Generic, TypeVar, cast

import outcome
import trio

from playcall._bridge.crossing import Backlog, Crossing, Port
from playcall._bridge.thread import hold
from playcall.supervision.functions import FunctionRunner, function_runner

T = TypeVar("T")

# A session can be called from one thread or loop now and from another later.
bridge_call: ContextVar["EngineCall[Any]"] = ContextVar("bridge_call")


class EngineCall(FunctionRunner, ABC, Generic[T]):
    """Runs ``work`` as a Trio task. The caller waits for its end, however often interrupted."""

    def __init__(self, work: Callable[[], Awaitable[T]]) -> None:
        self._work = work
        self._scope = trio.CancelScope()
        self._outcome: outcome.Outcome[T] | None = None
        self._interruption: BaseException | None = None
        self._was_interrupted = False
        self._trio = hold()

    def run_port(self, port: Port, *, is_work: bool) -> Awaitable[Any]:
        """From Trio, have the host run ``port``: a step's work, or else a sink or a store."""
        if not self.crosses(port):
            return cast(Awaitable[Any], port())
        return self.send(copy_context(), port, is_work=is_work).wait()

    def crosses(self, port: Callable[..., Any]) -> bool:
        """Whether the host runs it, and not the engine."""
        return True

    def wait_briefly(self) -> None:
        self._trio.wait_briefly()

    @property
    def interrupted(self) -> bool:
        return self._was_interrupted

    def post(self, callback: Callable[[], object]) -> None:
        """From the host, have Trio call ``callback``."""
        self._trio.post(callback)

    @abstractmethod
    def send(
        self, context: Context, port: Port | None, *, is_work: bool, backlog: Backlog | None = None
    ) -> Crossing:
        """From Trio, start a `Crossing`."""

    @abstractmethod
    def _wake_caller(self) -> None:
        """From Trio, tell the caller that the call has ended."""

    def _begin(self) -> None:
        # The caller's variables pass through the engine's tasks to the ports, and the engine's
        # own, such as a step's timer, pass through a port to the child session that it opens.
        context = copy_context()
        context.run(bridge_call.set, self)
        context.run(function_runner.set, self)
        spawn = trio.lowlevel.spawn_system_task
        self._trio.post(partial(spawn, self._run, name="playcall call", context=context))

    def _interrupt(self, cause: BaseException) -> None:
        # In this order, a port that sees the interruption answers after the cancellation.
        self._trio.post(self._scope.cancel)
        self._interruption, self._was_interrupted = cause, True

    def _conclude(self) -> T:
        """An error wins over an interruption. A result does not: nothing would raise it later."""
        self._trio.release()
        try:
            if self._interruption is not None and not isinstance(self._outcome, outcome.Error):
                raise self._interruption
            assert self._outcome is not None
            return self._outcome.unwrap()
        finally:
            self._outcome = self._interruption = None  # Their tracebacks refer back to this.

    async def _run(self) -> None:
        try:
            with self._scope:
                self._outcome = outcome.Value(await self._work())
        except BaseException as error:
            self._outcome = outcome.Error(error)
        self._wake_caller()


def run_on_host(
    function: Callable[..., Any], is_work: bool, /, *args: object, **kwargs: object
) -> Awaitable[Any]:
    """From Trio, have whoever called the engine run a function of the host's."""
    return bridge_call.get().run_port(partial(function, *args, **kwargs), is_work=is_work)


class Items(Generic[T]):
    """One of the engine's async generators, which a host reads with a call for each item."""

    def __init__(self, generator: AsyncIterator[T]) -> None:
        self._generator = generator

    async def take(self) -> list[T]:
        """Return the next item, or none at the end. ``StopAsyncIteration`` cannot be passed on."""
        async for item in self._generator:
            return [item]
        return []

    async def aclose(self) -> None:
        if isinstance(self._generator, AsyncGenerator):
            await self._generator.aclose()
