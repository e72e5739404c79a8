"""An agent's process, with pipes that cannot deadlock and a limit on its silence."""

import collections
import contextlib
import json
import math
import os
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import cast

import trio

from playcall.agents.base import Failure
from playcall.agents.contract import MidTurnMessage, Turn
from playcall.agents.programs.executable import environment, program, why_missing
from playcall.agents.programs.framing import Lines, parse_object
from playcall.agents.spec import AgentSpec
from playcall.ports.errors import SpawnError
from playcall.ports.wire import JsonObject
from playcall.supervision import clock
from playcall.supervision.process import open_process

LINGER_SECONDS = 1.0
"""How long a finished agent gets to exit, and an exited one's helpers to close its pipes."""

_PIPE_BYTES = 2**20
_TAIL_BYTES = 2000
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class Child:
    """An agent's running program. Writing never blocks, and reading fails after a long silence."""

    def __init__(self, spec: AgentSpec, process: trio.Process, nursery: trio.Nursery) -> None:
        self._spec = spec
        self._process = process
        self._nursery = nursery
        self._outbox, self._unsent = trio.open_memory_channel[bytes](math.inf)
        self._lines = Lines()
        self._unread: collections.deque[bytes] = collections.deque()
        self._reading = trio.CancelScope()
        self._idle: clock.Timer | None = None
        self._abandoned = False
        self._ended = False
        self._tail = b""
        self._stderr_closed = trio.Event()
        self._stderr_lines: collections.deque[str] = collections.deque(maxlen=100)
        self._receiving = trio.CancelScope()
        self.on_stderr: Callable[[str], Awaitable[None]] | None = None
        """Takes each line of stderr. `receive` calls it, so it may raise `Failure`."""

    def write(self, data: bytes) -> None:
        self._outbox.send_nowait(data)

    def send(self, message: JsonObject) -> None:
        self.write(json.dumps(message).encode() + b"\n")

    @contextlib.contextmanager
    def relaying(self, turn: Turn, send: Callable[[MidTurnMessage], None]) -> Iterator[None]:
        """Give ``send`` each of the turn's messages as it comes, for the length of the block."""
        scope = trio.CancelScope()

        async def relay() -> None:
            with scope:
                while turn.next_message:
                    message = await turn.next_message()
                    if not scope.cancel_called:
                        send(message)

        self._nursery.start_soon(relay)
        try:
            yield
        finally:
            scope.cancel()

    def close_input(self) -> None:
        self._outbox.close()

    async def read(self) -> bytes:
        """Return the next piece of stdout, or nothing at its end."""
        stdout = cast(trio.lowlevel.FdStream, self._process.stdout)
        if not self._abandoned:
            with trio.CancelScope() as self._reading:
                self._idle = clock.Timer(self._spec.idle_timeout, self._reading.cancel)
                try:
                    return await stdout.receive_some()
                finally:
                    self._idle.stop()
                    self._idle = None
        if not self._abandoned:
            raise self._silence()
        if not self._ended:
            self._ended = True
            with contextlib.suppress(BlockingIOError):
                return os.read(stdout.fileno(), _PIPE_BYTES)
        return b""

    async def receive(self) -> JsonObject:
        """Return the next JSON object on stdout. The stream's end is a failure."""
        more = True
        while True:
            while self.on_stderr and self._stderr_lines:
                await self.on_stderr(self._stderr_lines.popleft())
            while self._unread:
                if (message := parse_object(line := self._unread.popleft())) is not None:
                    return message
                if line.strip():
                    self._remember(line + b"\n")
            if not more:
                with clock.move_on_after(2 * LINGER_SECONDS):
                    await self._process.wait()
                raise await self.failure("before it finished its turn")
            with trio.CancelScope() as self._receiving:
                more = bool(chunk := await self.read())
                self._unread.extend(self._lines.feed(chunk))

    async def wait(self) -> int:
        with clock.move_on_after(self._spec.idle_timeout):
            return await self._process.wait()
        raise self._silence()

    async def dismiss(self) -> None:
        """Let an agent that has answered save its conversation and exit, if it does so soon."""
        self.close_input()
        with clock.move_on_after(2 * LINGER_SECONDS), contextlib.suppress(Failure):
            while await self.read():
                pass
            await self._process.wait()

    async def failure(self, when: str) -> Failure:
        """Describe the program's end, with the last that it said."""
        with clock.move_on_after(LINGER_SECONDS):
            await self._stderr_closed.wait()
        match self._process.returncode:
            case None:
                end = "closed its output"
            case code if code < 0:
                end = f"was killed by signal {-code}"
            case code:
                end = f"exited with status {code}"
        return self._failure(f"{end} {when}".strip())

    def _silence(self) -> Failure:
        seconds = self._spec.idle_timeout
        return self._failure(f"was silent for {seconds:g} s (the agent's `idleTimeout`)")

    def _failure(self, what: str) -> Failure:
        said = _plain(self._tail)
        name = Path(program(self._spec)[0]).name
        return Failure(f"{name} {what}: {said}" if said else f"{name} {what}")

    def _remember(self, noise: bytes | bytearray) -> None:
        self._tail += noise
        if len(self._tail) > _TAIL_BYTES:
            # Half a word could be half a secret, which redaction would no longer recognise.
            self._tail = re.sub(rb"\A\S*", b"", self._tail[-_TAIL_BYTES:])

    async def _feed_stdin(self) -> None:
        assert self._process.stdin
        # An agent may answer without reading all of its prompt.
        with contextlib.suppress(trio.BrokenResourceError):
            async for data in self._unsent:
                await self._process.stdin.send_all(data)
            await self._process.stdin.aclose()

    async def _drain_stderr(self) -> None:
        assert self._process.stderr
        partial = b""
        async for chunk in self._process.stderr:
            self._remember(chunk)
            *lines, partial = (partial[:_TAIL_BYTES] + chunk).split(b"\n")
            if self.on_stderr and (short := [it for it in lines if len(it) < _TAIL_BYTES]):
                self._stderr_lines.extend(map(_plain, short))
                self._receiving.cancel()
            if self._idle:
                self._idle.restart(self._spec.idle_timeout)
        self._stderr_closed.set()

    async def _watch_exit(self) -> None:
        # Something that the agent left running may hold stdout open for ever.
        await self._process.wait()
        await trio.sleep(LINGER_SECONDS)
        self._abandoned = True
        self._reading.cancel()


def _plain(output: bytes) -> str:
    return _COLOUR.sub("", output.decode(errors="replace")).strip()


@contextlib.asynccontextmanager
async def open_child(
    spec: AgentSpec, cwd: Path, arguments: Sequence[str] = (), env: Mapping[str, str] | None = None
) -> AsyncIterator[Child]:
    """Run the agent's program for the length of the block. ``spec.env`` overrides ``env``."""
    variables = {**environment(spec), "PWD": os.path.abspath(cwd), **(env or {}), **spec.env}  # noqa: ASYNC240, PTH100
    argv = [*program(spec), *arguments]
    error: BaseException | None = None
    try:
        async with (
            open_process(argv, cwd=cwd, env=variables, stdin=True, whole_tree=True) as process,
            trio.open_nursery() as nursery,
        ):
            child = Child(spec, process, nursery)
            for task in (child._feed_stdin, child._drain_stderr, child._watch_exit):
                nursery.start_soon(task)
            try:
                yield child
            except BaseException as raised:
                error = raised  # Raised below, where the nursery cannot put it in a group.
            nursery.cancel_scope.cancel()
    except SpawnError as refusal:
        raise Failure(why_missing(spec, cwd) or str(refusal), "agent_missing") from refusal
    if error:
        raise error
