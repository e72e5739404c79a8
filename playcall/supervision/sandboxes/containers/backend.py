"""Starts containers: their mounts, their network, their limits and their first process."""

import contextlib
import csv
import io
import os
from collections.abc import AsyncIterator, Iterator
from pathlib import Path, PurePath

import trio

from playcall.supervision import clock
from playcall.supervision.sandboxes.backend import Access, Backend, ImageSource
from playcall.supervision.sandboxes.containers import relay
from playcall.supervision.sandboxes.containers.engine import (
    START_SECONDS,
    Engine,
    Running,
    find_engine,
)
from playcall.supervision.sandboxes.containers.images import Images
from playcall.supervision.sandboxes.containers.programs import HOMES, LENT, SCRIPTS, Container
from playcall.supervision.sandboxes.hosts import Host
from playcall.supervision.sandboxes.proxy import Proxy, forwarded, proxy_variables
from playcall.supervision.sandboxes.workspace import Workspace

_PROXY_PORT = 31280
"""Below those that the kernel gives out, and not one that a task's own server would choose."""
_POLL_SECONDS = 0.02
_PROXIES = [
    name
    for kind in ("http", "https", "ftp", "all")
    for name in (f"{kind}_proxy", f"{kind.upper()}_PROXY")
]
# Process 1, which nothing inside can kill. It reads in a subshell, since a shell reaps orphans only
# while it waits for a child. $0 is the workspace, if one is mounted: where the engine's root is
# not the user, what was made there must be given back. The rest is the image's entry point.
_FIRST_PROCESS = f"""
owner=$(stat -c %u:%g "$0" 2>/dev/null) || owner=0:0
[ $owner = 0:0 ] || printf '[safe]\\ndirectory = *\\n' >>/etc/gitconfig
{{ "$@" sh -c ': >{SCRIPTS}/ready; exec sleep 2147483647'; : >{SCRIPTS}/failed; }} &
until (read -r _; exit 0); do :; done
[ $owner = 0:0 ] || {{ kill -9 -1; chown -hR $owner "$0"; }}
exit 0
"""


@contextlib.asynccontextmanager
async def open_containers() -> AsyncIterator["Containers"]:
    """Find an engine, or raise SandboxError with the fix."""
    engine, error = await find_engine(), None
    async with trio.open_nursery() as nursery:
        try:
            yield Containers(engine, nursery)
        except Exception as raised:
            error = raised  # Raised below, where the nursery cannot put it in a group.
    if error:
        raise error


