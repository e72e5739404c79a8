"""Programs in a running container.

Each starts from a shell script that we write for it, and that removes itself. So its variables,
which hold keys, are on no command line, and none of them can steer the engine's own command.
"""

import contextlib
import functools
import os
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath

import attrs

from playcall.ports.errors import SpawnError, TeardownError, UnpassableValue
from playcall.supervision import clock
from playcall.supervision.confinement import HOME, Launch, Sandbox
from playcall.supervision.sandboxes.backend import SandboxError
from playcall.supervision.sandboxes.containers.engine import Engine, Running

SCRIPTS = PurePosixPath("/sandbox/scripts")
HOMES = PurePosixPath("/sandbox/homes")
LENT = PurePosixPath("/sandbox/lent")
"""Programs of this machine's are at their own paths below this."""

_END_SECONDS = 60.0
# The engine makes each program the leader of a process group, and passes no signal on to it.
_END_GROUP = """
[ -e "$1" ] || { rm -f "${1%.pid}"; sleep 1; }
read -r group <"$1" || exit 0
for signal in TERM KILL; do
  kill -$signal -$group 2>/dev/null || exit 0
  for _ in $(seq 50); do kill -0 -$group 2>/dev/null || exit 0; sleep 0.1; done
done
exit 1
"""
# Podman often loses a program's output if it exits with input unread. The input may never end.
_DRAIN_INPUT = """
exec 3<&0 >/dev/null 2>&1
sleep 3 & timer=$!
{ cat; kill $timer; } <&3 &
wait $timer || wait $!
"""


