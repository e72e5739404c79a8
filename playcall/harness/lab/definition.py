"""A lab: which actors work on which cases, under which limits."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

import attrs
from attrs.validators import ge, gt, le, optional
from pathspec import GitIgnoreSpec

from playcall.agents.approvals.policy import ApprovalPolicy
from playcall.agents.cost import Rate
from playcall.agents.spec import AgentSpec
from playcall.files import REQUIRED, Document, Fault, read_yaml
from playcall.harness.lab.humanish import unsupported, without_effect
from playcall.harness.lab.serving import AppState, Clone, Serve
from playcall.harness.lab.study import STUDY_SCHEMA, as_lab
from playcall.supervision.sandboxes.hosts import Host

DEVICES = {
    "desktop": (1440, 950),
    "wide": (1920, 1080),
    "tablet": (820, 1180),
    "mobile": (414, 896),
    "small-mobile": (360, 740),
    "narrow-mobile": (320, 700),
}
NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,63}", re.ASCII)
_JUDGING_KEYS = ("scenario", "check"), ("scenario", "checkFiles"), ("review", "scorer")


def _a_name(_: object, __: object, value: Any) -> None:
    if value is not None and not NAME.fullmatch(value):
        raise ValueError(f"the id {value!r} must be up to 64 letters, digits, '.', '_' and '-'")


def _hosts(_: object, __: object, value: Any) -> None:
    for host in () if value == "open" else value:
        if host == "open":
            raise ValueError("to open the network, write `network: open`, with no list")
        Host.parse(host)


@attrs.frozen
class StateEquals:
    path: str
    equals: str | bool | float | None


@attrs.frozen(kw_only=True)
class StopRule:
    id: str | None = None
    url_includes: str | None = None
    url_path_equals: str | None = None
    text_includes: str | None = None
    app_state_path_equals: StateEquals | None = None

    def __attrs_post_init__(self) -> None:
        if not any(attrs.astuple(self, recurse=False)[1:]):
            raise ValueError(
                "a rule needs urlIncludes, urlPathEquals, textIncludes or appStatePathEquals"
            )


@attrs.frozen
class StopWhen:
    any: tuple[StopRule, ...]


@attrs.frozen(kw_only=True)
class Lane:
    """One variant of an actor. What it leaves out comes from the actor."""

    id: str | None = attrs.field(default=None, validator=_a_name)
    persona: str | None = None
    device: str | None = None
    instruction: str | None = None
    reasoning_effort: str | None = None
    stop_when: StopWhen | None = None

    def __attrs_post_init__(self) -> None:
        if self.device not in (None, *DEVICES):
            raise ValueError(f"the device {self.device!r} is not one of {', '.join(DEVICES)}")


@attrs.frozen(kw_only=True)
class Focus:
    """What an actor with no ``lanes`` is told after its goal."""

    id: str | None = None
    label: str | None = None
    instruction: str | None = None


@attrs.frozen(kw_only=True)
class ActorEntry:
    type: str
    id: str | None = attrs.field(default=None, validator=_a_name)
    persona: str | None = None
    """The id of a file in ``personas/``, or a path."""
    mission: str | None = None
    """The goal or, where there are cases, what goes before each case's goal."""
    model: str | None = None
    reasoning_effort: str | None = None
    max_output_tokens: int | None = attrs.field(default=None, validator=optional(gt(0)))
    local_agent: str | None = None
    stop_when: StopWhen | None = None
    agent: AgentSpec | str | None = None
    """An agent block, or ``adapter[:model][@effort]``."""
    playbook: str | None = None
    config: Path | None = None
    count: int | None = attrs.field(default=None, validator=optional([ge(1), le(10_000)]))
    lanes: tuple[Lane, ...] = ()
    lane_focus: Focus | None = None
    options: Mapping[str, Any] = attrs.field(factory=dict)
    """The options of a playbook, or the settings of an actor from another package."""

    def __attrs_post_init__(self) -> None:
        if self.lanes and self.count is not None:
            raise ValueError("give `count` or `lanes`, not both")
        if self.lanes and self.lane_focus:
            raise ValueError("give `laneFocus` or `lanes`, not both")

    @property
    def name(self) -> str:
        return self.id or self.type


