"""The sandbox, if any, and the environment of the programs that the current task starts."""

import abc
import contextlib
import os
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from pathlib import Path

import attrs
import trio

from playcall.ports.errors import SpawnError

HOME = Path("/sandbox/home")
"""Where a confined program finds its home folder."""


@attrs.define
class Launch:
    """A process to start."""

    argv: Sequence[str]
    cwd: str
    env: Mapping[str, str]
    pass_fds: tuple[int, ...] = ()
    exit_status: int | None = None
    """Set by whoever started it, once it has ended."""
    cut_short: Callable[[], Awaitable[None]] | None = None
    """Ends a program that signals to this process do not reach, or raises TeardownError."""


class Sandbox(abc.ABC):
    """Runs programs that share a workspace, a temporary folder and a network, and nothing else."""

    env: Mapping[str, str]
    """What its programs inherit, in place of this process's environment."""
    inbox: Path
    """A folder that this process writes and the programs can read, by the same path."""
    refused_hosts: Sequence[str]
    """The hosts that its programs have asked for in vain, so far."""
    has_open_network: bool

    @abc.abstractmethod
    def launch(self, program: Launch) -> contextlib.AbstractContextManager[Launch]:
        """Yield the process that runs a program inside. The block lasts until it has ended.

        Raises:
            SpawnError: The program cannot be started or, on leaving the block, never was.
        """

    async def connect(self, address: str, port: int) -> trio.SocketStream:
        """Connect to a port of its own loopback interface, or raise OSError."""
        raise SpawnError("unsupported: an app in this kind of sandbox; use bubblewrap")

    def has_orphans(self) -> bool:
        """Whether a program that has ended may have left a process behind."""
        return True

    @abc.abstractmethod
    def with_home(self, owner: str, files: Mapping[str, str]) -> "Sandbox":
        """Return the same sandbox with a home folder that only this owner's programs can see.

        Args:
            files: What the home starts with, if this is the owner's first.
        """


# Programs are started on the far side of ports, whose signatures have no place for a sandbox. Nor
# can code that knows nothing of sandboxes forget to pass this on.
_current: ContextVar[Sandbox | None] = ContextVar("sandbox", default=None)


def current_sandbox() -> Sandbox | None:
    return _current.get()


@contextlib.contextmanager
def confined(sandbox: Sandbox | None) -> Iterator[None]:
    """Have ``open_process`` run each program of the block, and of its tasks, in ``sandbox``."""
    token = _current.set(sandbox)
    try:
        yield
    finally:
        _current.reset(token)


# Git sets some of these for its hooks. Whoever inherits them works on the hook's repository or
# index, whatever its own working directory. This is `git rev-parse --local-env-vars`, less the
# settings that CI systems pass (GIT_CONFIG_COUNT and its kind), plus the two for refs.
_GIT_REDIRECTIONS = frozenset(
    (
        *("GIT_DIR", "GIT_COMMON_DIR", "GIT_WORK_TREE", "GIT_IMPLICIT_WORK_TREE", "GIT_INDEX_FILE"),
        *("GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_CONFIG"),
        *("GIT_GRAFT_FILE", "GIT_SHALLOW_FILE", "GIT_REPLACE_REF_BASE", "GIT_NO_REPLACE_OBJECTS"),
        *("GIT_PREFIX", "GIT_INTERNAL_SUPER_PREFIX", "GIT_NAMESPACE", "GIT_QUARANTINE_PATH"),
    )
)


_added: ContextVar[Mapping[str, str] | None] = ContextVar("variables", default=None)


def added_environment() -> dict[str, str]:
    return dict(_added.get() or {})


@contextlib.contextmanager
def with_environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Add these to what each program of the block, and of its tasks, inherits."""
    token = _added.set(added_environment() | dict(variables))
    try:
        yield
    finally:
        _added.reset(token)


def inherited_environment() -> dict[str, str]:
    """The sandbox's variables, or else ours less those that redirect Git; and those added."""
    if sandbox := current_sandbox():
        return dict(sandbox.env) | added_environment()
    ours = {name: value for name, value in os.environ.items() if name not in _GIT_REDIRECTIONS}
    if "://" in ours.get("PLAYCALL_STORE", ""):  # It may hold a password.
        del ours["PLAYCALL_STORE"]
    return ours | added_environment()
