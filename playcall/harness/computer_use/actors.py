"""The actors of the computer-use lane. They differ only in their provider."""

import abc
import contextlib
import functools
from collections.abc import AsyncIterator, Iterable, Iterator
from pathlib import Path
from typing import ClassVar, TypeVar

import attrs

from playcall._extras import missing_extra
from playcall.agents.cost import rate_for
from playcall.agents.programs.executable import environment
from playcall.agents.registry import readiness
from playcall.files import Fault, ValidationError, did_you_mean
from playcall.harness.actors import agent_setup
from playcall.harness.actors.contract import Actor, ActorInput, ActorResult, Setup
from playcall.harness.actors.recorder import Driver, Recorder, record
from playcall.harness.browser.censor import Censor
from playcall.harness.browser.chromium import browser_obstacles
from playcall.harness.browser.urls import checked_app_url
from playcall.harness.computer_use.anthropic import ANTHROPIC, AnthropicProvider
from playcall.harness.computer_use.backstop import Limits
from playcall.harness.computer_use.endings import CLOSING
from playcall.harness.computer_use.local import LocalProvider
from playcall.harness.computer_use.loop import Loop
from playcall.harness.computer_use.openai import OPENAI, OpenAiProvider
from playcall.harness.computer_use.ports import Executor, Provider
from playcall.harness.computer_use.screen import open_screen
from playcall.harness.computer_use.tracing import COUNTS, LoopTracer
from playcall.harness.computer_use.vendor import Vendor
from playcall.harness.evidence.outcomes import Ending
from playcall.harness.evidence.trace import Capabilities, Ids, ModelSettings
from playcall.harness.lab.definition import DEVICES
from playcall.supervision import clock

Port = TypeVar("Port", Executor, Provider)

_SECONDS_TO_CLOSE = 5
_EVERY_ENTRY = ("stop_when", "options", "model", "reasoning_effort")


class ComputerUse(Actor):
    """The loop, in a browser or on the caller's ``executor``, with this or the caller's provider.

    What a caller supplies are functions, called with each participant's `ActorInput`.
    """

    uses_workspace = False

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        lab, supplied = setup.lab, setup.supplied
        self._limits = setup.options(Limits)
        self._size = DEVICES[setup.lane.device or "desktop"]
        self._public = lab.policies.allow_public_targets
        self._app_url = None
        if lab.subject.source != "local-app":
            hint = "or set policies.allowPublicTargets"
            self._app_url = checked_app_url(lab, public=self._public, hint=hint)
            if "executor" in supplied:
                raise ValidationError([Fault((), "a supplied executor needs `source: local-app`")])
        for name in filter(supplied.__contains__, ("executor", "provider")):
            if not callable(supplied[name]):
                message = f"the supplied {name} must be a function that makes one per participant"
                raise ValidationError([Fault((), message)])

    @abc.abstractmethod
    def provider(self, input: ActorInput) -> Provider:
        """Make the provider of one participant."""

    @abc.abstractmethod
    def provider_obstacles(self, capped: bool) -> Iterable[str]: ...

    def obstacles(self) -> Iterator[str]:
        lab, supplied = self.setup.lab, self.setup.supplied
        if self._app_url:
            yield from browser_obstacles()
        elif "executor" not in supplied:
            yield 'a local-app lab runs from Python: evaluate(lab, supplied={"executor": ...})'
        elif lab.policies.redact_screenshots:
            yield from filter(None, [missing_extra("browser", "PIL")])
        if "provider" not in supplied:
            yield from self.provider_obstacles(lab.caps.limit_spend)

    async def run(self, input: ActorInput) -> ActorResult:
        provider = self.setup.supplied.get("provider", self.provider)(input)
        device = self.setup.lane.device or "desktop"
        screen = (
            f"You are using a web app on a {device} screen of {self._size[0]} by {self._size[1]} "
            "pixels. It is already open, and there is no address bar."
        )
        prompt = input.prompt(screen if self._app_url else "", closing=CLOSING)
        driver = Driver(provider.id, "cua-loop", "computer-use", self.capabilities(), COUNTS)
        work = functools.partial(self._work, provider, prompt)
        async with _closing(provider):
            return await record(input, driver, work, prompt=prompt)

    async def _work(self, provider: Provider, prompt: str, recorder: Recorder) -> Ending:
        tracer = LoopTracer(recorder, Censor(self.setup.lab.subject.url))
        recorder.censor = tracer.censor.diagnostic
        recorder.model_settings = provider.model_settings
        recorder.billing_unknown = provider.billing_unknown
        tracer.enter("starting")
        try:
            async with self._open_executor(tracer) as executor:
                loop = Loop(executor, provider, tracer, self.setup.lane.stop_when, self._limits)
                recorder.conclude(ending := await loop.run(prompt))
            return ending
        finally:  # A local agent names its model only once it has answered.
            recorder.provider_version, recorder.ids = provider.version, Ids(model=provider.version)

    def _open_executor(
        self, tracer: LoopTracer
    ) -> contextlib.AbstractAsyncContextManager[Executor]:
        if self._app_url:
            return open_screen(tracer, self._size, self._app_url, public=self._public)
        executor: Executor = self.setup.supplied["executor"](tracer.recorder.input)
        return _closing(executor)


