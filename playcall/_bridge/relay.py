"""A host's ports, observer and store, in the form that the engine calls."""

import inspect
import os
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial, wraps
from types import SimpleNamespace
from typing import Any, TypeAlias, TypedDict, TypeVar, cast

import attrs

from playcall._bridge.engine_call import run_on_host
from playcall._bridge.handles import Abort, Handle, StoreHandle
from playcall._bridge.host_observer import HostObserver
from playcall._bridge.host_ports import BufferedHostPorts, HostPorts
from playcall.git.runner import GitRunner
from playcall.host import Observer, Settings
from playcall.host.planning.functions import Functions
from playcall.machine.playbook import Playbook
from playcall.ports.ports import PlayerSessions, Ports
from playcall.ports.values import Identity, RoleBinding
from playcall.ports.wire import Json
from playcall.runtime.session import Session, open_session
from playcall.supervision import abort, script

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])
Methods: TypeAlias = dict[str, Callable[..., Any]]

_AGENTS = ("call_player", "call_captain", "call_judge")
_SINKS = ("emit_status", "emit_notice", "emit_telemetry")
_OBSERVATIONS = tuple(name for name in vars(Observer) if not name.startswith("_"))


class SessionOptions(TypedDict, total=False):
    """The arguments of ``open_session`` that are the same under every host."""

    cwd: str | os.PathLike[str]
    options: Mapping[str, Json] | None
    snapshot: Mapping[str, Json] | None
    identity: Identity | None
    role_bindings: Mapping[str, RoleBinding] | None
    player_sessions: PlayerSessions | None
    git: GitRunner | None
    park_after: float | None
    functions: Functions | None


def inward(
    function: Callable[..., T], args: Iterable[object], kwargs: Mapping[str, object]
) -> Callable[[], T]:
    """Bind one of the engine's functions to a host's arguments, each in the engine's form."""
    return partial(function, *map(_inward, args), **{k: _inward(v) for k, v in kwargs.items()})


def overridden(method: F) -> F:
    """Return a protocol's method as a function that calls the object's own."""

    @wraps(method)
    def dispatch(target: object, /, *args: object, **kwargs: object) -> object:
        return getattr(target, method.__name__)(*args, **kwargs)

    return cast(F, dispatch)


def _inward(argument: object) -> object:
    if isinstance(argument, Handle):
        return argument._inner
    if isinstance(argument, Settings):
        return _relayed_settings(argument)
    if isinstance(argument, abort.Abort) and not isinstance(argument, Abort):
        raise TypeError(
            "abort must be a playcall.aio.Abort or playcall.sync.Abort; "
            "playcall.Abort works only under Trio"
        )
    return argument


def relayed_session(
    playbook: Playbook,
    ports: object,
    defaults: type,
    store: Any,
    run_script: Callable[..., Any] | None,
    options: SessionOptions,
) -> Session:
    relayed = _relayed_ports(ports, defaults)
    if isinstance(store, StoreHandle):
        store = store._inner
    elif store is not None:
        store = SimpleNamespace(save=_relay(store.save), load=_relay(store.load))
    return open_session(playbook, relayed, store=store, run_script=_runner(run_script), **options)


def _relayed_ports(ports: object, defaults: type) -> Ports:
    """``defaults`` is the class whose sinks do nothing, and so are not worth a crossing."""
    sinks = _own_methods(ports, _SINKS, defaults, Ports)
    if sinks and _can_travel_together(ports, defaults):
        return BufferedHostPorts(ports)
    relayed = HostPorts(ports)
    for name, sink in sinks.items():
        setattr(relayed, name, _relay(sink))
    return relayed


def _can_travel_together(ports: object, defaults: type) -> bool:
    """Among plain ports, an ``async def`` is Trio code, which stays on the engine's thread."""
    if not all(hasattr(ports, name) for name in _SINKS):
        return False
    return defaults is Ports or not any(
        inspect.iscoroutinefunction(getattr(ports, name, None)) for name in _AGENTS + _SINKS
    )


def _relayed_settings(settings: Settings) -> Settings:
    observations = _own_methods(settings.observer, _OBSERVATIONS, Observer)
    return attrs.evolve(
        settings,
        observer=HostObserver(observations) if observations else Observer(),
        approve=settings.approve and _relay(settings.approve, is_work=True),
        run_script=_runner(settings.run_script),
    )


def _runner(run_script: Callable[..., Any] | None) -> Callable[..., Awaitable[Any]]:
    if run_script is None or run_script is script.run_script:
        return script.run_script
    return _relay(run_script, is_work=True)


def _own_methods(source: object, names: Iterable[str], *bases: type) -> Methods:
    """Those of ``names`` that ``source`` has, and does not merely inherit from a base."""
    methods = {name: method for name in names if (method := getattr(source, name, None))}
    return {
        name: method
        for name, method in methods.items()
        if getattr(method, "__func__", None) not in [getattr(base, name) for base in bases]
    }


def _relay(function: Callable[..., Any], *, is_work: bool = False) -> Callable[..., Awaitable[Any]]:
    return partial(run_on_host, function, is_work)
