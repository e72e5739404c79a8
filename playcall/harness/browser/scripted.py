"""``scripted-browser``: the steps of a scenario file are all its behaviour. There is no model."""

import functools
from collections.abc import Iterable
from pathlib import Path

import attrs
from attrs.validators import gt

from playcall.agents.contract import Usage
from playcall.agents.secrets.redaction import digest
from playcall.files import Fault, ValidationError, parse_yaml, read_text
from playcall.harness.actors.contract import Actor, ActorInput, ActorResult, Setup
from playcall.harness.actors.folder import Evidence
from playcall.harness.actors.recorder import Driver, Recorder, record
from playcall.harness.browser import native
from playcall.harness.browser.censor import Censor
from playcall.harness.browser.chromium import browser_obstacles, browser_program
from playcall.harness.browser.probe import first_status
from playcall.harness.browser.replay import Replay
from playcall.harness.browser.steps import read_steps
from playcall.harness.browser.tab import Surface, open_tab
from playcall.harness.browser.urls import checked_app_url, sanitise, without_login
from playcall.harness.evidence.outcomes import Ending
from playcall.harness.evidence.trace import Capabilities, Trace, encode
from playcall.harness.lab.definition import DEVICES, ActorEntry, Lane

_SURFACES = {
    **{name: Surface(*size, mobile=size[0] < 1000) for name, size in DEVICES.items()},
    "desktop": Surface(1440, 960),
    "mobile": Surface(390, 844, scale=2, mobile=True),
}
_COUNTS = ("steps", "actions", "assertions", "blocked", "screenshots")
_NO_MODEL = Usage(input=0, output=0, cost_usd=0.0)


@attrs.frozen
class _Options:
    step_timeout_ms: int = attrs.field(default=8000, validator=gt(0))


@attrs.define
class _Seen:
    """What a replay has found so far."""

    status: int | None = None
    steps: list[native.StepRecord] = attrs.Factory(list)


class ScriptedBrowser(Actor):
    id = "scripted-browser"
    default_timeout_ms = 300_000
    uses_model = False
    uses_workspace = False

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        lab = setup.lab
        setup.takes_only("options")
        if any(lane.stop_when for lane in setup.entry.lanes):
            raise ValidationError([Fault(("lanes",), f"`stopWhen` has no effect on {self.id}")])
        if (setup.entry.count or 1) > 2:
            message = "is 1 for desktop, or 2 for desktop and mobile"
            raise ValidationError([Fault(("count",), message, "for more, set execution.repeats")])
        options = setup.options(_Options)
        self._app_url = checked_app_url(lab, public=False, hint="scripted steps stay local")
        if lab.scenario.ref is None:
            raise lab.document.error(
                [Fault(("scenario", "ref"), f"is missing; {self.id} needs it")]
            )
        path = lab.find("scenarios", lab.scenario.ref)
        self._script, self._source = read_text(path), f"{path.parent.name}/{path.name}"
        self._device = setup.lane.device or "desktop"
        self._steps = read_steps(parse_yaml(self._script, str(path)), without_login(self._app_url))
        self._patience = options.step_timeout_ms / 1000
        self._censor = Censor(self._app_url)
        for step in self._steps:
            if step.verb in ("fill", "click"):
                self._censor.learn(step.value)

    @staticmethod
    def capabilities() -> Capabilities:
        return Capabilities(lanes=("scripted-browser",), produces_screenshots=True)

    @classmethod
    def lanes(cls, entry: ActorEntry) -> tuple[Lane, ...]:
        surfaces = ("desktop", "mobile")[: entry.count or 1]
        return entry.lanes or tuple(Lane(id=name, device=name) for name in surfaces)

    def obstacles(self) -> Iterable[str]:
        return browser_obstacles()

    async def run(self, input: ActorInput) -> ActorResult:
        able = self.capabilities()
        driver = Driver("browser-persona", "scripted-steps", "scripted-browser", able, _COUNTS)
        seen = _Seen()
        work = functools.partial(self._work, seen)
        result = await record(input, driver, work, prompt=self._script)
        self._store_native(input, result.trace, seen)
        return result

    async def _work(self, seen: _Seen, recorder: Recorder) -> Ending:
        recorder.censor = self._censor.diagnostic
        recorder.use(_NO_MODEL, call=1)
        shared, proxy = recorder.input.shared, recorder.input.app_proxy
        async with open_tab(shared, _SURFACES[self._device], self._app_url, proxy=proxy) as tab:
            seen.status = await first_status(self._app_url, proxy)
            replay = Replay(tab, recorder, self._censor, self._patience, seen.steps)
            faults = await replay.run(self._steps), _fault_of(seen.status)
            if any(faults):
                ending = Ending("step_failed", " ".join(filter(None, faults)))
            else:
                ending = Ending("goal_satisfied", "Every step passed.")
            recorder.conclude(ending)
        return ending

    def _store_native(self, input: ActorInput, trace: Trace, seen: _Seen) -> None:
        device, evidence = self._device, Evidence(input)
        frames = [step.screenshot_path for step in seen.steps if step.screenshot_path]
        scenario = input.scenario.id, input.scenario.title, self._source, digest(self._script, 12)
        record = native.BrowserTrace(
            schema="humanish.browser-persona-trace.v1",
            captured_at=trace.completed_at,
            app_url=sanitise(self._app_url),
            browser_command=Path(browser_program() or "chromium").name,
            duration_ms=trace.duration_ms,
            http_status=seen.status,
            ok=trace.status == "passed",
            reason=trace.reason,
            scenario=native.ScenarioRecord(*scenario, len(self._steps)),
            screenshot_path=frames[-1] if frames else None,
            steps=seen.steps,
            surface=native.SurfaceRecord(device, device, native.Viewport(*_SURFACES[device])),
            redaction="passed",
        )
        (evidence.folder / "traces").mkdir(exist_ok=True)
        evidence.write(f"traces/{device}.json", encode(evidence.clean_all(record)))


def _fault_of(status: int | None) -> str | None:
    if status is None:
        return "The app did not answer the opening request; is it running?"
    return f"The app answered the opening request with HTTP {status}." if status >= 500 else None
