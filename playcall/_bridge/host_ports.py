"""A session's ports on the host's thread, with one crossing for each call of an agent."""

from collections import deque
from collections.abc import Callable
from contextvars import Context, ContextVar, copy_context
from functools import partial
from typing import Any

from playcall._bridge.crossing import Crossing, Port
from playcall._bridge.engine_call import bridge_call
from playcall.runtime.buffered import BufferedPorts, OnFailure
from playcall.supervision.timeouts import pause_own_timeout


class HostPorts(BufferedPorts):
    """Keeps the emissions, and sends them along with the next call of an agent."""

    def __init__(self) -> None:
        self._sinks: deque[Port] = deque()
        self._deferred: tuple[OnFailure, Callable[[], bool], bool, Context] | None = None
        self._under_way: Crossing | None = None
        """One whose work was withdrawn, and which may still be in a sink."""

    async def keep(self, sink: Callable[..., Any], /, *args: object) -> None:
        self._sinks.append(partial(sink, *args))

    async def flush(self, on_failure: OnFailure) -> None:
        self._deferred = None
        while self._sinks or self._under_way:
            crossing, self._under_way = self._under_way, None
            try:
                await (crossing or self._send(copy_context(), None, bool)).wait()
            except BaseException as failure:
                on_failure(failure)

    def defer(self, on_failure: OnFailure, may_go_on: Callable[[], bool], timed: bool) -> None:
        # The sinks get this context, as they are not inside the call that they travel with.
        self._deferred = on_failure, may_go_on, timed, copy_context()

    async def call_agent(self, port: Callable[..., Any], /, *args: object, **kwargs: object) -> Any:
        caller, work = bridge_call.get(), partial(port, *args, **kwargs)
        if self._deferred and self._sinks:
            (on_failure, may_go_on, timed, outside), self._deferred = self._deferred, None
            inside = [it for it in copy_context().items() if outside.get(it[0]) is not it[1]]
            resume = pause_own_timeout() if timed else None
            begin = partial(_begin, work, inside, resume and partial(caller.post, resume))
            crossing = self._send(outside, begin, may_go_on)
            try:
                answer = await crossing.wait()
            except BaseException as failure:
                if crossing.withdrawn:
                    self._under_way = crossing
                elif not crossing.is_work:
                    on_failure(failure)
                raise
            if crossing.is_work:
                return answer
            if resume:  # The host saw a stop that is still on its way here.
                resume()
        return await caller.run_port(work, is_work=True)

    def _send(self, context: Context, work: Port | None, may_begin: Callable[[], bool]) -> Crossing:
        try:
            return bridge_call.get().send(context, self._sinks, work, may_begin)
        except RuntimeError:  # The host's loop has been closed, so nobody is left to tell.
            self._sinks.clear()
            raise


def _begin(
    work: Port, variables: list[tuple[ContextVar[Any], object]], start_clock: Port | None
) -> Any:
    for variable, value in variables:
        variable.set(value)
    if start_clock:
        start_clock()
    return work()
