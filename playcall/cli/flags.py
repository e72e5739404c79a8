"""The flags that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

import attrs
from cyclopts import Parameter, validators

from playcall.cli.terminal.output import warn
from playcall.ports.errors import PlaycallError

if TYPE_CHECKING:
    from playcall.host import Config, Plan


def _check_amount(kind: type, usd: float | None) -> None:
    if usd is not None and not usd >= 0:
        raise ValueError("It must be a number of dollars, or inf for no cap.")


AsJson: TypeAlias = Annotated[bool, Parameter("--json", help="Print one JSON object.")]
SessionId: TypeAlias = Annotated[str, Parameter(help="A session's id, or the start of one.")]
PlaybookName: TypeAlias = Annotated[str, Parameter(help="A playbook file, or an id from `list`.")]
Cwd: TypeAlias = Annotated[
    Path, Parameter(metavar="DIR", help="Where agents and scripts work. The default is here.")
]
Options: TypeAlias = Annotated[
    list[str] | None, Parameter(metavar="NAME=VALUE", help="Set one of a playbook's options.")
]
MaxUsd: TypeAlias = Annotated[
    float | None,
    Parameter(
        metavar="USD",
        validator=_check_amount,
        help="Stop, resumably, once the session has cost this.",
    ),
]
Count: TypeAlias = Annotated[
    int, Parameter(metavar="N", validator=validators.Number(gt=0, lt=2**63), show_default=True)
]
Reload: TypeAlias = Annotated[
    bool, Parameter(help="Take the agents from the config, not those that the session began with.")
]
Force: TypeAlias = Annotated[bool, Parameter(help="Drop work that never landed, without asking.")]
TracePath: TypeAlias = Annotated[
    Path | None, Parameter(metavar="FILE", help="Write the session's trace, an event a line.")
]


@Parameter(name="*")
@attrs.frozen(kw_only=True)
class ConfigFlags:
    config: Annotated[
        Path | None, Parameter(metavar="FILE", help="Read this config in place of your own.")
    ] = None
    overlays: Annotated[
        list[Path] | None, Parameter("--with", metavar="FILE", help="Lay a file over the config.")
    ] = None

    @property
    def words(self) -> list[object]:
        """These flags again, for a command that may be typed in another directory."""
        named = [("--config", self.config), *(("--with", it) for it in self.overlays or ())]
        return [word for flag, path in named if path for word in (flag, path.absolute())]

    def load(self, *, partly: bool = False) -> "Config":
        """With ``partly``, a fault is only a warning until something needs the part it is in."""
        from playcall.host.planning.config import load_config, load_sound_part

        config = (load_sound_part if partly else load_config)(self.config, self.overlays or ())
        for faults in config.left_out.values():
            for fault in faults:
                warn(str(fault))
        return config


@Parameter(name="*")
@attrs.frozen(kw_only=True)
class AgentFlags(ConfigFlags):
    player: Annotated[
        list[str] | None,
        Parameter(
            metavar="ROLE=AGENT",
            help="Give a role to a player of the config, or to adapter[:model][@effort].",
        ),
    ] = None
    captain: Annotated[
        str | None, Parameter(metavar="AGENT", help="The agent that judges, and that chats.")
    ] = None

    @property
    def players(self) -> dict[str, str]:
        return pairs("--player", "ROLE=AGENT", self.player)

    def plan(
        self,
        playbook: str | None,
        config: "Config",
        option: list[str] | None,
        cwd: Path,
        *,
        check_agents: bool = True,
    ) -> "Plan":
        from playcall.host import prepare

        options = pairs("--option", "NAME=VALUE", option)
        return prepare(
            playbook,
            config,
            players=self.players,
            captain=self.captain,
            options=options,
            cwd=cwd,
            check_agents=check_agents,
        )

    def replaces_agents(self, *, reload: bool) -> bool:
        return bool(reload or self.player or self.captain)

    def reopen_options(self, config: "Config", *, reload: bool) -> dict[str, Any]:
        """The keywords for reopening a session. It keeps each agent that no flag replaces."""
        from playcall.host.planning.plan import Player

        if reload:
            return {"config": config, "players": self.players, "captain": self.captain}
        known = config.players
        players = {
            role: Player(name, known[name]) if name in known else name
            for role, name in self.players.items()
        }
        return {
            "players": players,
            "captain": self.captain and known.get(self.captain, self.captain),
        }


@Parameter(name="*")
@attrs.frozen(kw_only=True)
class DryRunFlags:
    dry_run: Annotated[
        bool, Parameter(help="Show each prompt, command and route. Call no agent, run no script.")
    ] = False
    choose: Annotated[
        list[str] | None,
        Parameter(
            metavar="STATE=OUTCOME", help="In a dry run, end a state so; a,b for two visits."
        ),
    ] = None
    field: Annotated[
        list[str] | None,
        Parameter(metavar="NAME=VALUE", help="In a dry run, what a step puts into this field."),
    ] = None


DEFAULT_CONFIG = ConfigFlags()
DEFAULT_AGENTS = AgentFlags()
NO_DRY_RUN = DryRunFlags()


def pairs(flag: str, shape: str, given: list[str] | None) -> dict[str, str]:
    """Read a flag that is given once for each ``name=value``. The last for a name wins."""
    found = {}
    for word in given or ():
        name, equals, value = word.partition("=")
        if not (name.strip() and equals):
            raise PlaycallError(f"{flag} takes {shape}, not {word!r}")
        found[name.strip()] = value
    return found
