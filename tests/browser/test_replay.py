"""Many scenarios run once, side by side in one browser; each test then reads its own result."""

import base64
import socket
import threading
from types import SimpleNamespace

import pytest
import trio

from playcall.harness.resources.shared import open_shared
from tests.browser.support import (
    PATIENCE_MS,
    App,
    Site,
    items,
    participate,
    serving,
    stored_text,
    write_lab,
)

pytestmark = pytest.mark.timeout(900)

LOGIN = "gardener:open%2Fsesame"
WAYS_OUT = ("redirect", "link", "popup", "script")
MORE_AND_MORE_MS = 4000, 20_000, 100_000

UPSTREAM_SPELLINGS = """\
schema: humanish.scenario.v1
id: spellings
persona: somebody
mode: dry-run
browser: {start_path: /echo}
steps:
  - {name: Read the page, expectation: Prose is never executed.}
  - name: Type A Card!
    browser: {action: Type, selector: input, value: "0042"}
  - {id: Same ID, action: wait_for selector, selector: button}
  - {id: Same ID, action: PRESS, expect: {state_changed: true, selector_visible: b}}
  - {action: expect-text, value: "Got synthetic.user@example.test"}
"""


def goto(path, **expect):
    return {"id": "open", "action": "goto", "path": path, "expect": expect}


def click(selector, **expect):
    return {"id": "click", "action": "click", "selector": selector, "expect": expect}


def pages(outside, release):
    def locked(headers):
        wanted = "Basic " + base64.b64encode(b"gardener:open/sesame").decode()
        if headers["Authorization"] == wanted:
            return 200, {}, "<p>Inside"
        return 401, {"WWW-Authenticate": "Basic"}, "<p>Locked"

    return {
        "/echo": """<input><button onclick="this.outerHTML =
            '<b>Got ' + document.querySelector('input').value + '</b>'">Go</button>""",
        "/find": """<input><button onclick="location =
            '/people/' + document.querySelector('input').value">Go</button>""",
        "/query": "<body onload='document.body.innerText = location.search + location.hash'>",
        "/cookie": lambda headers: (200, {"Set-Cookie": "a=1"}, f"<p>Cookie: {headers['Cookie']}"),
        "/locked": locked,
        "/unwell": lambda headers: (503, {}, "<p>Unwell"),
        "/never": lambda headers: release.wait() and (200, {}, ""),
        "/stuck": "<a href=/never>Wait</a>",
        "/redirect": lambda headers: (302, {"Location": f"{outside}/?token=hunter2"}, ""),
        "/link": f"<a href='{outside}'>Leave</a>",
        "/popup": f"<a href='{outside}' target=_blank>Leave</a>",
        "/script": f"<a onclick='location = \"{outside}\"'>Leave</a>",
        "/parts": f"""<img src='{outside}/i'><img src=/redirect><iframe src='{outside}/f'></iframe>
            <link rel=stylesheet href='{outside}/c'><link rel=preconnect href='{outside}'>
            <script src='{outside}/s'></script><script>
            const worker = new Worker(URL.createObjectURL(new Blob(
                ["fetch('{outside}/w').catch(() => 0).then(postMessage)"])));
            Promise.allSettled([
                fetch('{outside}/x'),
                new Promise(done => new WebSocket('ws{outside[4:]}').onerror = done),
                new Promise(done => worker.onmessage = done),
            ]).then(() => document.body.append('All tried'))</script>""",
    }


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    folder, release, results = tmp_path_factory.mktemp("replay"), threading.Event(), {}
    with (
        pytest.MonkeyPatch.context() as patch,
        serving(Site(host="127.0.0.2")) as outside,
        serving(Site(pages(outside.url, release))) as site,
        serving(App(0, broken=True)) as broken,
        socket.socket() as closed,
    ):
        patch.setenv("HOME", str(folder))
        closed.bind(("127.0.0.1", 0))
        gone = f"http://127.0.0.1:{closed.getsockname()[1]}"
        secret = {"id": "type", "action": "fill", "selector": "input", "value": "Ann O'Neil (VIP)"}
        usual = {
            "spellings": (site.url, UPSTREAM_SPELLINGS),
            "query": (site.url, [goto("/query?key=hunter2#part", text="?key=hunter2#part")]),
            "cookie 1": (site.url, [goto("/cookie", text="None"), goto("/cookie", text="a=1")]),
            "cookie 2": (site.url, [goto("/cookie", text="None"), goto("/cookie", text="a=1")]),
            "login": (site.url.replace("//", f"//{LOGIN}@"), [goto("/locked", text="Inside")]),
            "localhost": (site.url.replace("127.0.0.1", "localhost"), [goto("/", text="Nothing")]),
            "unwell": (f"{site.url}/unwell", [goto("/")]),
            "down": (gone, [goto("/?key=hunter2"), goto("/")]),
            "bad selector": (site.url, [goto("/"), click("a[")]),
            "in a path": (site.url, [goto("/find"), secret, click("button", text="Nothing here")]),
            "redirect": (site.url, [goto("/redirect")]),
            "parts": (site.url, [goto("/parts", text="All tried")]),
        }
        # These wait until their patience ends. Each is given more until its reason has the words.
        false = [goto("/", text="Absent", selectorVisible="b"), goto("/", text="here")]
        typed = [goto("/echo"), secret, click("button", text="Ann O'Neil (VIP)!")]
        hasty = {
            "false": (site.url, false, "text-present"),
            "missing": (site.url, [goto("/"), click("#missing"), goto("/")], "#missing"),
            "typed": (site.url, typed, "text-present"),
            "broken": (broken.url, None, "text-present"),
            "stuck": (site.url, [goto("/stuck"), click("a")], "did not answer"),
            **{
                way: (site.url, [goto(f"/{way}"), click("a", text="Gone")], "led away")
                for way in WAYS_OUT[1:]
            },
        }

        async def run(shared, name, url, steps, patience=PATIENCE_MS, **given):
            actor = {"type": "scripted-browser", "options": {"stepTimeoutMs": patience}}
            lab = write_lab(tmp_path_factory.mktemp("lab"), url, actor, steps=steps)
            results[name] = await participate(lab, shared=shared, **given)
            return results[name]

        async def run_hastily(shared, name, url, steps, words):
            for patience in MORE_AND_MORE_MS:
                if words in (await run(shared, name, url, steps, patience)).reason:
                    break

        async def main():
            async with open_shared() as shared:
                for start, cases in (run, usual), (run_hastily, hasty):
                    async with trio.open_nursery() as nursery:
                        for name, case in cases.items():
                            nursery.start_soon(start, shared, name, *case)
                slow = [goto("/"), goto("/never")]
                for time in MORE_AND_MORE_MS:
                    if steps_of(await run(shared, "slow", site.url, slow, timeout_ms=time))[1:]:
                        break

        try:
            trio.run(main)
        finally:
            release.set()
        yield SimpleNamespace(results=results, outside=outside)