@contextlib.asynccontextmanager
async def _closing(port: Port) -> AsyncIterator[Port]:
    try:
        yield port
    finally:
        # The ending is settled by now, and a failure to tidy up must not take its place.
        with clock.move_on_after(_SECONDS_TO_CLOSE, shield=True), contextlib.suppress(Exception):
            await port.close()


class _VendorActor(ComputerUse):
    vendor: ClassVar[Vendor]
    provider_class: ClassVar[type[OpenAiProvider | AnthropicProvider]]
    default_model: ClassVar[str]
    efforts: ClassVar[tuple[str, ...]] = ("low", "medium", "high", "xhigh", "max")

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        setup.takes_only(*_EVERY_ENTRY, "max_output_tokens")
        if (effort := setup.entry.reasoning_effort or "medium") not in self.efforts:
            hint = did_you_mean(effort, self.efforts)
            raise ValidationError([Fault(("reasoningEffort",), f"{effort!r} is unknown", hint)])
        self._model = setup.entry.model or self.default_model
        self._settings = ModelSettings(effort, setup.entry.max_output_tokens)

    @classmethod
    def capabilities(cls) -> Capabilities:
        return cls.provider_class.capabilities

    def provider(self, input: ActorInput) -> Provider:
        return self.provider_class(self._model, self._settings)

    def provider_obstacles(self, capped: bool) -> Iterator[str]:
        yield from self.vendor.obstacles()
        if capped and not rate_for(self._model, self.setup.lab.rates):
            yield f"a spend cap cannot be held: {self._model} has no price; add it under `rates`"


class OpenAiComputerUse(_VendorActor):
    id = "openai-computer-use"
    vendor, provider_class, default_model = OPENAI, OpenAiProvider, "gpt-5.6-sol"
    efforts = ("none", "minimal", *_VendorActor.efforts)


class AnthropicComputerUse(_VendorActor):
    id = "anthropic-computer-use"
    vendor, provider_class, default_model = ANTHROPIC, AnthropicProvider, "claude-sonnet-5-6"


class LocalAgent(ComputerUse, agent_setup.AgentsActor):
    id = "local-agent"
    uses_workspace = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        setup.takes_only(*_EVERY_ENTRY, "local_agent", "agent")
        entry = attrs.evolve(setup.entry, stop_when=None, options={}, local_agent=None)
        wanted = setup.entry.local_agent
        if not (entry.agent or wanted):
            raise ValidationError([Fault(("localAgent",), "is missing", "use claude or codex")])
        self._spec = agent_setup.agent_of(attrs.evolve(setup, entry=entry), wanted)
        self.specs = [self._spec]
        if self._spec.adapter not in ("claude", "codex"):
            key = "localAgent" if wanted else "agent"
            raise ValidationError([Fault((key,), "must be claude or codex")])

    @staticmethod
    def capabilities() -> Capabilities:
        return LocalProvider.capabilities

    def provider(self, input: ActorInput) -> Provider:
        return LocalProvider(self._spec, input.cwd)

    def provider_obstacles(self, capped: bool) -> Iterator[str]:
        spec = self._spec
        yield from filter(None, [readiness(spec, self.setup.lab.folder)])
        if capped and not (spec.adapter == "claude" and environment(spec).get("ANTHROPIC_API_KEY")):
            yield "a spend cap cannot be held: only Claude Code with an API key reports its charges"

    def sources(self) -> Iterable[Path]:
        return agent_setup.programs_of(self.specs, self.setup.lab.folder)
