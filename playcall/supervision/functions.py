"""Calling a user's function from the engine, on the event loop or thread that it was written for.

Nothing about an ``async def`` says which loop it needs. So it is taken to need the loop of
whoever called the session, and each bridge puts its own `FunctionRunner` into `function_runner`.
"""

import inspect
import math
import os
import pkgutil
import traceback
from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from functools import partial
from typing import Any

import trio

from playcall.ports.errors import PortError, with_type

_OTHER_LOOP = ("no running event loop", "must be called from async context", "yield message")
_LOOP_HINT = (
    "; an `async def` runs on asyncio under playcall.aio, and on Trio everywhere else, so for the "
    "other loop write a plain function that calls asyncio.run or trio.run"
)


class FunctionRunner:
    """Runs functions for a caller that is Trio code, and lets them call back into the engine."""

    async def run_async(self, function: Callable[[], Awaitable[Any]]) -> Any:
        return await function()

    async def run_plain(self, function: Callable[[], Any]) -> Any:
        """Run it in a thread. A cancellation waits for it, so that nothing is left running."""
        # Trio's own limit of 40 threads would make unrelated sessions wait for each other.
        return await trio.to_thread.run_sync(function, limiter=trio.CapacityLimiter(math.inf))

    def for_async(self, callback: Callable[..., Awaitable[Any]]) -> Callable[..., Any]:
        """Return one of the engine's callbacks in a form that `run_async`'s function can await."""
        return callback

    def for_plain(self, callback: Callable[..., Awaitable[Any]]) -> Callable[..., Any]:
        """Return one of the engine's callbacks in the form that `run_plain`'s function can call."""
        return partial(trio.from_thread.run, callback)


function_runner = ContextVar("function_runner", default=FunctionRunner())  # noqa: B039 (no state)


def find_function(name: str, given: Mapping[str, Any]) -> Callable[..., Any]:
    """Return the function of that name in ``given``, or else import ``module:name``."""
    try:
        function: Callable[..., Any] = (
            pkgutil.resolve_name(name) if ":" in name and name not in given else given[name]
        )
    except (LookupError, ImportError, AttributeError) as error:
        fix = f"importing it gave {error!r}" if ":" in name else "pass it in `functions`"
        raise PortError(f"this run needs the function {name}; {fix}") from error
    return function


def is_async(function: object) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(
        type(function).__call__
    )


async def call_function(function: Callable[..., Any], /, *args: object) -> Any:
    """Return what a function of any kind returns. Cancelling this cancels an ``async def``."""
    runner, call = function_runner.get(), partial(function, *args)
    if is_async(function):
        return await runner.run_async(call)
    # A lambda or a decorator may hide an `async def`, and Trio lets no thread return a coroutine.
    [result] = await runner.run_plain(lambda: [call()])
    return await runner.run_async(lambda: result) if inspect.isawaitable(result) else result


def describe_failure(error: BaseException) -> str:
    """Say what a user's function raised, and where. Nobody will see its traceback."""
    while isinstance(error, ExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    said = with_type(error)
    hint = _LOOP_HINT if any(words in said for words in _OTHER_LOOP) else ""
    place = traceback.extract_tb(error.__traceback__)[-1]
    where = f"{os.path.basename(place.filename)}:{place.lineno}"  # noqa: PTH119
    return f"{said} (at {where}){hint}".encode(errors="backslashreplace").decode()
