"""Sandboxes made with bubblewrap, on Linux.

Each has a *holder*: a bubblewrap that makes the namespaces, lays out the root folder, and then
runs only ``cat``, on a pipe from us. Each program joins those namespaces with ``nsenter``, and is
shut into that root by a bubblewrap of its own. One bubblewrap for each program would not do:

- Two programs at once need the same overlay, and one cannot be mounted twice.
- ``cat`` is process 1, so nothing inside can signal it, and when our death closes its pipe the
  kernel kills all the rest. (``--die-with-parent`` fires when the spawning *thread* exits.)
- All is mounted before any program has run. Before 0.12, bubblewrap follows a link that it finds
  on the way to a mount point.
"""

import contextlib
import functools
import os
import shutil
import sys
import tempfile
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from pathlib import Path

import attrs
import trio

from playcall.ports.errors import SpawnError
from playcall.supervision.confinement import HOME, Launch, Sandbox, confined
from playcall.supervision.process import open_process
from playcall.supervision.sandboxes.backend import Access, Backend, Opener, SandboxError
from playcall.supervision.sandboxes.holder import Holder, Unmounter, open_holder
from playcall.supervision.sandboxes.hosts import Host
from playcall.supervision.sandboxes.listeners import Listeners
from playcall.supervision.sandboxes.proxy import (
    NO_PROXY_VARIABLES,
    PROXY_VARIABLES,
    Proxy,
    forwarded,
    proxy_variables,
)
from playcall.supervision.sandboxes.view import View
from playcall.supervision.sandboxes.workspace import Change, Workspace

_NOBODY = 65534
_LOADER_VARIABLES = ("LD_", "GCONV_PATH", "LOCPATH")
_INSTALL = "install it, as with `apt install bubblewrap` or `conda install bubblewrap`"
_ALLOW = (
    "it needs user namespaces: on Ubuntu, give `bwrap` an AppArmor profile that allows `userns`; "
    "in Docker, use `--security-opt` seccomp=unconfined, apparmor=unconfined and "
    "systempaths=unconfined"
)


@contextlib.asynccontextmanager
async def open_bubblewrap(scratch: Path) -> AsyncIterator[Backend]:
    """Find bubblewrap and try it out in ``scratch``, or raise SandboxError with the fix."""
    if sys.platform != "linux":
        raise SandboxError("bubblewrap runs only on Linux")
    if not (bwrap := shutil.which("bwrap")):
        raise SandboxError(f"bubblewrap is not on the search path; {_INSTALL}")
    if not (nsenter := shutil.which("nsenter") or shutil.which("nsenter", path=os.defpath)):
        raise SandboxError("bubblewrap needs `nsenter` beside it; install util-linux")
    async with contextlib.AsyncExitStack() as stack:
        listeners = stack.enter_context(contextlib.closing(Listeners()))
        unmounter = await stack.enter_async_context(contextlib.aclosing(Unmounter()))
        backend = Bubblewrap(os.path.abspath(bwrap), os.path.abspath(nsenter), listeners, unmounter)  # noqa: ASYNC240, PTH100
        backend.overlays = not await _try_out(backend, scratch, overlay=True)
        if not backend.overlays and (fault := await _try_out(backend, scratch, overlay=False)):
            raise SandboxError(f"bubblewrap does not work here ({fault}); {_ALLOW}")
        yield backend


async def _try_out(backend: Backend, scratch: Path, *, overlay: bool) -> str | None:
    """Say what is wrong, if anything. Some file systems take an overlay, and then fail this."""
    with tempfile.TemporaryDirectory(dir=scratch) as name:
        base, files, folder = (Path(name, it) for it in ("base", "files", "sandbox"))
        (base / "a/b").mkdir(parents=True)
        folder.mkdir()
        workspace = Workspace(base=base, folder=files, path=base, is_overlay=overlay).create()
        argv, said = ["/bin/sh", "-c", "command -p rm -r a && command -p mkdir a"], b""
        try:
            async with backend.open(workspace, Access(), folder) as sandbox:
                with confined(sandbox):
                    async with open_process(argv, cwd=base, env={}, merge_stderr=True) as shell:
                        assert shell.stdout
                        said = b"".join([chunk async for chunk in shell.stdout])
                        await shell.wait()
        except SpawnError as error:
            return said.decode(errors="replace").strip() or str(error)
        if list(workspace.changes()) != [Change("a/b", "folder", None)]:
            return said.decode(errors="replace").strip() or "a test run left the wrong files"
    return None


