"""How long a session's page takes to open in Chromium: ``python -m benchmarks.web``."""

import shutil
import statistics
import tempfile
import time
from pathlib import Path

import trio
from playwright.sync_api import sync_playwright

from playcall import host, web
from playcall.agents.spec import AgentSpec
from playcall.machine.load import from_data
from playcall.snapshot.store import SessionStore

SIZES = (100, 10_000)
ROUNDS = 15
AGENT = AgentSpec("scripted", replies=('Done.\nFSM-RESULT: {"guard": "done"}',))


async def stored_run(store: SessionStore, folder: Path, steps: int) -> str:
    routes = [{"when": f"visits.work < {steps}", "to": "work"}, {"to": "done"}]
    work = {"role": "coder", "prompt": "Go", "next": routes, "max_visits": steps}
    states = {"work": work, "done": {"final": "success"}}
    keys = {"schema": 1, "id": "loop", "roles": ["coder"], "adjudicate": "marker"}
    playbook = from_data(keys | {"start": "work", "states": states})
    plan = host.prepare(playbook, players={"coder": AGENT}, cwd=folder)
    async with host.open_run(plan, store=store) as run:
        report = await run.start()
    assert (report.status, report.spend.calls) == ("succeeded", steps)
    return run.session_id


def time_pages(urls: dict[int, str]) -> dict[int, list[float]]:
    """From asking for a page until its rows and its first details are shown, taking turns."""
    seconds: dict[int, list[float]] = {steps: [] for steps in urls}
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        for _ in range(ROUNDS):
            for steps, url in urls.items():
                page.goto("about:blank")
                page.goto(url)
                shown = "() => document.querySelector('#detail h3') && performance.now()"
                seconds[steps].append(page.wait_for_function(shown).json_value() / 1000)
                time.sleep(0.5)  # The page asks once more when its stream opens.
    return seconds


async def main(folder: Path) -> None:
    async with host.open_store(folder / "sessions.db") as store, trio.open_nursery() as nursery:
        ids = {steps: await stored_run(store, folder, steps) for steps in SIZES}
        url = await nursery.start(web.serve, store)
        urls = {steps: url.replace("/?", f"/sessions/{ids[steps]}?") for steps in SIZES}
        for steps, seconds in (await trio.to_thread.run_sync(time_pages, urls)).items():
            print(f"{steps:>6,} steps: {statistics.median(seconds) * 1000:.0f} ms")
        nursery.cancel_scope.cancel()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        trio.run(main, Path(scratch))
