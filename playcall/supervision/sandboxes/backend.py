"""What each kind of sandbox offers, and what it is asked for."""

import abc
import contextlib
import functools
from collections.abc import AsyncIterator, Callable, Mapping
from pathlib import Path
from typing import ClassVar, TypeAlias

import attrs

from playcall.ports.errors import SpawnError
from playcall.supervision.confinement import Sandbox
from playcall.supervision.sandboxes.hosts import Host
from playcall.supervision.sandboxes.workspace import Workspace

Opener: TypeAlias = Callable[[], contextlib.AbstractAsyncContextManager[Sandbox | None]]


class SandboxError(SpawnError):
    """A sandbox cannot be set up. The message gives the cause and, if there is one, the fix."""


@attrs.frozen
class ImageSource:
    """An image by its name. If the engine lacks it, it is built from ``folder``, or else pulled."""

    name: str
    folder: Path | None = None
    seconds: float = 1800


@attrs.frozen(kw_only=True)
class ContainerSettings:
    image: ImageSource
    user: str | None = None
    cpus: float | None = None
    memory_mb: int | None = None
    lent: Mapping[str, Path] = attrs.field(factory=dict)
    """By the word that starts each, programs of this machine's to run where the image has none."""
    loopback: frozenset[Host] = frozenset()
    """Hosts whose ports to forward if the network is open, for it has a loopback of its own."""
    notes_refusals: bool = False
    """Give it a proxy, which costs a second container, even if that is to refuse every host."""


@attrs.frozen(kw_only=True, eq=False)
class Access:
    """What a sandbox gets beyond its workspace and the machine's system folders."""

    readable: frozenset[Path] = frozenset()
    hidden: frozenset[Path] = frozenset()
    """Of the rules for a path and the folders above it, the nearest holds. This one wins a tie."""
    hosts: frozenset[Host] | None = frozenset()
    """``None`` opens the network."""
    nests: bool = False
    """Whether its programs make sandboxes of their own, for which they must write in /proc."""
    env: Mapping[str, str] = attrs.field(factory=dict)
    home: Mapping[str, str] = attrs.field(factory=dict)
    """The files that each home folder starts with."""
    container: ContainerSettings | None = None


class Backend(abc.ABC):
    name: ClassVar[str]
    confines: ClassVar[bool] = True
    """If not, a workspace's ``path`` must be its ``folder``."""
    overlays = False
    """Whether it takes a workspace that is an overlay."""

    def shows(self, access: Access, path: Path) -> bool:
        """Whether a sandbox's programs can read this path of the machine's. This blocks."""
        return True

    @abc.abstractmethod
    def open(
        self, workspace: Workspace, access: Access, folder: Path
    ) -> contextlib.AbstractAsyncContextManager[Sandbox | None]:
        """Start a sandbox. When the block is left, or this process dies, all in it is ended.

        Args:
            folder: An empty folder, for all that its programs write outside the workspace.

        Raises:
            SandboxError: It cannot be started.
            TeardownError: Its end could not be confirmed.
        """

    @contextlib.asynccontextmanager
    async def begin(
        self, workspace: Workspace, access: Access, folder: Path
    ) -> AsyncIterator[Opener]:
        """Do as much of `open` as can be done while the workspace's folder is still being filled.

        What it yields does the rest. Call that at most once, inside the block.
        """
        yield functools.partial(self.open, workspace, access, folder)


class Unconfined(Backend):
    """No sandbox: programs run with the user's own rights."""

    name = "none"
    confines = False

    @contextlib.asynccontextmanager
    async def open(self, workspace: Workspace, access: Access, folder: Path) -> AsyncIterator[None]:
        yield None