@attrs.define(kw_only=True)
class Container(Sandbox):
    """Its programs also share its files, and what one leaves running stays until it ends."""

    engine: Engine
    running: Running
    scripts: Path
    """What it sees as ``SCRIPTS``."""
    inbox: Path
    env: Mapping[str, str]
    refused_hosts: list[str]
    has_open_network: bool
    workdir: str
    """The image's own."""
    lent: Mapping[str, Path]
    user: str | None
    """``None`` is the image's own."""
    files: Mapping[str, str]
    """For the home folder, where it has none of that name."""
    is_last: bool = False
    """Whether all that a program's user has left running is killed the moment that it exits."""
    _claimed: dict[str, str] = attrs.Factory(dict)
    """The files that owners have in the user's own home."""
    _homes: dict[str, str | None] = attrs.Factory(dict)

    def with_home(self, owner: str, files: Mapping[str, str]) -> Sandbox:
        """A task's tools and its tests use the image's home, so only a clash gets another."""
        if owner not in self._homes:
            if any(self._claimed.get(name, text) != text for name, text in files.items()):
                self._homes[owner] = f"{HOMES}/{len(self._homes)}"
            else:
                self._homes[owner] = None
                self._claimed.update(files)
        env = {**self.env, "HOME": home} if (home := self._homes[owner]) else self.env
        return attrs.evolve(self, env=env, files={**self.files, **files})

    def has_orphans(self) -> bool:
        return False  # None that this machine's process table is the way to.

    @contextlib.contextmanager
    def launch(self, program: Launch) -> Iterator[Launch]:
        name = program.argv[0]
        if self.running.client.poll() is not None:
            raise SandboxError(f"cannot start {name}: its container has ended")
        script = self.scripts / os.urandom(8).hex()
        try:
            text = os.fsencode("\n".join(self._script(program)))
        except UnicodeEncodeError:
            raise UnpassableValue(f"cannot start {name}: a value is not valid Unicode") from None
        if b"\0" in text:
            raise UnpassableValue(f"cannot start {name}: a value holds a NUL character")
        with script.open("xb") as file:
            file.write(text)
            os.fchmod(file.fileno(), 0o755)  # By now its name may be a link to a file of ours.
        for path in self.inbox.rglob("*"):  # Its user may be anybody.
            path.chmod(0o755)
        words = self.engine.command("exec", "--interactive", *_as(self.user), self.running.name)
        pid = script.with_suffix(".pid")
        cut_short = functools.partial(self._end_group, name, SCRIPTS / pid.name)
        launch = Launch([*words, "/bin/sh", str(SCRIPTS / script.name)], "/", os.environ)
        launch.cut_short = cut_short
        try:
            yield launch
        finally:
            unstarted = any(map(os.path.lexists, (script, script.with_suffix(".lacks"))))
            if launch.exit_status in (125, 126, 127) and unstarted and not os.path.lexists(pid):
                raise SandboxError(
                    f"cannot start {name} in the container: its image lacks the program, the "
                    "working directory or the user"
                )

    async def as_root(self, script: str, *arguments: str) -> bytes:
        """Return what a script of ``sh`` prints, or raise SpawnError."""
        words = *_as("0"), self.running.name, "/bin/sh", "-c", script, "sh", *arguments
        return await self.engine.run("exec", *words)

    async def copy_in(self, folder: Path, target: str) -> None:
        await self.engine.run("cp", f"{folder}/.", f"{self.running.name}:{target}")

    async def copy_out(self, source: str, folder: Path) -> None:
        await self.engine.run("cp", f"{self.running.name}:{source.rstrip('/')}/.", folder)

    def _script(self, program: Launch) -> Iterator[str]:
        quote = shlex.quote
        yield 'rm -f "$0" 2>/dev/null; own_path=$PATH; lacks() { : >"$0.lacks"; exit 127; }'
        yield f'[ -w "$HOME" ] || export HOME={HOMES}/user-$(id -u)'
        # What is not a name of the shell's, the shell would not pass on either.
        for name, value in program.env.items():
            if name.isidentifier() and name.isascii():
                yield f"export {name}={_word(value)}"
        if "PATH" in program.env:  # It may have been written for this machine.
            yield 'PATH="$PATH:$own_path"'
        for name, text in self.files.items():
            path = f'"$HOME"/{quote(name)}'
            yield (
                f'[ -e {path} ] || {{ mkdir -p "$HOME"/{quote(os.path.dirname(name))} && '  # noqa: PTH120
                f"printf %s {quote(text)} >{path}.$$ && mv {path}.$$ {path}; }} 2>/dev/null"
            )
        name, *arguments = program.argv
        yield f"cd {quote(program.cwd)} || lacks; program={quote(name)}"
        if name in self.lent:
            folders = ":".join(f"{LENT}{path.parent}" for path in self.lent.values())
            yield (
                'command -v "$program" >/dev/null || '
                f'{{ program={quote(f"{LENT}{self.lent[name]}")}; PATH="$PATH":{quote(folders)}; }}'
            )
        yield 'command -v "$program" >/dev/null || lacks'
        yield 'echo $$ >"$0.pid"'
        # In a subshell, or a builtin of the shell's would take the place of a program.
        yield f'(exec "$program" {shlex.join(arguments)}); status=$?'
        if self.is_last:
            yield "kill -9 -1 2>/dev/null"
        yield f"{_DRAIN_INPUT}exit $status\n"

    async def _end_group(self, name: str, pid: PurePosixPath) -> None:
        with clock.move_on_after(_END_SECONDS), contextlib.suppress(SpawnError):
            await self.as_root(_END_GROUP, str(pid))
            return
        if self.running.client.poll() is None:
            raise TeardownError(f"could not confirm the end of {name} in its container")


def _word(value: str) -> str:
    """A login names its files by the home of other sandboxes. A container's is the image's."""
    if value.startswith(f"{HOME}/"):
        return '"$HOME"' + shlex.quote(value.removeprefix(str(HOME)))
    return shlex.quote(value)


def _as(user: str | None) -> list[str]:
    """The options of ``exec``. A program may have removed the image's own working directory."""
    return ["--workdir=/", *([f"--user={user}"] if user else [])]