class Bubblewrap(Backend):
    name = "bubblewrap"

    def __init__(
        self, bwrap: str, nsenter: str, listeners: Listeners, unmounter: Unmounter
    ) -> None:
        self.bwrap, self.nsenter = bwrap, nsenter
        self.listeners, self._unmounter = listeners, unmounter
        self._view_for = functools.cache(View)

    def shows(self, access: Access, path: Path) -> bool:
        return self._view_for(access.readable, access.hidden).leads_to(path)

    @contextlib.asynccontextmanager
    async def open(
        self, workspace: Workspace, access: Access, folder: Path
    ) -> AsyncIterator[Sandbox]:
        async with self.begin(workspace, access, folder) as finish, finish() as sandbox:
            assert sandbox
            yield sandbox

    @contextlib.asynccontextmanager
    async def begin(
        self, workspace: Workspace, access: Access, folder: Path
    ) -> AsyncIterator[Opener]:
        for name in "root", "tmp", "work", "inbox":
            (folder / name).mkdir()
        view = self._view_for(access.readable, access.hidden)
        options = functools.partial(_holder_options, workspace, access, view, folder)
        async with open_holder(self.bwrap, options, self._unmounter) as holder:
            yield functools.partial(
                self._finish, holder, access, folder, _new_home(folder, access.home)
            )
        with contextlib.suppress(FileNotFoundError):  # overlayfs leaves it closed to its owner.
            (folder / "work/work").chmod(0o700)

    @contextlib.asynccontextmanager
    async def _finish(
        self, holder: Holder, access: Access, folder: Path, home: Path
    ) -> AsyncIterator[Sandbox]:
        proxy, error = Proxy(access.hosts or ()), None
        async with contextlib.aclosing(holder), trio.open_nursery() as nursery:
            try:
                await holder.mount_workspace()
                network = await self._connect(holder.pid, access.hosts, proxy, nursery)
                env = {**access.env, **network, "HOME": str(HOME), "TMPDIR": "/tmp"}
                yield _Sandbox(self, holder, access, folder, home, env, proxy.refused)
            except Exception as raised:
                error = raised  # Raised below, where the nursery cannot put it in a group.
            nursery.cancel_scope.cancel()
        if error:
            raise error

    async def _connect(
        self, pid: int, hosts: frozenset[Host] | None, proxy: Proxy, nursery: trio.Nursery
    ) -> dict[str, str]:
        """Serve the sandbox's network, and return the variables that lead programs to it."""
        if hosts is None:
            names = PROXY_VARIABLES + NO_PROXY_VARIABLES
            return {name: os.environ[name] for name in names if name in os.environ}
        forwards = forwarded(hosts)
        *ports, main = await self.listeners.open(pid, [*forwards, ("127.0.0.1", 0)])
        for listener, host in (*zip(ports, forwards.values(), strict=True), (main, None)):
            nursery.start_soon(proxy.serve, listener, host)
        return proxy_variables(main.getsockname()[1])


def _holder_options(
    workspace: Workspace, access: Access, view: View, folder: Path, gate: int
) -> list[str]:
    root = f"{folder}/root"
    words: list[object] = ["--unshare-all", "--unshare-user", "--as-pid-1"]
    words += ["--share-net"] * (access.hosts is None)
    # As root, programs would expect rights that they lack, and some refuse to run at all.
    words += ["--uid", os.getuid() or _NOBODY, "--gid", os.getgid() or _NOBODY, "--cap-drop", "ALL"]
    words += ["--dev-bind", "/", "/", "--tmpfs", root, "--bind", folder / "tmp", f"{root}/tmp"]
    words += ["--proc", f"{root}/proc", "--dir", f"{root}/dev", "--dir", f"{root}{HOME}"]
    if os.getuid() or access.nests:
        for path in view.kernel_settings:
            words += ["--ro-bind", path, f"{root}{path}"]
    else:  # For root those are some fifty mounts, which would double the time to start.
        words += ["--remount-ro", f"{root}/proc"]
    alias = workspace.alias
    if alias and (view.shows(alias.parent) or folder.is_relative_to(alias)):
        alias = None
    sealed = [root]
    for path, is_shown in view.mounts.items():
        if _is_under(path, alias):
            continue  # The workspace has its own copy of this.
        if is_shown or not path.is_dir():
            words += ["--ro-bind-try", path if is_shown else os.devnull, f"{root}{path}"]
        else:
            words += ["--tmpfs", f"{root}{path}"]
            sealed.append(f"{root}{path}")
    words += ["--ro-bind", folder / "inbox", f"{root}{folder}/inbox"]
    words += ["--file", gate, f"{root}/dev/gate"]  # Each program has a /dev of its own over this.
    if workspace.is_overlay:
        words += ["--overlay-src", workspace.base, "--overlay", workspace.folder, folder / "work"]
    else:
        words += ["--bind", workspace.folder]
    words.append(f"{root}{workspace.path}")
    links = {it: aim for it, aim in view.links.items() if not _is_under(it, alias)}
    for path, aim in (links | ({alias: workspace.path} if alias else {})).items():
        words += ["--symlink", aim, f"{root}{path}"]
    words += (word for path in sealed for word in ("--remount-ro", path))
    # With SIGCHLD ignored, the kernel reaps the orphans that come to process 1. Its /proc is still
    # ours, so its first words are its pid as we know it.
    return [*map(str, words), "env", "--ignore-signal=CHLD", "cat", "/proc/self/stat", "-"]


