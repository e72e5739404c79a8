"""``scripted-browser``: the steps of a scenario file are all its behaviour. There is no model."""

from collections.abc import Iterable

import attrs
from attrs.validators import gt

from playcall.agents.contract import Usage
from playcall.files import Fault, ValidationError, parse_yaml, read_text
from playcall.harness.actors.contract import Actor, ActorInput, ActorResult, Setup
from playcall.harness.actors.recorder import Driver, Recorder, record
from playcall.harness.browser.censor import Censor
from playcall.harness.browser.chromium import browser_obstacles
from playcall.harness.browser.replay import Replay
from playcall.harness.browser.steps import read_steps
from playcall.harness.browser.tab import Surface, open_tab
from playcall.harness.browser.urls import checked_app_url, without_login
from playcall.harness.evidence.outcomes import Ending
from playcall.harness.evidence.trace import Capabilities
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
        self._script = read_text(path)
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
        return await record(input, driver, self._work, prompt=self._script)

    async def _work(self, recorder: Recorder) -> Ending:
        recorder.censor = self._censor.diagnostic
        recorder.use(_NO_MODEL, call=1)
        surface = _SURFACES[self.setup.lane.device or "desktop"]
        async with open_tab(recorder.input.shared, surface, self._app_url) as tab:
            app_fault = await _probe(self._app_url)
            failure = await Replay(tab, recorder, self._censor, self._patience).run(self._steps)
            if failure or app_fault:
                ending = Ending("step_failed", " ".join(filter(None, (failure, app_fault))))
            else:
                ending = Ending("goal_satisfied", "Every step passed.")
            recorder.conclude(ending)
        return ending


async def _probe(url: str) -> str | None:
    """Say what is wrong with the app's first answer, if anything is. No redirect is followed."""
    import httpx

    try:
        async with (
            httpx.AsyncClient(trust_env=False, verify=False, timeout=None) as client,
            client.stream("GET", url) as response,
        ):
            status = response.status_code
    except httpx.HTTPError as error:
        return (
            f"The app did not answer the opening request ({type(error).__name__}); is it running?"
        )
    return f"The app answered the opening request with HTTP {status}." if status >= 500 else None
