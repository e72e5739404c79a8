"""Performs a scenario's steps in a tab, and judges the app by what they expect."""

import contextlib
from collections.abc import Awaitable, Callable, Iterator, Sequence

import trio

from playcall.harness.actors.recorder import Recorder
from playcall.harness.browser.censor import Censor
from playcall.harness.browser.chromium import PageError, PageTimeout
from playcall.harness.browser.native import AssertionRecord, StepRecord
from playcall.harness.browser.steps import Expectation, Step
from playcall.harness.browser.tab import SETTLE, Tab, View, refusal_notice
from playcall.harness.browser.urls import sanitise
from playcall.harness.evidence.trace import TraceItem, now

_POLL = 0.1
_STATE_TEXT = 4000
_TEXT_FIELD = (
    "input:is(:not([type]), [type=text], [type=email], [type=search]):visible, textarea:visible"
)
_BUTTON = "button:visible, input[type=submit]:visible, [role=button]:visible"

Check = Callable[[], Awaitable[bool]]


class Replay:
    """Each step goes into the recorder's trace and, as humanish has it, into ``steps``."""

    def __init__(
        self, tab: Tab, recorder: Recorder, censor: Censor, patience: float, steps: list[StepRecord]
    ) -> None:
        self._tab, self._recorder, self._censor = tab, recorder, censor
        self._patience, self._steps = patience, steps
        self._checked: list[AssertionRecord] = []

    async def run(self, steps: Sequence[Step]) -> str | None:
        """Record each step as it ends, and return what was wrong with the first bad one."""
        first_failure = None
        for step in steps:
            title = self._censor(f"{step.verb}: {step.label}")
            item = TraceItem(step.id, "ui_action", "completed", title, "blocked", "Cut short.")
            began, faults, self._checked = trio.current_time(), "Cut short.", []
            try:
                fatal, unmet = await self._attempt(step, item, first=step is steps[0])
                faults = self._censor(" ".join(filter(None, (fatal, *unmet))))
                item.status = "blocked" if faults else "passed"
                item.text = f"{faults}\n{self._censor(sanitise(self._tab.page.url))}".strip()
            finally:
                self._recorder.put(item)
                self._note(step, item, faults, trio.current_time() - began)
                self._recorder.count("steps")
                self._recorder.count("blocked", item.status == "blocked")
            if faults:
                first_failure = first_failure or f"Step {step.id} ({title}) failed. {faults}"
            if fatal:
                break
        return first_failure

    def _note(self, step: Step, item: TraceItem, faults: str, seconds: float) -> None:
        record = StepRecord(
            id=step.id,
            label=self._censor(step.label),
            action=step.verb,
            status="blocked" if faults else "passed",
            reason=faults or "The step passed.",
            url=self._censor(sanitise(self._tab.page.url)),
            completed_at=now(),
            duration_ms=round(seconds * 1000),
            assertions=self._checked or None,
            screenshot_path=item.screenshot_ref.path if item.screenshot_ref else None,
        )
        self._steps.append(record)

    async def _attempt(self, step: Step, item: TraceItem, first: bool) -> tuple[str, list[str]]:
        """Return why the replay cannot go on, if so, and the expectations that are false."""
        tab, fatal, unmet, before = self._tab, "", [], None
        try:
            if first and step.verb != "goto":
                await tab.goto(step.url)
            before = await tab.look() if step.expect.state_changed else None
            self._recorder.count("actions")
            await self._perform(step)
        except PageError as error:
            fatal = self._explain(step, error)
        with contextlib.suppress(PageError):
            item.screenshot_ref = await self._recorder.frame(await tab.frame())
        if not (fatal := self._refused_navigation() or fatal):
            try:
                unmet = await self._unmet(step.expect, before)
            except PageError as error:
                fatal = str(error)
        return self._refused_navigation() or fatal, unmet

    async def _perform(self, step: Step) -> None:
        tab, page, timeout = self._tab, self._tab.page, self._patience * 1000
        target = page.locator(step.selector or _BUTTON).first
        match step.verb:
            case "goto":
                await tab.goto(step.url)
            case "fill":
                await tab.run(target.fill(step.value, timeout=timeout))
            case "click":
                field = page.locator(_TEXT_FIELD).first
                if not step.selector and await tab.run(field.is_visible()):
                    await tab.run(field.fill(step.value, timeout=timeout))
                await tab.run(target.click(timeout=timeout))
                await trio.sleep(SETTLE)
            case "press":
                if step.selector:
                    await tab.run(target.press(step.value, timeout=timeout))
                else:
                    await tab.run(page.keyboard.press(step.value))
                await trio.sleep(SETTLE)
            case "waitForSelector":
                await tab.run(target.wait_for(state="visible", timeout=timeout))
            case "assertText" | "waitForText":
                if not await _comes_true(self._shows(step.value), self._deadline()):
                    raise PageError(f'The page does not show "{step.value}".')

    async def _unmet(self, expect: Expectation, before: View | None) -> list[str]:
        unmet, deadline = [], self._deadline()
        for name, check, complaint in self._assertions(expect, before):
            self._recorder.count("assertions")
            if await _comes_true(check, deadline):
                self._checked.append(AssertionRecord(name, "passed", "It holds."))
            else:
                self._checked.append(AssertionRecord(name, "blocked", self._censor(complaint)))
                unmet.append(f"{name}: {complaint}.")
        return unmet

    def _assertions(
        self, expect: Expectation, old: View | None
    ) -> Iterator[tuple[str, Check, str]]:
        tab = self._tab
        if old:
            changed = self._sees(lambda view: _state(view) != _state(old))
            yield "state-changed", changed, "neither the address nor the text changed"
        if text := expect.text:
            yield "text-present", self._shows(text), f'the page does not show "{text}"'
        if selector := expect.selector_visible:
            visible = tab.page.locator(selector).first.is_visible
            yield "selector-visible", lambda: tab.run(visible()), f"{selector} is not visible"
        if part := expect.url_includes:
            there = self._sees(lambda view: part in sanitise(view.url))
            yield "url-includes", there, f'the address, without its query and hash, lacks "{part}"'

    def _shows(self, text: str) -> Check:
        return self._sees(lambda view: text in view.text)

    def _sees(self, test: Callable[[View], bool]) -> Check:
        async def check() -> bool:
            return test(await self._tab.look())

        return check

    def _deadline(self) -> float:
        return trio.current_time() + self._patience

    def _refused_navigation(self) -> str:
        pages, others = self._tab.take_refused()
        if others:
            self._recorder.add("notice", *refusal_notice(others), "warning")
        return "It led away from loopback, which the browser refused." if pages else ""

    def _explain(self, step: Step, error: PageError) -> str:
        if not isinstance(error, PageTimeout):
            return str(error)
        wanted = {"fill": "editable", "click": "clickable"}.get(step.verb, "visible")
        return f"{step.selector or 'A button'} was not {wanted} within {self._patience:g} s."


async def _comes_true(check: Check, deadline: float) -> bool:
    """The last look starts after the deadline, so a busy machine is not taken for a slow app."""
    while True:
        late = trio.current_time() >= deadline
        if (holds := await check()) or late:
            return holds
        await trio.sleep(_POLL)


def _state(view: View) -> tuple[str, str]:
    return view.url, view.text[:_STATE_TEXT]