@attrs.frozen
class Product:
    name: str
    public_surfaces: tuple[str, ...]


@attrs.frozen(kw_only=True)
class Subject:
    source: Literal[
        "workspace", "app-url", "local-app", "terminal-product", "clone", "this-repo", "local-tree"
    ]
    path: Path | None = None
    """The folder that each participant gets a copy of."""
    app_url: str | None = None
    product: Product | None = None
    repos: tuple[str, ...] = ()
    """The one to clone: ``owner/name`` on GitHub, a URL or a path."""
    # Not factories: only a plain default stays out of the digest that earlier runs have stored.
    clone: Clone = attrs.field(default=Clone())
    serve: Serve | None = None
    state: AppState = attrs.field(default=AppState())
    env: tuple[str, ...] = ()
    """The names of the variables that the app gets from ours."""
    env_values: Mapping[str, str] = attrs.field(factory=dict)

    @property
    def url(self) -> str | None:
        return self.serve.url if self.serve else self.app_url


@attrs.frozen(kw_only=True)
class Caps:
    max_usd: float | None = attrs.field(default=None, validator=optional(ge(0)))
    """For one participant."""
    max_total_usd: float | None = attrs.field(default=None, validator=optional(ge(0)))
    max_minutes: float | None = attrs.field(default=None, validator=optional(gt(0)))

    @property
    def limit_spend(self) -> bool:
        return self.max_usd is not None or self.max_total_usd is not None

    @property
    def max_ms(self) -> int | None:
        return max(1, round(self.max_minutes * 60_000)) if self.max_minutes else None


@attrs.frozen(kw_only=True)
class Execution:
    target: str = "local"
    sandbox: Literal["auto", "bubblewrap", "container", "none"] = "auto"
    image: str | None = None
    """For cases that have none: its name, or a folder with a Dockerfile."""
    timeout_ms: int | None = attrs.field(default=None, validator=optional(gt(0)))
    concurrency: int = attrs.field(default=4, validator=[ge(1), le(100_000)])
    repeats: int = attrs.field(default=1, validator=ge(1))
    caps: Caps = Caps()


@attrs.frozen(kw_only=True)
class Suite:
    """A public benchmark's files, as they are published."""

    format: Literal["humaneval", "polyglot", "swebench", "harbor"]
    path: Path
    checkouts: Path | None = None
    """For SWE-bench without its images: a folder with each instance's files under its id."""
    pass_env: tuple[str, ...] = ()
    """The variables of this machine that a Harbor task may ask for."""

    def __attrs_post_init__(self) -> None:
        if self.checkouts and self.format != "swebench":
            raise ValueError("`checkouts` is only for the format 'swebench'")
        if self.pass_env and self.format != "harbor":
            raise ValueError("`passEnv` is only for the format 'harbor'")


@attrs.frozen(kw_only=True)
class ScenarioEntry:
    mode: Literal["dry-run", "live"] = "dry-run"
    """Nothing is started or spent unless this is ``live``."""
    ref: str | None = None
    """The id of a file in ``scenarios/``, or a path."""
    cases: Path | None = None
    suite: Suite | None = None
    setup: str | None = None
    """A shell command that prepares the workspace. What it makes is not the actor's work."""
    submit: tuple[str, ...] = ()
    """Patterns, as in ``.gitignore``, of the changes that carry over to the check."""
    check: str | None = None
    """A shell command that runs in the workspace afterwards. Exit status 0 is a pass."""
    check_files: Path | None = None
    """What is copied over the workspace before the check, unseen by the actor."""
    caps: Caps = Caps()

    def __attrs_post_init__(self) -> None:
        if self.suite and (self.cases or self.ref or self.check):
            raise ValueError(
                "a `suite` has its own cases and checks: remove `cases`, `ref` and `check`"
            )
        if self.check is not None and not self.check.strip():
            raise ValueError("`check` is blank, so it would pass anything")
        for pattern in self.submit:
            if not pattern.strip(" !") or pattern.startswith("#") or ".." in pattern.split("/"):
                raise ValueError(
                    f"the pattern {pattern!r} in `submit` matches no file of a workspace"
                )
            GitIgnoreSpec.from_lines([pattern])


