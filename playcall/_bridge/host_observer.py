"""A run's observer, for a host that is on another thread."""

import asyncio
from collections.abc import Callable, Mapping
from functools import partial
from types import SimpleNamespace
from typing import Any

from playcall._bridge.engine_call import bridge_call, run_on_host
from playcall._bridge.host_ports import BufferedHostPorts
from playcall.host.running.agent_ports import BufferedObserver
from playcall.runtime.buffered import BufferedPorts, Emission
from playcall.runtime.emitter import NOTICE


class HostObserver(BufferedObserver):
    """Has the host run ``methods``, which are those that its observer overrides."""

    def __init__(self, methods: Mapping[str, Callable[..., Any]]) -> None:
        self._methods = methods
        for name, method in methods.items():
            setattr(self, name, partial(_observe, method))

    def new_buffer(self) -> BufferedPorts | None:
        status = self._methods.get("status")
        sinks = SimpleNamespace(
            emit_status=status,
            emit_notice=self._methods.get("notice", status),
            emit_telemetry=self._methods.get("telemetry"),
        )
        wanted = [sink for sink in vars(sinks).values() if sink]
        return _Buffer(sinks) if wanted and all(map(bridge_call.get().crosses, wanted)) else None


async def _observe(method: Callable[..., Any], /, *args: object) -> None:
    try:
        await run_on_host(method, False, *args)
    except asyncio.CancelledError:
        if not bridge_call.get().interrupted:  # Otherwise it only ended with its caller's loop.
            raise


class _Buffer(BufferedHostPorts):
    def keep(self, batch: list[Emission]) -> None:
        sinks = self._ports
        statuses = {None: sinks.emit_status, NOTICE: sinks.emit_notice}
        super().keep([it for it in batch if statuses.get(it[0], sinks.emit_telemetry)])
