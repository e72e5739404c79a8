"""The config file: the agents, and which of them play in which playbook."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal, TypeAlias

import attrs
import platformdirs

from playcall.agents.cost import Rate
from playcall.agents.spec import AgentSpec, AgentSpecError, parse_agent
from playcall.files import REST, Converter, Document, Fault, ValidationError, merge, read_yaml
from playcall.files.faults import KeyPath
from playcall.files.text import StrPath
from playcall.ports.wire import Json, JsonObject

CAPTAIN = "captain"

Notice: TypeAlias = Literal["off", "bell", "desktop"]

_PLAYER_ID = re.compile(r"[a-z][a-z0-9_-]*+(\.[a-z][a-z0-9_-]*+)*+")
_COMMAND = re.compile(r"[^\s/]+")
_BY_NAME = ("players", "playbooks", "rates")
IGNORED = ("layout", "theme")


@attrs.frozen(kw_only=True)
class Notifications:
    player_finished: Notice = "off"
    turn_finished: Notice = "off"
    turn_aborted: Notice = "off"
    command: str | None = None
    """A shell command to run when a run needs you or ends."""


@attrs.frozen(kw_only=True)
class Binding:
    """A role's player. ``None`` keeps the player's setting; ``False`` asks for the provider's."""

    player: str
    model: str | Literal[False] | None = None
    effort: str | Literal[False] | None = None


@attrs.frozen(kw_only=True)
class PlaybookBlock:
    from_: str | None = None
    """A file, relative to the config file; ``module:name``; or a built-in's id."""
    command: str | None = None
    """Its slash command in a chat. The default is its id."""
    roles: Mapping[str, str | Binding] = attrs.Factory(dict)
    options: Mapping[str, Json] = attrs.field(factory=dict, metadata=REST)


@attrs.frozen(kw_only=True)
class Config:
    """A checked config. ``Config()`` is the empty one."""

    captain: AgentSpec | None = None
    players: Mapping[str, AgentSpec] = attrs.Factory(dict)
    playbooks: Mapping[str, PlaybookBlock] = attrs.Factory(dict)
    notifications: Notifications = Notifications()
    rates: Mapping[str, Rate] = attrs.Factory(dict)
    document: Document = attrs.field(init=False, default=Document({}), eq=False, repr=False)
    """Where each value was written."""
    left_out: Mapping[KeyPath, Sequence[Fault]] = attrs.field(init=False, factory=dict, eq=False)
    """The parts that `load_sound_part` did without, and why."""


def default_config_path() -> Path:
    """``playcall/config.yaml`` under the user's config folder. It need not exist."""
    # A relative XDG_CONFIG_HOME is invalid, and would let the working directory name programs.
    folder = platformdirs.user_config_path("playcall")
    return (folder if folder.is_absolute() else Path.home() / ".config/playcall") / "config.yaml"


def load_config(path: StrPath | None = None, overlays: Iterable[StrPath] = ()) -> Config:
    """Read ``path``, or the default file if there is one, and lay ``overlays`` over it in order.

    Raises:
        ValidationError: A file that was named is missing, or the result has faults.
    """
    return parse_config(_read(path, overlays))


def load_sound_part(path: StrPath | None = None, overlays: Sequence[StrPath] = ()) -> Config:
    """As `load_config`, for work that calls none of its agents: what has faults is left out."""
    try:
        document = _read(path, overlays)
    except ValidationError as error:
        if path or overlays:
            raise
        return _without(Document({}), {(): list(error.faults)})
    return _without(document, {})


def _without(document: Document, left_out: dict[KeyPath, list[Fault]]) -> Config:
    try:
        config = parse_config(document.without(left_out))
    except ValidationError as error:
        more: dict[KeyPath, list[Fault]] = {}
        for fault in error.faults:
            more.setdefault(fault.path[: 2 if fault.path[0] in _BY_NAME else 1], []).append(fault)
        if more.keys() <= left_out.keys():
            raise
        return _without(document, left_out | more)
    object.__setattr__(config, "left_out", left_out)
    return config


