"""A session's ports, for a host that is on another thread."""

from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextvars import Context, ContextVar, copy_context
from functools import partial
from typing import Any

import trio

from playcall._bridge.crossing import Crossing, Port
from playcall._bridge.engine_call import bridge_call, run_on_host
from playcall.ports.ports import Ports
from playcall.ports.values import PendingCall, PlaybookRequest
from playcall.runtime.buffered import BufferedPorts, Emission, OnFailure
from playcall.runtime.emitter import emit
from playcall.supervision.timeouts import pause_own_timeout


class HostPorts(Ports):
    """Has the host run each ``call_`` port. It hears nothing."""

    def __init__(self, ports: Any) -> None:
        self._ports = ports

    def call_player(self, role: str, prompt: str, *, resume: str | None) -> Any:
        return self._call_agent(partial(self._ports.call_player, role, prompt, resume=resume))

    def call_captain(self, prompt: str, **options: Any) -> Any:
        return self._call_agent(partial(self._ports.call_captain, prompt, **options))

    def call_judge(self, prompt: str) -> Any:
        return self._call_agent(partial(self._ports.call_judge, prompt))

    def call_playbook(self, request: PlaybookRequest) -> Any:
        return run_on_host(self._ports.call_playbook, True, request)

    async def dismiss_playbook(self, call: PendingCall) -> None:
        if dismiss := getattr(self._ports, "dismiss_playbook", None):
            await run_on_host(dismiss, False, call)

    def _call_agent(self, port: Port) -> Awaitable[Any]:
        return bridge_call.get().run_port(port, is_work=True)


class BufferedHostPorts(HostPorts, BufferedPorts):
    """Sends the emissions in batches, most of them along with the next call of an agent.

    It is the `Backlog` of each crossing that carries some.
    """

    def __init__(self, ports: Any) -> None:
        super().__init__(ports)
        self.emissions: deque[Emission] = deque()
        self._deferred: tuple[OnFailure, Callable[[], bool], bool, Context] | None = None
        self._variables: Sequence[tuple[ContextVar[Any], object]] = ()
        self._start_clock: Callable[[], None] | None = None
        self._flushed: trio.Event | None = None
        self._under_way: Crossing | None = None
        """One whose work was withdrawn, and which may still be in a sink."""

    def keep(self, batch: list[Emission]) -> None:
        self.emissions += batch

    async def flush(self, on_failure: OnFailure) -> None:
        if self._flushed is not None:  # An agent's approvals can drain side by side.
            with trio.CancelScope(shield=True):
                await self._flushed.wait()
            return
        self._deferred, self._flushed = None, trio.Event()
        while self.emissions or self._under_way:
            crossing, self._under_way = self._under_way, None
            try:
                await (crossing or self._send(copy_context(), None, is_work=False)).wait()
            except BaseException as failure:
                on_failure(failure)
        self._flushed.set()
        self._flushed = None

    def defer(self, on_failure: OnFailure, may_go_on: Callable[[], bool], timed: bool) -> None:
        # The sinks get this context, as they are not inside the call that they travel with.
        self._deferred = on_failure, may_go_on, timed, copy_context()

    async def catch_up(self) -> None:
        await self._call_agent(None)
        await trio.lowlevel.checkpoint_if_cancelled()

    async def _call_agent(self, port: Port | None) -> Any:
        if self._deferred and self.emissions:
            on_failure, _, timed, outside = self._deferred
            self._variables = [
                it for it in copy_context().items() if outside.get(it[0]) is not it[1]
            ]
            self._start_clock = pause_own_timeout() if timed else None
            crossing = self._send(outside, port, is_work=True)
            try:
                answer = await crossing.wait()
            except BaseException as failure:
                if crossing.withdrawn:
                    self._under_way = crossing
                elif not crossing.is_work:
                    on_failure(failure)
                raise
            finally:
                self._deferred, self._variables = None, ()
            if crossing.is_work:
                return answer
            await trio.lowlevel.checkpoint_if_cancelled()
            if self._start_clock:  # The host saw a stop that is still on its way here.
                self._start_clock()
        return port and await super()._call_agent(port)

    def _send(self, context: Context, port: Port | None, *, is_work: bool) -> Crossing:
        try:
            return bridge_call.get().send(context, port, is_work=is_work, backlog=self)
        except RuntimeError:  # The host's loop has been closed, so nobody is left to tell.
            self.emissions.clear()
            raise

    # What follows is called on the host's thread.

    def deliver_one(self) -> Any:
        return emit(self._ports, *self.emissions.popleft())

    def may_go_on(self) -> bool:
        deferred = self._deferred
        return deferred is not None and deferred[1]()

    def enter_call(self) -> None:
        for variable, value in self._variables:
            variable.set(value)
        if self._start_clock:
            bridge_call.get().post(self._start_clock)
