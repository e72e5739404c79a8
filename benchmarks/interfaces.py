"""playcall's three libraries behind one shape, so that each piece of work is written once."""

import contextlib
import importlib
import inspect
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from types import ModuleType
from typing import Any, TypeAlias

import playcall
from benchmarks.loops import AsyncioLoop, Task, TrioLoop
from benchmarks.work import without_loop


class _Library:
    """Its modules are imported late, so that a row pays only for those that it uses."""

    modules: tuple[str, str]
    is_plain = False

    @cached_property
    def sessions(self) -> ModuleType:
        return importlib.import_module(self.modules[0])

    @cached_property
    def host(self) -> ModuleType:
        return importlib.import_module(self.modules[1])

    async def enter(
        self, stack: contextlib.AsyncExitStack, opener: str, *arguments: Any, **options: Any
    ) -> Any:
        """Open something until the end of the stack."""
        module = self.sessions if opener in ("open_session", "open_store") else self.host
        opening = getattr(module, opener)(*arguments, **options)
        if self.is_plain:
            return stack.enter_context(opening)
        return await stack.enter_async_context(opening)

    def function(self, function: Callable[..., Coroutine[Any, Any, Any]]) -> Callable[..., Any]:
        """A fake in the form that this library's users write."""
        return function

    def ports(self, ports: playcall.Ports) -> Any:
        return ports


class Trio(_Library, TrioLoop):
    modules = "playcall", "playcall.host"


class Asyncio(_Library, AsyncioLoop):
    modules = "playcall.aio", "playcall.aio"


class Sync(_Library):
    """A thread for each session. Nothing that it awaits ever waits, so it has no event loop."""

    modules = "playcall.sync", "playcall.sync"
    is_plain = True

    def __init__(self) -> None:
        self.abort = None

    def function(self, function: Callable[..., Coroutine[Any, Any, Any]]) -> Callable[..., Any]:
        def plain(*arguments: Any, **options: Any) -> Any:
            return without_loop(function(*arguments, **options))

        return plain

    def ports(self, ports: playcall.Ports) -> Any:
        plain = self.sessions.Ports()
        for name in vars(type(ports)).keys() & vars(playcall.Ports).keys():
            if not name.startswith("_"):
                setattr(plain, name, self.function(getattr(ports, name)))
        return plain

    def run(self, main: Callable[[], Coroutine[Any, Any, Any]]) -> Any:
        return without_loop(main())

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)  # noqa: ASYNC251

    async def pause(self) -> None:
        """Threads take turns unasked."""

    async def hang(self) -> None:
        self.sessions.sleep(3600)

    async def together(
        self, tasks: Iterable[Task], cancel_after: Callable[[], Awaitable[None]] | None = None
    ) -> None:
        first, *others = tasks
        if not (others or cancel_after):
            await first()
            return
        self.abort = self.sessions.Abort() if cancel_after else None
        all_started = threading.Event()

        def run(task: Task) -> None:
            all_started.wait()  # Or the first sessions would end before the last began.
            self.run(task)

        with ThreadPoolExecutor(1 + len(others)) as threads:
            try:
                running = [threads.submit(run, task) for task in (first, *others)]
            finally:
                all_started.set()
            if cancel_after:
                try:
                    await cancel_after()
                finally:
                    self.abort.abort()
        for each in running:
            each.result()


Interface: TypeAlias = Trio | Asyncio | Sync
INTERFACES: dict[str, type[Interface]] = {"playcall": Trio, "asyncio": Asyncio, "sync": Sync}


async def result_of(value: Any) -> Any:
    """What a call gives, whether or not the library has it awaited."""
    return await value if inspect.isawaitable(value) else value
