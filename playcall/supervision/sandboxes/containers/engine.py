"""The Docker or Podman command. Only options that both of them have are used."""

import contextlib
import os
import shutil
import signal
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from subprocess import PIPE

import attrs
import trio

from playcall.ports.errors import SpawnError, TeardownError
from playcall.supervision import clock
from playcall.supervision.confinement import confined
from playcall.supervision.process import communicate, open_process
from playcall.supervision.sandboxes.backend import SandboxError

VARIABLE = "PLAYCALL_CONTAINER_ENGINE"
START_SECONDS = 300.0

_ANSWER_SECONDS = 60.0
_END_SECONDS = 60.0
_MAX_SAID = 300


@attrs.frozen
class Running:
    """A container, with the command that is attached to its input and output."""

    name: str
    client: trio.Process
    log: Path

    def failure(self) -> SandboxError:
        said = _last_words(self.log.read_bytes()) or "it says nothing"
        return SandboxError(f"the container cannot be started: {said}")


@attrs.frozen
class Engine:
    program: str

    def command(self, *arguments: str | Path) -> list[str]:
        """Its warnings would be taken for the output of a program inside."""
        return [self.program, "--log-level=error", *map(str, arguments)]

    async def run(self, *arguments: str | Path) -> bytes:
        """Return what a command prints, or raise SpawnError with the end of its complaint."""
        argv = self.command(*arguments)
        with confined(None):
            async with open_process(argv, cwd="/", env=os.environ, stdin=True) as process:
                status, output, errors = await communicate(process, b"")
        if status:
            # Of a build, Podman prints the steps' own words on stdout.
            said = " ".join(filter(None, map(_last_words, (output, errors)))) or f"status {status}"
            raise SandboxError(f"`{Path(self.program).name} {arguments[0]}` failed: {said}")
        return output

    @contextlib.asynccontextmanager
    @trio.lowlevel.enable_ki_protection
    async def start(
        self,
        arguments: Sequence[str],
        log: Path,
        *,
        pipe_output: bool = False,
        needs: Running | None = None,
    ) -> AsyncIterator[Running]:
        """Run a container whose first process exits at the end of its input.

        That input is a pipe from us, so the container ends and is removed however we die. The
        command is kept from the watchdog, which would kill it before it had passed that on.

        Args:
            needs: A container that must end after this one, or Podman would not remove it. A
                shell holds that one's input open until this one is gone.

        Raises:
            SandboxError: The command cannot be started.
            TeardownError: The container may still be there.
        """
        name = f"playcall-{os.urandom(8).hex()}"
        argv = self.command("run", "--rm", "--interactive", "--pull=never", f"--name={name}")
        held = [needs.client.stdin] if needs else []
        try:
            with log.open("wb") as file:
                client = await trio.lowlevel.open_process(
                    ["/bin/sh", "-c", '"$@"; exit', "sh", *argv, *arguments],
                    cwd="/",
                    stdin=PIPE,
                    stdout=PIPE if pipe_output else file,
                    stderr=file,
                    start_new_session=True,
                    pass_fds=[it.fileno() for it in held if isinstance(it, trio.lowlevel.FdStream)],
                )
        except OSError as error:
            raise SandboxError(f"cannot start {self.program}: {error.strerror}") from error
        try:
            yield Running(name, client, log)
        finally:
            with trio.CancelScope(shield=True):
                await self._end(name, client)

    async def _end(self, name: str, client: trio.Process) -> None:
        for pipe in filter(None, (client.stdin, client.stdout)):
            await pipe.aclose()
        with clock.move_on_after(_END_SECONDS):
            if not await client.wait():
                return
        if client.poll() is None:
            os.killpg(client.pid, signal.SIGKILL)
        await client.wait()
        with clock.move_on_after(_END_SECONDS), contextlib.suppress(SpawnError):
            with contextlib.suppress(SpawnError):  # It may be gone, or going.
                await self.run("rm", "--force", "--volumes", name)
            while await self.run("ps", "--all", "--quiet", f"--filter=name={name}"):  # noqa: ASYNC110
                await trio.sleep(1)
            return
        raise TeardownError(f"could not confirm the end of the container {name}")


async def find_engine() -> Engine:
    """The command that the user names, or the first that works. Raises SandboxError."""
    named = os.environ.get(VARIABLE)
    faults = []
    for program in filter(None, map(shutil.which, [named] if named else ["docker", "podman"])):
        engine = Engine(os.path.abspath(program))  # noqa: ASYNC240, PTH100
        try:
            with clock.move_on_after(_ANSWER_SECONDS):
                await engine.run("info")
                return engine
            faults.append(f"{program} does not answer")
        except SpawnError as error:
            faults.append(str(error))
    if faults:
        raise SandboxError(f"no container engine is running ({'; '.join(faults)}); start one")
    if named:
        raise SandboxError(f"there is no program {named!r}, which {VARIABLE} names")
    raise SandboxError("neither `docker` nor `podman` is on the search path; install one")


def _last_words(output: bytes) -> str:
    return output.strip().rpartition(b"\n")[2][-_MAX_SAID:].decode(errors="replace")
