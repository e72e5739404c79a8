"""The Chromium that a worker's participants share: how it is started, and torn down."""

import contextlib
import os
import re
import shutil
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

import attrs
import trio

from playcall._extras import missing_extra
from playcall.harness.browser.asyncio_thread import AsyncioThread, open_asyncio_thread
from playcall.harness.browser.urls import LOOPBACK
from playcall.harness.evidence.outcomes import HarnessError
from playcall.supervision import clock
from playcall.supervision.process.marks import marked, new_mark
from playcall.supervision.process.teardown import Teardown
from playcall.supervision.process.watchdog import watchdog

if TYPE_CHECKING:
    from playwright.async_api import Browser, CDPSession, Playwright

T = TypeVar("T")

SETTING = "PLAYCALL_CHROMIUM"
GRACE = 3.0
_DRIVER_SECONDS = 30.0
_PROGRAMS = ("chromium", "chromium-browser", "google-chrome")
_HOW_TO_GET_ONE = f"run `playwright install chromium`, or set {SETTING} to the path of one"

_FEATURES_OFF = (
    # Renderers that nobody sees. They are two thirds of what a new context costs.
    *("WebUIOmniboxPopup", "WebUIOmniboxAimPopup", "SpareRendererForSitePerProcess"),
    # Chromium heeds only the last list, so these of Playwright's must be said again.
    *("AimEnabled", "AvoidCorsURLLoaderRestartOnRedirect", "AvoidUnnecessaryBeforeUnloadCheckSync"),
    *("DestroyProfileOnBrowserClose", "HttpsFirstBalancedModeAutoEnable", "HttpsUpgrades"),
    *("LensOverlay", "MediaRouter", "NetworkTimeServiceQuerying", "OptimizationHints"),
    *("PaintHolding", "PreconnectToSearch", "ThirdPartyStoragePartitioning", "Translate"),
)
# Playwright adds its own flags, which switch off background networking, updates and sync.
_FLAGS = ("--disable-gpu", "--disable-quic", f"--disable-features={','.join(_FEATURES_OFF)}")
# Intercepting requests would miss redirects, workers and sockets. Every connection asks the
# resolver first, even for an IP address, unless a proxy or WebRTC goes around it.
_LOOPBACK_ONLY = (
    f"--host-resolver-rules=MAP * ~NOTFOUND, {', '.join(f'EXCLUDE {host}' for host in LOOPBACK)}",
    "--no-proxy-server",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
)


class PageError(Exception):
    """The browser is well, but the page did not do what was asked of it."""


class PageTimeout(PageError):
    """The page did not get there in time."""


@attrs.define
class Chromium:
    browser: "Browser"
    _thread: AsyncioThread
    _control: "CDPSession"
    _lost: bool = False
    limiter: trio.CapacityLimiter = attrs.Factory(lambda: trio.CapacityLimiter(os.cpu_count() or 1))
    """Held to open a page or take a frame. Many at once would starve the steps that are timed."""

    def is_alive(self) -> bool:
        return not self._lost and self.browser.is_connected()

    async def run(self, call: Coroutine[Any, Any, T]) -> T:
        """Await a Playwright call.

        Raises:
            PageError: It failed.
            HarnessError: It failed because the browser, or the page's process, is gone.
        """
        from playwright.async_api import TimeoutError as PlaywrightTimeout

        try:
            return await self._thread.run(call)
        except Exception as error:
            message = _first_line(error)
            if not await self._answers() or re.search("(Page|Target) crashed", message):
                raise HarnessError("The browser crashed.", "browser") from None
            if not isinstance(error, PlaywrightTimeout):
                raise PageError(message) from None
            if "waiting for scheduled navigations" in str(error):  # The action itself was done.
                raise PageError("The page that it leads to did not answer in time.") from None
            raise PageTimeout(message) from None

    async def _answers(self) -> bool:
        # The calls in flight fail before Playwright hears that the browser has gone.
        try:
            await self._thread.run(self._control.send("Browser.getVersion"))
        except Exception:
            self._lost = True
        return not self._lost


