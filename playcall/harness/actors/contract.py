"""What the harness asks of an actor, and what it gets back."""

import abc
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import attrs

from playcall.agents.approvals.policy import ApprovalPolicy
from playcall.agents.cost import Spend
from playcall.agents.secrets.redaction import Redaction
from playcall.agents.spec import AgentSpec
from playcall.files import Document, Fault, ValidationError
from playcall.harness.evidence.outcomes import CompletionReason, Status
from playcall.harness.evidence.rundir import EVENTS_FILE, TRACE_FILE, TRANSCRIPT_FILE
from playcall.harness.evidence.trace import Capabilities, Trace
from playcall.harness.lab.definition import ActorEntry, Lab, Lane
from playcall.harness.lab.personas import Persona
from playcall.harness.resources.budget import Budget
from playcall.harness.resources.disk import DiskUse
from playcall.harness.resources.shared import Shared
from playcall.ports.wire import camel_case
from playcall.supervision.abort import Abort

T = TypeVar("T")


@attrs.frozen
class Scenario:
    """The task that a participant is given."""

    id: str
    title: str
    goal: str
    success_text: tuple[str, ...] = ()
    """What the final message must hold. It never goes into a prompt."""


@attrs.frozen
class Solution:
    """A case's reference solution: a shell command, and what it is given."""

    command: str
    stdin: str | None = None
    env: Mapping[str, str] = attrs.field(factory=dict)


@attrs.frozen
class LaneFocus:
    id: str
    label: str
    instruction: str


@attrs.frozen(kw_only=True)
class ActorInput:
    """All that an actor is given for one participant."""

    cwd: Path
    run_root: Path
    """The run directory, which the paths in evidence start from."""
    folder: str = "."
    """Where this participant's evidence goes, below ``run_root``."""
    scenario: Scenario
    solution: Solution | None = None
    """Only for an actor that ``sees_answers``."""
    app_proxy: str | None = None
    """The SOCKS proxy that leads to this participant's copy of an app that playcall started."""
    timeout_ms: int = 1_800_000
    persona: Persona | None = None
    lane_focus: LaneFocus | None = None
    approval: ApprovalPolicy | None = None
    """Without one an agent keeps its own permissions, and whatever it asks is declined."""
    hidden: tuple[Path, ...] = ()
    """What an agent's own sandbox is to hide where the lab has none: checks, and others' work."""
    redaction: Redaction = attrs.field(factory=Redaction)
    blur_frames: bool = False
    model: str | None = None
    signal: Abort = attrs.field(factory=Abort)
    budget: Budget = attrs.field(factory=Budget)
    shared: Shared = attrs.field(factory=Shared)
    disk: DiskUse | None = None
    """If the disk is watched, evidence that does not fit is dropped, and the trace stored later."""

    def prompt(self, *setting: str, closing: str | None = None) -> str:
        """Join the persona, ``setting`` (a device, a product), the goal and the lane's words."""
        persona = self.persona.section if self.persona else None
        instruction = self.lane_focus.instruction if self.lane_focus else None
        parts = persona, *setting, self.scenario.goal, instruction, closing
        return "\n\n".join(filter(None, parts))


@attrs.frozen
class ActorResult:
    """What one participant did, and where its evidence is."""

    trace: Trace
    folder: Path
    tail: str
    """The end of the transcript."""
    spend: Spend

    @property
    def status(self) -> Status:
        return self.trace.status

    @property
    def completion_reason(self) -> CompletionReason:
        return self.trace.completion_reason

    @property
    def reason(self) -> str:
        return self.trace.reason

    @property
    def duration_ms(self) -> int:
        return self.trace.duration_ms

    @property
    def trace_path(self) -> Path:
        return self.folder / TRACE_FILE

    @property
    def events_path(self) -> Path:
        return self.folder / EVENTS_FILE

    @property
    def transcript_path(self) -> Path:
        return self.folder / TRANSCRIPT_FILE


@attrs.frozen
class Setup:
    """An actor's place in a lab. The ``lane`` has the actor's persona and stop rules filled in."""

    lab: Lab
    entry: ActorEntry
    lane: Lane = attrs.field(factory=Lane)
    supplied: Mapping[str, Any] = attrs.field(factory=dict)
    """What a Python caller handed to ``evaluate``, such as an executor and a provider."""

    def options(self, kind: type[T]) -> T:
        """The entry's ``options``, with camelCase keys, as an instance of an attrs class."""
        try:
            return Document(self.entry.options).structure(kind, keys="camel")
        except ValidationError as error:
            raise ValidationError(fault.under("options") for fault in error.faults) from None

    def takes_only(self, *names: str) -> None:
        """Refuse the entry's other settings, which would have no effect. Names are snake_case."""
        entry = self.entry
        everyones = "type", "id", "persona", "mission", "count", "lanes", "lane_focus"
        faults = [
            Fault((camel_case(name),), f"has no effect on the actor {entry.type!r}", "remove it")
            for name in attrs.fields_dict(ActorEntry)
            if getattr(entry, name) and name not in everyones + names
        ]
        if faults:
            raise ValidationError(faults)


class Actor(abc.ABC):
    """Drives participants. Each worker makes one for each lane, and runs it many times at once.

    Making one starts nothing, since a dry run does it too. It refuses bad settings by raising
    a `PlaycallError`; the paths of a `ValidationError` without a file start at the lab's entry.
    """

    id: ClassVar[str]
    default_timeout_ms: ClassVar[int] = 1_800_000
    uses_model: ClassVar[bool] = True
    """Whether it needs a goal, and its persona, to work from."""
    uses_workspace: bool = True
    """If not, it gets no sandbox, and may be given a folder that others have too."""
    works_through_programs: ClassVar[bool] = False
    """Whether only its programs touch the workspace, so that an overlay will do for a copy."""
    waits_only_in_record: ClassVar[bool] = False
    """If so, ``record`` keeps its deadline, and it needs no second one."""
    sees_answers: ClassVar[bool] = False
    """Whether it is given the reference solution, and may read the lab's folder."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup

    @staticmethod
    @abc.abstractmethod
    def capabilities() -> Capabilities: ...

    @abc.abstractmethod
    async def run(self, input: ActorInput) -> ActorResult:
        """Work until one ending, through `playcall.harness.record`. Failures are results.

        It never waits for a person, and releases all that it started however it ends.
        """

    @classmethod
    def lanes(cls, entry: ActorEntry) -> tuple[Lane, ...]:
        """The lanes that an entry stands for."""
        return entry.lanes or (Lane(),) * (entry.count or 1)

    def agents(self) -> Iterable[AgentSpec]:
        """Those that it runs. Its sandbox lets through their programs and their models' hosts."""
        return ()

    def obstacles(self) -> Iterable[str]:
        """What keeps a live run from starting: a missing program or key, a cap with no price."""
        return ()

    def secrets(self) -> Iterable[str]:
        """Values that must not reach the evidence, besides the keys in the environment."""
        return ()

    def sources(self) -> Iterable[Path | str]:
        """Files and texts, beyond the lab, that decide what it does. A change is a new lab."""
        return ()
