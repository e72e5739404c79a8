"""Run a shell command, keeping the tail of its output."""

import contextlib
import os

import trio

from playcall.ports.results import ScriptRequest, ScriptResult
from playcall.supervision.environment import inherited_environment
from playcall.supervision.process import GRACE, open_process, read_during

TAIL_BYTES = 16 * 1024
_PIPE_BYTES = 1024 * 1024
_UTF8_CONTINUATIONS = bytes(range(0x80, 0xC0))


async def run_script(
    request: ScriptRequest,
    *,
    grace: float = GRACE,
    whole_tree: bool = False,
    inherit_env: bool = True,
) -> ScriptResult:
    """Run the command with ``sh -c`` until the shell exits, then end whatever it left behind.

    Death by signal n gives the status 128+n. A cancellation is raised even if it comes after the
    shell's exit. ``grace``, ``whole_tree`` and the errors are those of ``open_process``. Without
    ``inherit_env``, the request's ``env`` is the whole environment.
    """
    tail = bytearray()

    def keep(chunk: bytes | bytearray) -> None:
        tail.extend(chunk)
        del tail[:-TAIL_BYTES]

    async with open_process(
        ["/bin/sh", "-c", request.command],
        cwd=request.cwd,
        env={**inherited_environment(), **request.env} if inherit_env else request.env,
        merge_stderr=True,
        whole_tree=whole_tree,
        grace=grace,
    ) as shell:
        assert isinstance(shell.stdout, trio.lowlevel.FdStream)
        await read_during(shell.wait, [shell.stdout], keep)
        # A background child may hold the pipe open for ever: take what is in it, and no more.
        with contextlib.suppress(BlockingIOError):
            keep(os.read(shell.stdout.fileno(), _PIPE_BYTES))
    status = await shell.wait()
    return ScriptResult(status if status >= 0 else 128 - status, _as_text(tail))


def _as_text(tail: bytearray) -> str:
    # A NUL would keep the text out of a later script's environment. Replacements are longer than
    # the bytes that they stand for, so the text is cut once more.
    whole = tail.lstrip(_UTF8_CONTINUATIONS) if len(tail) == TAIL_BYTES else tail
    text = whole.decode(errors="replace").replace("\0", "\N{REPLACEMENT CHARACTER}")
    return text.encode()[-TAIL_BYTES:].decode(errors="ignore")
