"""Actors by id: the built-in ones, those of other packages, and those registered in code."""

import functools
import pkgutil
from collections.abc import Mapping
from typing import TypeVar

from playcall.files import did_you_mean
from playcall.harness.actors.contract import Actor
from playcall.ports.errors import PlaycallError

ActorClass = TypeVar("ActorClass", bound=type[Actor])

ENTRY_POINT_GROUP = "playcall.actors"

_BUILT_IN = {
    "agent": "playcall.harness.actors.agent:AgentActor",
    "codex-app-server": "playcall.harness.actors.agent:CodexAppServer",
    "playbook": "playcall.harness.actors.playbook:PlaybookActor",
    "oracle": "playcall.harness.actors.reference:Oracle",
    "nop": "playcall.harness.actors.reference:Nop",
    "codex-exec": "playcall.harness.actors.codex_exec:CodexExec",
    "scripted-browser": "playcall.harness.browser.scripted:ScriptedBrowser",
    "openai-computer-use": "playcall.harness.computer_use.actors:OpenAiComputerUse",
    "anthropic-computer-use": "playcall.harness.computer_use.actors:AnthropicComputerUse",
    "local-agent": "playcall.harness.computer_use.actors:LocalAgent",
}
_WITHDRAWN = {
    "pi-agent-core": "use `agent`, with the adapter `acp` or `command`",
    "claude-agent-sdk": "use `agent` with the adapter `claude`, or `local-agent` for a browser",
}
_registered: dict[str, type[Actor]] = {}


class RegistryError(PlaycallError):
    """An actor id is unknown or taken twice, or its class cannot be loaded."""


def register_actor(actor: ActorClass) -> ActorClass:
    """Make a class usable as ``type: <its id>`` in labs. This works as a decorator too."""
    if _registered.get(actor.id, actor) is not actor or actor.id in (*_BUILT_IN, *_installed()):
        raise RegistryError(f"there is already an actor with the id {actor.id!r}")
    _registered[actor.id] = actor
    return actor


def registered_actors() -> tuple[type[Actor], ...]:
    """Those that were registered in code, which a worker must be told of."""
    return tuple(_registered.values())


def actor_ids() -> list[str]:
    return list(dict.fromkeys([*_BUILT_IN, *_installed(), *_registered]))


def actor_class(actor_id: str) -> type[Actor]:
    """Import and return the class of an actor, or raise `RegistryError`."""
    if actor_id in _registered:
        return _registered[actor_id]
    targets = _installed().get(actor_id, [])
    if actor_id in _BUILT_IN:
        targets = [_BUILT_IN[actor_id], *targets]
    if not targets:
        hint = _WITHDRAWN.get(actor_id) or did_you_mean(actor_id, actor_ids())
        raise RegistryError(f"there is no actor {actor_id!r}; {hint}")
    if len(targets) > 1:
        raise RegistryError(f"the actor id {actor_id!r} is taken by {' and '.join(targets)}")
    try:
        found = pkgutil.resolve_name(targets[0])
    except Exception as error:
        raise RegistryError(f"the actor {actor_id!r} cannot be loaded: {error}") from error
    if not (isinstance(found, type) and issubclass(found, Actor)):
        raise RegistryError(f"{targets[0]} is not a subclass of playcall.harness.Actor")
    return found


@functools.cache
def _installed() -> Mapping[str, list[str]]:
    from importlib.metadata import entry_points

    targets: dict[str, list[str]] = {}
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        targets.setdefault(entry.name, []).append(entry.value)
    return targets