def _read(path: StrPath | None, overlays: Iterable[StrPath]) -> Document:
    if path is None and os.path.lexists(default_config_path()):
        path = default_config_path()
    layers: list[Document] = []
    faults: list[Fault] = []
    for file in overlays if path is None else (path, *overlays):
        try:
            layers.append(read_yaml(file))
        except ValidationError as error:
            faults += error.faults
    if faults:
        raise ValidationError(faults)
    return merge(*layers)


def parse_config(source: Document | Mapping[str, Json]) -> Config:
    """Check what a config file holds, or a plain dict like it. Raises ``ValidationError``."""
    document = merge(source if isinstance(source, Document) else Document(dict(source)))
    data = {key: value for key, value in document.data.items() if key not in IGNORED}
    faults = [*_expand_players(data), *_expand_captain(data), *_check_playbooks(data)]
    try:
        # These are the only keys that are not in camelCase.
        notices = Document(data.pop("notifications", None) or {})
        data["notifications"] = notices.structure(Notifications)
    except ValidationError as error:
        faults += [fault.under("notifications") for fault in error.faults]
    try:
        config = Document(data, document.places).structure(Config, keys="camel")
    except ValidationError as error:
        raise document.error([*faults, *error.faults]) from None
    document.refuse(faults)
    object.__setattr__(config, "document", document)
    return config


def _expand_players(data: JsonObject) -> Iterator[Fault]:
    """Write each short form out as a block, and drop the players that an overlay set to null."""
    if not isinstance(players := data.get("players"), dict):
        return
    data["players"] = {}
    for name, agent in players.items():
        if name == CAPTAIN:
            yield Fault(("players", name), "is a reserved name", "move it to the top level")
        elif not _PLAYER_ID.fullmatch(name):
            hint = "use lower-case words that start with a letter, such as dev.coder"
            yield Fault(("players", name), "is not a player id", hint)
        try:
            if agent is not None:
                data["players"][name] = _block(agent)
        except AgentSpecError as error:
            yield from (fault.under("players", name) for fault in error.faults)


def _expand_captain(data: JsonObject) -> Iterator[Fault]:
    captain, players = data.pop(CAPTAIN, None), data.get("players")
    if isinstance(captain, str) and isinstance(players, dict):
        captain = players.get(captain, captain)
    try:
        data[CAPTAIN] = _block(captain)
    except AgentSpecError as error:
        yield from (fault.under(CAPTAIN) for fault in error.faults)


def _block(agent: Json) -> Json:
    return Converter("camel").unstructure(parse_agent(agent)) if isinstance(agent, str) else agent


def _check_playbooks(data: JsonObject) -> Iterator[Fault]:
    if not isinstance(blocks := data.get("playbooks"), dict):
        return
    data["playbooks"] = {name: {} if block is None else block for name, block in blocks.items()}
    owners: dict[str, str] = {}
    for name, block in data["playbooks"].items():
        path = ("playbooks", name)
        if not isinstance(block, dict):
            continue
        if "players" in block:
            yield Fault((*path, "players"), "agents cannot be written here", _new_form(name, block))
        if not isinstance(command := block.get("command") or name, str):
            continue
        if CAPTAIN in (name, command):
            yield Fault(path, "captain is a reserved name", "rename the playbook or its command")
        elif not _COMMAND.fullmatch(command):
            yield Fault((*path, "command"), "must be one word, without the slash")
        elif owners.setdefault(command, name) != name:
            message = f"/{command} is already the command of {owners[command]}"
            yield Fault((*path, "command"), message, "give one of them another `command`")


def _new_form(name: str, block: JsonObject) -> str:
    roles = block["players"] if isinstance(block["players"], dict) else ["coder"]
    players = ", ".join(f"dev.{role}: <agent>" for role in roles)
    bound = ", ".join(f"{role}: dev.{role}" for role in roles)
    return (
        f"write `players: {{{players}}}` at the top level and `roles: {{{bound}}}` under {name}; "
        "roles that name the same player share its conversation"
    )