def steps_of(result):
    return [(item.id, item.status) for item in items(result.trace, "ui_action")]


@pytest.mark.parametrize("name", ["query", "cookie 1", "cookie 2", "login", "localhost"])
def test_a_participant_has_its_own_cookies_and_the_whole_address(ran, name):
    assert ran.results[name].reason == "Every step passed."


def test_upstream_spellings_and_nested_steps_run_as_they_are(ran):
    result = ran.results["spellings"]
    ids = ["step-02-type-a-card", "same-id", "same-id-step-4", "step-05-step-5"]
    assert steps_of(result) == [(name, "passed") for name in ids]
    assert result.trace.items[0].title == "fill: Type A Card!"


def test_a_broken_app_fails_the_step_that_it_broke(ran):
    result = ran.results["broken"]
    assert (result.status, result.completion_reason) == ("failed", "step_failed")
    assert result.reason.startswith("Step submit (click: Sign up) failed. text-present:")
    assert "url-includes" in result.reason
    assert "state-changed" not in result.reason


def test_a_false_expectation_blocks_its_step_and_the_replay_goes_on(ran):
    result = ran.results["false"]
    assert [status for _, status in steps_of(result)] == ["blocked", "passed"]
    assert result.completion_reason == "step_failed"
    counts = {"steps": 2, "actions": 2, "assertions": 3, "blocked": 1, "screenshots": 2}
    assert result.trace.counts == counts


@pytest.mark.parametrize(
    ("name", "cause"), [("missing", "#missing was not clickable"), ("bad selector", "selector")]
)
def test_a_step_that_cannot_be_done_ends_the_replay_with_a_frame(ran, name, cause):
    result = ran.results[name]
    assert steps_of(result) == [("open", "passed"), ("click", "blocked")]
    assert result.completion_reason == "step_failed"
    assert cause in result.reason
    assert (result.folder / result.trace.items[-1].screenshot_ref.path).is_file()


def test_a_click_that_leads_to_a_slow_page_blames_the_page(ran):
    assert ran.results["stuck"].reason.endswith("The page that it leads to did not answer in time.")


@pytest.mark.parametrize(("name", "cause"), [("unwell", "HTTP 503"), ("down", "is it running?")])
def test_an_app_that_is_down_is_a_failure_of_the_app(ran, name, cause):
    assert ran.results[name].completion_reason == "step_failed"
    assert cause in ran.results[name].reason


def test_the_deadline_is_a_timeout_however_many_steps_ran(ran):
    result = ran.results["slow"]
    assert (result.completion_reason, result.trace.stop_cause) == ("timed_out", None)
    assert [status for _, status in steps_of(result)] == ["passed", "blocked"]
    assert result.trace.items[-1].screenshot_ref is None


@pytest.mark.parametrize("way", WAYS_OUT)
def test_a_way_out_of_loopback_fails_its_step(ran, way):
    assert ran.results[way].completion_reason == "step_failed"
    assert "It led away from loopback" in ran.results[way].reason


def test_parts_of_a_page_that_lie_elsewhere_are_refused_with_a_notice(ran):
    result = ran.results["parts"]
    assert result.completion_reason == "goal_satisfied"
    assert items(result.trace, "notice")[0].title == "Requests refused"


def test_nothing_connects_to_an_address_that_the_guard_does_not_allow(ran):
    assert ran.outside.connections == 0


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("typed", ["Neil"]),
        ("in a path", ["Neil"]),
        ("login", ["sesame", "gardener"]),
        ("query", ["hunter2"]),
        ("down", ["hunter2"]),
        ("redirect", ["hunter2", "127.0.0.2"]),
    ],
)
def test_typed_text_and_what_urls_carry_are_in_no_stored_file(ran, name, words):
    text = stored_text(ran.results[name].folder)
    assert [word for word in words if word in text] == []
