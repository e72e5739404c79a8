"""The executor that has a screen: one tab of the shared browser."""

import contextlib
import io
from collections.abc import AsyncIterator, Iterable, Iterator

import trio

from playcall.harness.browser.chromium import PageError
from playcall.harness.browser.keys import playwright_keys
from playcall.harness.browser.tab import SETTLE, Surface, Tab, open_tab, refusal_notice
from playcall.harness.browser.urls import without_login
from playcall.harness.computer_use import actions
from playcall.harness.computer_use.actions import Action, Pointing
from playcall.harness.computer_use.ports import ActionFailed, ActionRejected, Executor, Observation
from playcall.harness.computer_use.tracing import LoopTracer
from playcall.harness.evidence.outcomes import HarnessError

_LONGEST_WAIT = 30.0
_GRID = 32
_DRAG_STEPS = 5
# A headless browser has no window of its own to take these.
_SHORTCUTS = {
    ("Alt", "ArrowLeft"): "go_back",
    ("Alt", "ArrowRight"): "go_forward",
    ("ControlOrMeta", "r"): "reload",
    ("F5",): "reload",
}


class Screen(Executor):
    def __init__(self, tab: Tab, surface: Surface, tracer: LoopTracer) -> None:
        self._tab, self._surface, self._tracer = tab, surface, tracer

    async def observe(self) -> Observation:
        await trio.sleep(SETTLE)
        try:
            return await self._observe()
        except PageError:  # As when a popup closes itself while it is looked at.
            with _as_harness_error("The page cannot be seen"):
                return await self._observe()

    async def _observe(self) -> Observation:
        self._tab.follow_popups()
        # In this order, a frame shows at least what a stop condition has read.
        view, png = await self._tab.look(), await self._tab.frame()
        if refused := sum(self._tab.take_refused()):
            self._tracer.notice(*refusal_notice(refused))
        return Observation(
            await trio.to_thread.run_sync(_signature, png),
            screenshot=png,
            url=view.url,
            title=view.title,
            text=view.text,
            scroll_y=view.scroll_y,
        )

    async def execute(self, action: Action) -> None:
        try:
            match action:
                case actions.Wait(ms):
                    await trio.sleep(min(ms / 1000, _LONGEST_WAIT))
                case actions.Screenshot():
                    pass  # Every turn ends with one.
                case actions.Speak():
                    raise ActionRejected("this browser has no microphone")
                case actions.Type(text):
                    await self._type(text)
                case actions.Keypress(keys):
                    await self._press(_keys(keys))
                case _:
                    await self._point(action)
        except PageError as error:
            if not self._tab.page.is_closed():  # Else the action closed its popup, as it should.
                raise ActionFailed(str(error)) from None

    async def _type(self, text: str) -> None:
        first, *others = text.replace("\r\n", "\n").split("\t")
        await self._tab.run(self._tab.page.keyboard.type(first))
        for field in others:  # Playwright would insert a tab, where a keyboard moves on.
            await self._press(["Tab"])
            await self._tab.run(self._tab.page.keyboard.type(field))

    async def _press(self, keys: list[str]) -> None:
        page = self._tab.page
        if move := _SHORTCUTS.get(tuple(keys)):
            await self._tab.run(getattr(page, move)(wait_until="commit"))
            if page.url == "about:blank":  # The tab's life before the app.
                await self._tab.run(page.go_forward(wait_until="commit"))
        else:
            async with self._holding(keys):
                pass

    async def _point(self, action: Pointing) -> None:
        run, mouse = self._tab.run, self._tab.page.mouse
        start, *path = action.path if isinstance(action, actions.Drag) else [action]
        width, height, *_ = self._surface
        if not all(0 <= at.x < width and 0 <= at.y < height for at in (start, *path)):
            raise ActionRejected(f"that is off the screen, which is {width} by {height} pixels")
        async with self._holding(_keys(action.held_keys)):
            await run(mouse.move(start.x, start.y))
            match action:
                case actions.Click(x, y, button):
                    await run(mouse.click(x, y, button=button))
                case actions.DoubleClick(x, y):
                    await run(mouse.dblclick(x, y))
                case actions.Scroll(_, _, dx, dy):
                    await run(mouse.wheel(dx, dy))
                case actions.Drag():
                    await run(mouse.down())
                    for at in path:
                        await run(mouse.move(at.x, at.y, steps=_DRAG_STEPS))
                    await run(mouse.up())

    @contextlib.asynccontextmanager
    async def _holding(self, keys: Iterable[str]) -> AsyncIterator[None]:
        run, keyboard, down = self._tab.run, self._tab.page.keyboard, []
        try:
            for key in keys:
                await run(keyboard.down(key))
                down.append(key)
            yield
        finally:
            for key in reversed(down):
                await run(keyboard.up(key))


@contextlib.asynccontextmanager
async def open_screen(
    tracer: LoopTracer, size: tuple[int, int], app_url: str, *, public: bool
) -> AsyncIterator[Screen]:
    """Open the app. The page is not scaled, so a pixel of the frame is a pixel of the mouse."""
    surface = Surface(*size)
    shared, proxy = tracer.recorder.input.shared, tracer.recorder.input.app_proxy
    async with open_tab(shared, surface, app_url, public=public, proxy=proxy) as tab:
        with _as_harness_error("The app did not open"):
            await tab.goto(without_login(app_url))
        yield Screen(tab, surface, tracer)


@contextlib.contextmanager
def _as_harness_error(what: str) -> Iterator[None]:
    try:
        yield
    except PageError as error:
        raise HarnessError(f"{what}: {error}") from None


def _keys(names: Iterable[str]) -> list[str]:
    try:
        return playwright_keys(names)
    except ValueError as error:
        raise ActionRejected(str(error)) from None


def _signature(png: bytes) -> str:
    """A grid of 16 greys: coarse enough to overlook a blinking caret."""
    from PIL import Image

    with Image.open(io.BytesIO(png)) as frame:
        cells = frame.convert("L").resize((_GRID, _GRID), Image.Resampling.BOX).tobytes()
    return cells.hex()[::2]
