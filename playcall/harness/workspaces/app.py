"""Starts the app under test for one participant, in a sandbox and a network of its own."""

import contextlib
import functools
import shlex
import socket
from collections.abc import AsyncIterator
from pathlib import Path

import attrs
import trio

from playcall.harness.actors.contract import ActorInput
from playcall.harness.actors.folder import Evidence
from playcall.harness.browser.censor import Censor
from playcall.harness.browser.probe import first_status
from playcall.harness.evidence.outcomes import HarnessError
from playcall.harness.lab.serving import SeedTime, Serve
from playcall.harness.planning.served import app_folder, clone_address, passed_variables
from playcall.harness.workspaces import commands
from playcall.harness.workspaces.attempts import Attempt
from playcall.ports.errors import first_leaf
from playcall.ports.results import is_cut
from playcall.supervision.abort import until_aborted
from playcall.supervision.confinement import confined, current_sandbox
from playcall.supervision.output import OutputTail, watching_output
from playcall.supervision.sandboxes.hosts import Host
from playcall.supervision.sandboxes.proxy import connect
from playcall.supervision.sandboxes.socks import Connect, Socks
from playcall.supervision.sandboxes.workspace import Workspace
from playcall.supervision.timeouts import time_limit

LOG_FILE = "app-start.log"

_CLONE_SECONDS = 300
_POLL_SECONDS = 0.1


@contextlib.asynccontextmanager
async def open_app(attempt: Attempt, input: ActorInput) -> AsyncIterator[ActorInput]:
    """Yield the input with the way to the app, if the lab has one to start. An abort cuts it short.

    Raises:
        HarnessError: It could not be built, or did not come to answer.
    """
    if not (serve := attempt.shared.plan.lab.subject.serve):
        yield input
        return
    app, error = _App(attempt, serve), None
    async with trio.open_nursery() as nursery:
        try:
            await until_aborted(input.signal, functools.partial(app.start, nursery))
            yield attrs.evolve(input, app_proxy=app.proxy_url)
        except Exception as raised:
            error = raised  # Raised below, where the nursery cannot put it in a group.
        nursery.cancel_scope.cancel()
    app.store_log(Evidence(input))
    if failure := error or app.error:
        raise failure