def browser_program() -> str | None:
    """The Chromium to start, or ``None`` for Playwright's own."""
    names = filter(None, (os.environ.get(SETTING), *_PROGRAMS))
    return next(filter(None, map(shutil.which, names)), None)


def browser_obstacles() -> Iterator[str]:
    yield from filter(None, [missing_extra("browser", "playwright", "PIL")])
    if (setting := os.environ.get(SETTING)) and not shutil.which(setting):
        yield f"{SETTING} names no program: {setting}"


@contextlib.asynccontextmanager
async def open_chromium(public: bool) -> AsyncIterator[Chromium]:
    """Start a headless browser which, unless ``public``, can connect to loopback only.

    Playwright's driver ends when our pipe to it closes, however we die. The browser's processes
    get the same teardown and watchdog as any other program of ours.

    Raises:
        HarnessError: It did not start.
        TeardownError: Its end could not be confirmed.
    """
    for obstacle in browser_obstacles():
        raise HarnessError(f"The browser cannot start: {obstacle}", "browser")
    from playwright.async_api import async_playwright

    mark, driver = new_mark(), async_playwright()
    teardown = Teardown("the browser", GRACE, mark=mark)
    async with open_asyncio_thread() as thread, contextlib.AsyncExitStack() as cleanup:
        watchdog.watch(mark)
        cleanup.callback(watchdog.forget, mark)
        cleanup.push_async_callback(teardown.run)  # For a browser that was still being launched.
        cleanup.push_async_callback(_attempt, thread, driver.__aexit__, _DRIVER_SECONDS)
        try:
            # A driver that is given up on while it starts can no longer be told to stop.
            with clock.fail_after(_DRIVER_SECONDS, shield=True):
                playwright = await thread.run(driver.start())
            browser, control, pid = await thread.run(_launch(playwright, mark, public))
            teardown.group = os.getpgid(pid)
        except Exception as error:
            raise HarnessError(f"The browser cannot start: {_why_not(error)}", "browser") from error
        watchdog.watch(mark, teardown.group)
        cleanup.push_async_callback(teardown.run)
        cleanup.push_async_callback(_attempt, thread, browser.close, GRACE)
        yield Chromium(browser, thread, control)


async def _launch(
    playwright: "Playwright", mark: str, public: bool
) -> tuple["Browser", "CDPSession", int]:
    browser = await playwright.chromium.launch(
        executable_path=browser_program(),
        args=[*_FLAGS, *(() if public else _LOOPBACK_ONLY)],
        env={**marked(os.environ, mark)},
        chromium_sandbox=os.geteuid() != 0,  # Chromium cannot sandbox root.
        # Ctrl-C reaches the driver too, and must end a run as an abort, not as a crash.
        handle_sigint=False,
    )
    control = await browser.new_browser_cdp_session()
    processes = (await control.send("SystemInfo.getProcessInfo"))["processInfo"]
    return browser, control, next(each["id"] for each in processes if each["type"] == "browser")


async def _attempt(
    thread: AsyncioThread, close: Callable[[], Coroutine[Any, Any, None]], seconds: float
) -> None:
    with clock.move_on_after(seconds, shield=True), contextlib.suppress(Exception):
        await thread.run(close())


def _why_not(error: Exception) -> str:
    if "Executable doesn't exist" in str(error):
        return f"no Chromium was found; {_HOW_TO_GET_ONE}"
    if re.search("No usable sandbox|sandboxing failed", str(error)):
        return f"this system denies it a sandbox; set {SETTING} to a Chromium of the system's own"
    return f"{_first_line(error)}; {_HOW_TO_GET_ONE}"


def _first_line(error: Exception) -> str:
    # The lines after it are a log of the call, with its arguments.
    return re.sub(r"^\w+\.\w+: (Error: )?", "", str(error).partition("\n")[0])