@attrs.frozen(kw_only=True)
class Policies:
    approval: ApprovalPolicy | None = None
    redact_screenshots: bool = False
    allow_public_targets: bool = False
    network: Literal["open"] | tuple[str, ...] = attrs.field(default=(), validator=_hosts)
    """What a sandbox may reach besides the agent's model."""
    readable: tuple[Path, ...] = ()
    """What a sandbox may read besides its workspace and the machine's tools."""


@attrs.frozen
class ScorerEntry:
    """A Python file, or an agent that grades by a rubric."""

    ref: Path | None = None
    agent: AgentSpec | str | None = None
    rubric: str | None = None

    def __attrs_post_init__(self) -> None:
        given = [bool(it) for it in (self.ref, self.agent, self.rubric and self.rubric.strip())]
        if given not in ([True, False, False], [False, True, True]):
            raise ValueError("give either `ref`, or both `agent` and `rubric`")


@attrs.frozen
class Review:
    scorer: ScorerEntry | None = None


@attrs.frozen(kw_only=True)
class LabFile:
    """The keys of a lab file."""

    schema: Literal["playcall.lab.v1", "humanish.lab.v2", "humanish.study.v3"] = attrs.field(
        default="playcall.lab.v1", metadata=REQUIRED
    )
    id: str = attrs.field(validator=_a_name)
    title: str | None = None
    description: str | None = None
    subject: Subject
    actors: tuple[ActorEntry, ...]
    execution: Execution = Execution()
    scenario: ScenarioEntry = ScenarioEntry()
    policies: Policies = Policies()
    review: Review = Review()
    rates: Mapping[str, Rate] = attrs.field(factory=dict)
    """Prices by model id, which override the price library's."""


@attrs.frozen(kw_only=True)
class Lab(LabFile):
    """A lab, and the folder that its paths start from."""

    folder: Path = attrs.field(factory=Path.cwd)
    document: Document = attrs.field(default=Document(None), eq=False, repr=False)
    """Gives faults their file and line."""
    warnings: tuple[str, ...] = ()

    @property
    def file(self) -> Path | None:
        """The one that it was read from, if any."""
        name = self.document.place(()).file
        return self.folder / Path(name).name if name else None

    @property
    def live(self) -> bool:
        return self.scenario.mode == "live"

    @property
    def caps(self) -> Caps:
        """The caps of ``execution`` and of ``scenario`` together: the lower of each holds."""
        pairs = zip(*map(attrs.astuple, (self.execution.caps, self.scenario.caps)), strict=True)
        usd, total, minutes = (min({*pair} - {None}, default=None) for pair in pairs)
        return Caps(max_usd=usd, max_total_usd=total, max_minutes=minutes)

    def path(self, relative: str | Path) -> Path:
        return Path(os.path.realpath(self.folder / Path(relative).expanduser()))

    def find(self, kind: Literal["personas", "scenarios"], ref: str) -> Path:
        """Return the file that an id or a path names or, if there is none, where it should be."""
        if not re.fullmatch(r"[A-Za-z0-9][\w-]*", ref, re.ASCII):
            return self.path(ref)
        places = [
            folder / kind / f"{ref}.{suffix}"
            for folder in (self.folder, self.folder.parent)
            for suffix in ("yaml", "yml")
        ]
        return next(filter(Path.is_file, places), places[0])


def load_lab(path: str | os.PathLike[str]) -> Lab:
    """Read a lab file, or raise `playcall.files.ValidationError` with all that is wrong in it."""
    document = read_yaml(path)
    if document.get("schema") == STUDY_SCHEMA:
        document = as_lab(document)
    document.refuse(unsupported(document))
    document.refuse(_left_blank(document))
    idle = without_effect(document)
    keys = document.without(idle).structure(LabFile, keys="camel")
    return Lab(
        **attrs.asdict(keys, recurse=False),
        folder=Path(path).parent.resolve(),
        document=document,
        warnings=tuple(str(document.locate(Fault(key, "has no effect here"))) for key in idle),
    )


def _left_blank(document: Document) -> Iterator[Fault]:
    """Any other key with no value counts as left out. These would then let unjudged work pass."""
    for section, key in _JUDGING_KEYS:
        if isinstance(keys := document.get(section), dict) and keys.get(key, "") is None:
            yield Fault((section, key), "has no value", "give it one, or remove the key")