class _App:
    def __init__(self, attempt: Attempt, serve: Serve) -> None:
        self._attempt, self._shared, self._serve = attempt, attempt.shared, serve
        self._lab = lab = attempt.shared.plan.lab
        self._env = {**lab.subject.env_values, **passed_variables(lab)}
        self._origin = app_folder(lab)
        self._output = OutputTail()
        self._commit = ""
        self._start_up: str | None = None
        self._settled = trio.Event()
        self.proxy_url: str | None = None
        self.error: BaseException | None = None

    async def start(self, nursery: trio.Nursery) -> None:
        """Return once it answers. It then runs until the nursery is cancelled."""
        nursery.start_soon(self._run)
        await self._settled.wait()
        if self.error:
            raise self.error

    def store_log(self, evidence: Evidence) -> None:
        """Store its start alone: later, it may well print what the participant typed."""
        text = self._output.text if self._start_up is None else self._start_up
        if is_cut(text):  # The first line that is left may start inside a secret.
            notice, _, *lines = *text.split("\n"), ""
            text = "\n".join([notice, *lines])
        evidence.folder.mkdir(parents=True, exist_ok=True)
        evidence.write(LOG_FILE, evidence.clean(Censor()(self._commit + text)).encode())

    async def _run(self) -> None:
        try:
            with watching_output() as self._output:
                async with self._open_workspace() as work, self._attempt.confine(work):
                    await self._serve_from(work.path)
        except Exception as error:
            self.error = first_leaf(error)
        self._settled.set()

    async def _serve_from(self, cwd: Path) -> None:
        if not self._origin:  # The branch may have moved since another worker cloned it.
            with watching_output() as head:
                await commands.run_command("git log -1 --format='commit %H'", cwd, {})
            self._commit = head.text
        await self._run_all(self._seeds("before-start"), cwd)
        sandbox, url = current_sandbox(), self._serve.url
        public = self._lab.policies.allow_public_targets

        async def reach(host: Host) -> trio.SocketStream:
            if not (public or host.is_loopback):
                raise PermissionError(host)
            if not (sandbox and not sandbox.has_open_network and host.is_loopback):
                return await connect(host)
            if host.name != "localhost":
                return await sandbox.connect(host.name, host.port or 0)
            with contextlib.suppress(ConnectionRefusedError):
                return await sandbox.connect("127.0.0.1", host.port or 0)
            return await sandbox.connect("::1", host.port or 0)

        async def run() -> None:
            _, result = await commands.run_command(self._serve.start, cwd, self._env)
            if not self._settled.is_set():  # Later, it is for the participant to find.
                said = commands.last_line(result.output)
                raise HarnessError(
                    f"The app exited with status {result.exit_status}. {said}", "setup"
                )

        if await _is_taken(reach, Host.parse(url)):
            raise HarnessError("Another program already listens at the app's port.", "setup")
        async with trio.open_nursery() as nursery:
            with socket.create_server(("127.0.0.1", 0), backlog=socket.SOMAXCONN) as listener:
                proxy_url = f"socks5://127.0.0.1:{listener.getsockname()[1]}"
                nursery.start_soon(Socks(reach).serve, listener.dup())
            nursery.start_soon(run)
            await self._wait_until_ready(proxy_url)
            await self._run_all(self._seeds("after-ready"), cwd)
            self.proxy_url, self._start_up = proxy_url, self._output.text
            self._settled.set()

    async def _wait_until_ready(self, proxy_url: str) -> None:
        seconds = self._serve.ready_timeout_ms / 1000
        with time_limit(seconds, trio.CancelScope()):
            while (await first_status(self._serve.url, proxy_url) or 500) >= 500:  # noqa: ASYNC110
                await trio.sleep(_POLL_SECONDS)
            return
        said = commands.last_line(self._output.text)
        raise HarnessError(f"The app did not answer at its url in {seconds:g} s. {said}", "setup")

    @contextlib.asynccontextmanager
    async def _open_workspace(self) -> AsyncIterator[Workspace]:
        backend, folder = self._shared.sandboxes.backend, self._attempt.folder / "app"
        if not backend.confines:  # What a build makes may hold only at its own path.
            folder.mkdir()
            await self._build(folder)
            yield self._workspace(folder, folder)
            return
        async with self._shared.bases.use("app", self._build) as base:
            work = attrs.evolve(self._workspace(base, folder), is_overlay=backend.overlays)
            yield await trio.to_thread.run_sync(work.create)

    def _workspace(self, base: Path, folder: Path) -> Workspace:
        path = self._shared.mount_point if self._shared.sandboxes.backend.confines else folder
        return Workspace(base=base, folder=folder, path=path, alias=self._origin)

    async def _build(self, folder: Path) -> None:
        if self._origin:
            await trio.to_thread.run_sync(self._attempt.copy_original, self._origin, folder)
        else:
            # With the user's own network and login. A clone runs none of the repository's code.
            depth, address = self._lab.subject.clone.depth, shlex.quote(clone_address(self._lab))
            clone = f"git clone --quiet --no-local --depth={depth} -- {address} ."
            with confined(None):
                env = {"GIT_TERMINAL_PROMPT": "0"}
                await commands.set_up(clone, folder, env, _CLONE_SECONDS, "The clone")
        serve, work = self._serve, self._workspace(folder, folder)
        install = "The app's install", serve.install, serve.install_timeout_ms
        build = "The app's build", serve.build, serve.build_timeout_ms
        async with self._attempt.confine(work):
            await self._run_all([install, *self._seeds("before-build"), build], work.path)

    def _seeds(self, when: SeedTime) -> list[tuple[str, str | None, int]]:
        seeds = (it for it in self._lab.subject.state.seed if it.when == when)
        return [(f"The seed {it.name}", it.command, it.timeout_ms) for it in seeds]

    async def _run_all(self, steps: list[tuple[str, str | None, int]], cwd: Path) -> None:
        for name, command, timeout_ms in steps:
            if command:
                await commands.set_up(command, cwd, self._env, timeout_ms / 1000, name)


async def _is_taken(reach: Connect, host: Host) -> bool:
    try:
        await (await reach(host)).aclose()
    except OSError:
        return False
    return True
