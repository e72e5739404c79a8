"""One participant's part of the browser: its own cookies, storage and pages."""

import contextlib
from collections import deque
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import urlsplit

import trio

from playcall.harness.browser.chromium import GRACE, Chromium, PageError, open_chromium
from playcall.harness.browser.urls import is_loopback, login_of, without_login
from playcall.harness.evidence.outcomes import HarnessError
from playcall.harness.resources.shared import Shared
from playcall.supervision import clock

if TYPE_CHECKING:
    from playwright.async_api import BrowserContext, HttpCredentials, Page, Request

SETTLE = 0.3
"""Seconds for a page to react to an action."""

_FRAME_TIMEOUT_MS = 20_000
_LOOKS = 5
_LOOK = "[document.title, document.body?.innerText ?? '', window.scrollY]"


class Surface(NamedTuple):
    width: int
    height: int
    scale: int = 1
    mobile: bool = False


class View(NamedTuple):
    url: str
    title: str
    text: str
    scroll_y: float


class Tab:
    """One participant's page. Await the calls of ``page`` through ``run``."""

    page: "Page"

    def __init__(self, chromium: Chromium) -> None:
        self.run = chromium.run
        self._chromium = chromium
        self._refused: deque[bool] = deque()

    async def goto(self, url: str) -> None:
        await self.run(self.page.goto(url, wait_until="domcontentloaded", timeout=0))

    async def frame(self) -> bytes:
        async with self._chromium.limiter:
            # Hiding the caret takes a script in each frame, before and after.
            return await self.run(self.page.screenshot(timeout=_FRAME_TIMEOUT_MS, caret="initial"))

    async def look(self) -> View:
        for _ in range(_LOOKS - 1):
            with contextlib.suppress(PageError):  # A navigation takes the document away.
                return await self._look()
            await trio.sleep(SETTLE)
        return await self._look()

    async def _look(self) -> View:
        seen = await self.run(self.page.evaluate(_LOOK))
        return View(self.page.url, *seen)

    def follow_popups(self) -> None:
        """Turn to the newest page that is still open."""
        self.page = [self.page, *self.page.context.pages][-1]

    def take_refused(self) -> tuple[int, int]:
        """Count the pages, and the other requests, that were kept from leaving loopback."""
        taken = [self._refused.popleft() for _ in range(len(self._refused))]
        return taken.count(True), taken.count(False)

    async def _open(self, context: "BrowserContext", public: bool) -> None:
        if not public:
            context.on("request", self._notice)
        self.page = await context.new_page()

    def _notice(self, request: "Request") -> None:
        """This only reports, on Playwright's thread. It is the browser itself that refuses."""
        from playwright.async_api import Error

        if request.url.startswith("http") and not is_loopback(request.url):
            is_page = request.is_navigation_request()
            with contextlib.suppress(Error):  # The first request of a popup has no frame yet.
                is_page = is_page and request.frame.parent_frame is None
            self._refused.append(is_page)


def refusal_notice(requests: int) -> tuple[str, str]:
    """The title and the text."""
    text = f"The browser refused {requests} of the page's requests: they leave loopback."
    return "Requests refused", text


@contextlib.asynccontextmanager
async def open_tab(
    shared: Shared,
    surface: Surface,
    app_url: str,
    *,
    public: bool = False,
    proxy: str | None = None,
) -> AsyncIterator[Tab]:
    """Open a blank page, which answers for the app with the login in ``app_url``, if any.

    Raises:
        HarnessError: The browser did not start, or gave no page.
    """
    async with shared.use(open_chromium, public, alive=Chromium.is_alive) as chromium:
        tab, context = Tab(chromium), None
        try:
            try:
                async with chromium.limiter:
                    # A context that is given up on while it is made could never be closed.
                    with clock.fail_after(30, shield=True):
                        context = await _new_context(chromium, surface, app_url, public, proxy)
                    await tab.run(tab._open(context, public))
            except (PageError, trio.TooSlowError) as error:
                raise HarnessError(f"The browser opened no page. {error}", "browser") from None
            yield tab
        finally:
            if context:
                with (
                    clock.move_on_after(GRACE, shield=True),
                    contextlib.suppress(PageError, HarnessError),
                ):
                    await tab.run(context.close())


async def _new_context(
    chromium: Chromium, surface: Surface, app_url: str, public: bool, proxy: str | None
) -> "BrowserContext":
    credentials: HttpCredentials | None = None
    if login := login_of(app_url):
        app = urlsplit(without_login(app_url))
        origin = f"{app.scheme}://{app.netloc}"
        credentials = {"username": login[0], "password": login[1], "origin": origin}
    return await chromium.run(
        chromium.browser.new_context(
            viewport={"width": surface.width, "height": surface.height},
            device_scale_factor=surface.scale,
            is_mobile=surface.mobile,
            has_touch=surface.mobile,
            http_credentials=credentials,
            # Chromium would go round a proxy to reach loopback.
            proxy={"server": proxy, "bypass": "<-loopback>"} if proxy else None,
            accept_downloads=False,
            ignore_https_errors=not public,  # A server on loopback signs its own certificate.
        )
    )