class Containers(Backend):
    """Its blocks hold no cancel scope, so a container may outlast the step that starts it."""

    name = "container"

    def __init__(self, engine: Engine, nursery: trio.Nursery) -> None:
        self._images = Images(engine)
        self._engine, self._nursery = engine, nursery

    def shows(self, access: Access, path: Path) -> bool:
        rules = dict.fromkeys(access.readable, True) | dict.fromkeys(access.hidden, False)
        # Where no rule holds, the image may have a file of its own.
        return next((rules[it] for it in (path, *path.parents) if it in rules), True)

    @contextlib.asynccontextmanager
    async def open(
        self, workspace: Workspace | None, access: Access, folder: Path
    ) -> AsyncIterator[Container]:
        """Without a workspace, the image is run as it is: with its user and its entry point."""
        wanted, proxy = access.container, Proxy(access.hosts or ())
        assert wanted
        image = await self._images.get(wanted.image)
        for name in "scripts", "inbox", "empty":
            (folder / name).mkdir()
        (folder / "scripts").chmod(0o777)
        async with contextlib.AsyncExitStack() as stack:
            way_out = await self._start_relay(access, proxy, folder, stack)
            env = proxy_variables(_PROXY_PORT) if way_out and access.hosts is not None else {}
            words = [*_network(access, way_out), *_limits(access)]
            words += _mounts(workspace, access, folder)
            words += ["--user=0"] if workspace else []
            words += [f"--tmpfs={HOMES}:rw,exec,mode=1777", "--security-opt=label=disable"]
            words += ["--entrypoint=/bin/sh", image.id, "-c", _FIRST_PROCESS]
            words += [str(workspace.path)] if workspace else ["", *image.entrypoint]
            starting = self._engine.start(words, folder / "log", needs=way_out)
            running = await stack.enter_async_context(starting)
            await _wait_until_ready(running, folder / "scripts")
            yield Container(
                engine=self._engine,
                running=running,
                scripts=folder / "scripts",
                inbox=folder / "inbox",
                # Claude Code, as root, wants to be told before it will work unasked.
                env={**access.env, **env, "IS_SANDBOX": "1"},
                refused_hosts=proxy.refused,
                has_open_network=access.hosts is None,
                workdir=image.workdir,
                lent=wanted.lent,
                user=wanted.user,
                files=access.home,
            )

    async def _start_relay(
        self, access: Access, proxy: Proxy, folder: Path, stack: contextlib.AsyncExitStack
    ) -> Running | None:
        """Start the container whose network leads to the proxy and our ports, if one is needed."""
        assert access.container
        hosts = access.container.loopback if access.hosts is None else access.hosts
        ports: dict[tuple[str, int], Host | None] = {**forwarded(hosts)}
        if access.hosts is not None and (hosts or access.container.notes_refusals):
            ports["127.0.0.1", _PROXY_PORT] = None
        if not ports:
            return None
        image = await self._images.get(ImageSource(relay.IMAGE))
        options = [*_network(access, None), image.id]
        return await stack.enter_async_context(
            relay.open_relay(self._engine, options, ports, proxy, folder / "relay", self._nursery)
        )


def _network(access: Access, way_out: Running | None) -> Iterator[str]:
    if way_out:
        yield f"--network=container:{way_out.name}"
    elif access.hosts is not None:
        yield "--network=none"
    if access.hosts is not None:  # The engine would hand on the user's proxy, with its password.
        yield from (f"--env={name}=" for name in _PROXIES)


async def _wait_until_ready(running: Running, scripts: Path) -> None:
    with clock.move_on_after(START_SECONDS):
        while running.client.poll() is None and not (scripts / "failed").exists():
            if (scripts / "ready").exists():
                return
            await trio.sleep(_POLL_SECONDS)
    raise running.failure()


def _limits(access: Access) -> Iterator[str]:
    wanted = access.container
    assert wanted
    if wanted.cpus:  # Docker refuses more than there are.
        yield f"--cpus={min(wanted.cpus, os.cpu_count() or 1):g}"
    if wanted.memory_mb:
        yield f"--memory={wanted.memory_mb}m"


def _mounts(workspace: Workspace | None, access: Access, folder: Path) -> Iterator[str]:
    assert access.container
    yield _mount(folder / "scripts", SCRIPTS)
    yield _mount(folder / "inbox", folder / "inbox", "readonly")
    if workspace:
        yield _mount(workspace.folder, workspace.path)
    shown = {it: it.resolve() for it in access.readable - access.hidden if it.exists()}
    for target, source in shown.items():
        yield _mount(source, target, "readonly")
        inside = {it for it in access.hidden if source in it.parents and it.exists()}
        for path in (it for it in inside if inside.isdisjoint(it.parents)):
            cover = folder / "empty" if path.is_dir() else Path(os.devnull)
            yield _mount(cover, target / path.relative_to(source), "readonly")
    for source in set(map(_installation, access.container.lent.values())):
        yield _mount(source, PurePath(f"{LENT}{source}"), "readonly")


def _installation(program: Path) -> Path:
    """A program of npm's may need any package beside it. Others are one file."""
    packages = [it for it in program.parents if it.name == "node_modules"]
    return packages[-1] if packages else program


def _mount(source: Path, target: PurePath, *more: str) -> str:
    row = io.StringIO()
    fields = "type=bind", f"source={source}", f"target={target}", *more
    csv.writer(row, lineterminator="").writerow(fields)
    return f"--mount={row.getvalue()}"