def _is_under(path: Path, folder: Path | None) -> bool:
    """``is_relative_to`` is ten times slower, and this is asked of each mount of each sandbox."""
    return folder is not None and path.parts[: len(folder.parts)] == folder.parts


def _new_home(folder: Path, files: Mapping[str, str]) -> Path:
    home = Path(tempfile.mkdtemp(prefix="home-", dir=folder))
    for name, data in files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(data, "utf-8")
    return home


@attrs.define
class _Sandbox(Sandbox):
    _backend: Bubblewrap
    _holder: Holder
    _access: Access
    _folder: Path
    _home: Path
    env: Mapping[str, str]
    refused_hosts: Sequence[str]
    _homes: dict[str, Path] = attrs.Factory(dict)

    def __attrs_post_init__(self) -> None:
        self.inbox = self._folder / "inbox"
        self.has_open_network = self._access.hosts is None

    def with_home(self, owner: str, files: Mapping[str, str]) -> Sandbox:
        if owner not in self._homes:
            self._homes[owner] = _new_home(self._folder, {**self._access.home, **files})
        return attrs.evolve(self, home=self._homes[owner])

    async def connect(self, address: str, port: int) -> trio.SocketStream:
        (made,) = await self._backend.listeners.open(self._holder.pid, [(address, None)])
        with contextlib.ExitStack() as on_failure:
            inside = on_failure.enter_context(trio.socket.from_stdlib_socket(made))
            await inside.connect((address, port))
            on_failure.pop_all()
        return trio.SocketStream(inside)

    def has_orphans(self) -> bool:
        pid = self._holder.pid
        with contextlib.suppress(OSError):
            return bool(Path(f"/proc/{pid}/task/{pid}/children").read_bytes())
        return True

    @contextlib.contextmanager
    def launch(self, program: Launch) -> Iterator[Launch]:
        argv, cwd, env = program.argv, program.cwd, program.env
        if self._holder.process.poll() is not None:
            raise SandboxError(f"cannot start {argv[0]}: its sandbox has ended")
        words: list[object] = [self._backend.nsenter, f"--target={self._holder.pid}", "--no-fork"]
        words += ["--preserve-credentials", "--user", "--mount", "--pid", "--ipc", "--uts"]
        words += ["--net"] * (self._access.hosts is not None)
        words += [self._backend.bwrap, "--unshare-user", "--bind", self._folder / "root", "/"]
        words += ["--dev", "/dev", "--bind", self._home, HOME, "--chdir", cwd]
        if self._folder.is_relative_to("/dev/shm"):  # The new /dev has covered the workspace.
            top = Path(*self._folder.parts[:4])
            words += ["--bind", f"{self._folder}/root{top}", top]
        # The two programs above are not yet confined, and must load nothing from the workspace.
        outer = {name: it for name, it in env.items() if not name.startswith(_LOADER_VARIABLES)}
        for name in env.keys() - outer.keys():
            words += ["--setenv", name, env[name]]
        with open(os.memfd_create("status"), "rb") as status:  # noqa: PTH123
            words += ["--json-status-fd", status.fileno(), "--", *argv]
            launch = Launch([*map(str, words)], "/", outer, (status.fileno(),))
            try:
                yield launch
            finally:
                # bubblewrap reports an exit code only for a program that it really started.
                status.seek(0)
                if launch.exit_status == 1 and b"exit-code" not in status.read():
                    raise SandboxError(
                        f"cannot start {argv[0]} in the sandbox: the program, the interpreter in "
                        "its #! line or its working directory is not to be found there"
                    )
