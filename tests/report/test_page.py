"""The page in a real Chromium, with the network off."""

import base64
import shutil

import pytest
from playwright.sync_api import expect

from playcall.harness import Feedback
from playcall.harness.evidence.trace import CommandRef, ScreenshotRef, TraceItem
from playcall.harness.report import embedding, write_report
from tests.browser.support import PATIENCE_MS
from tests.report.runs import first_trace, large_run, message, png, result, write_run

HOSTILE = '</script><!--<script><img src=x onerror="document.title=1">{{ 7*7 }}&amp;'


@pytest.fixture
def visit(browser):
    context, errors, addresses = browser.new_context(offline=True), [], []

    def visit(file, fragment=""):
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: addresses.append(request.url))
        page.goto(file.as_uri() + fragment)
        return page

    expect.set_options(timeout=PATIENCE_MS)
    context.set_default_timeout(PATIENCE_MS)
    yield visit
    context.close()
    assert errors == []
    assert all(address.startswith(("file:///", "data:")) for address in addresses)


def test_a_reader_goes_from_the_answer_to_a_transcript(visit, tmp_path):
    actors = {"solo": ["PP"] * 30 + ["FT"] * 10, "reviewed": ["PP"] * 40}
    page = visit(write_report(write_run(tmp_path, actors)))
    expect(page.locator(".sentence")).to_contain_text("reviewed passes more often than solo: +25")
    expect(page.locator("#rates")).to_contain_text("60 / 80")
    expect(page.locator("#pass-at")).to_contain_text("pass@2")
    position = page.locator("#position")
    page.get_by_role("button", name="Next").click()
    expect(position).to_have_text("51 to 100 of 160")
    page.get_by_label("Cases where actors differ").check()
    expect(position).to_have_text("1 to 40 of 40")
    page.get_by_label("Ending").select_option("Not passed")
    expect(position).to_have_text("1 to 20 of 20")
    page.get_by_label("Search").fill("RAN OUT")
    expect(position).to_have_text("1 to 10 of 10")
    page.get_by_role("link", name="case-33").click()
    detail = page.locator("dialog")
    expect(detail).to_contain_text("I worked on case-33.")
    detail.get_by_role("link", name="reviewed 2: pass").click()
    expect(detail).to_contain_text("The check passed.")
    page.keyboard.press("Escape")
    page.wait_for_url(lambda address: "#" not in address)
    page.get_by_label("Actor", exact=True).select_option("reviewed")
    expect(position).to_have_text("No participant matches.")


def test_text_from_a_run_stays_text(visit, tmp_path):
    text = HOSTILE.replace("/", "")
    found = Feedback(summary=HOSTILE, expected=HOSTILE, actual=HOSTILE, owner="actor")
    command = CommandRef(HOSTILE, None, 1, HOSTILE)
    items = [
        message(f"{HOSTILE}\x1b[31m\u202e"),
        TraceItem("2", "command", "completed", HOSTILE, HOSTILE, command=command),
    ]
    actors = {text: [[result("G", reason=HOSTILE, feedback=(found,))]], "b": ["P"]}
    write_run(tmp_path, actors, items=items, names=[HOSTILE], title=HOSTILE)
    first_trace(tmp_path).with_name("changes.diff").write_text(f"+{HOSTILE}")
    page = visit(write_report(tmp_path), "#p0")
    expect(page.locator(".message .text")).to_have_text(f"{HOSTILE}\\u001b[31m\\u202e")
    for place in "h1", "#feedback", "#outcomes", "#list", "dialog h2", ".command", ".diff":
        expect(page.locator(place)).to_contain_text(HOSTILE)
    assert (page.title(), page.locator("img").count()) == (HOSTILE, 0)


def framed(path, label, width, at="frame one.png"):
    items = [
        TraceItem("1", "ui_action", "completed", "click (10, 20)"),
        TraceItem("2", "screenshot", "completed", "1", screenshot_ref=ScreenshotRef(at, label)),
    ]
    (write_run(path, {"a": ["P"]}, items=items) / "frame one.png").write_bytes(png(width))
    return write_report(path)


@pytest.mark.parametrize("label", ["none", "blurred"])
def test_a_raw_frame_shows_beside_its_action_but_does_not_travel(visit, tmp_path, label):
    file = framed(tmp_path / "run", label, 400)
    step = visit(file, "#p0").locator(".step")
    expect(step).to_contain_text("click (10, 20)")
    expect(step.locator("img")).to_have_js_property("naturalWidth", 400)
    assert base64.b64encode(png(400))[:200] not in file.read_bytes()
    alone = visit(shutil.copy(file, tmp_path / "alone.html"), "#p0")
    expect(alone.locator(".step")).to_contain_text("This frame stays in the run directory")


def test_a_blurred_frame_travels_with_the_page(visit, tmp_path):
    alone = shutil.copy(framed(tmp_path / "run", "blurred", 96), tmp_path / "alone.html")
    expect(visit(alone, "#p0").locator(".step img")).to_have_js_property("naturalWidth", 96)


@pytest.mark.parametrize("at", ["http://127.0.0.1/x.png", "javascript:1", "../frame one.png"])
def test_a_frames_path_cannot_lead_out_of_the_directory(visit, tmp_path, at):
    page = visit(framed(tmp_path, "none", 400, at), "#p0")
    expect(page.locator(".step")).to_be_visible()
    links = page.locator("dialog a").evaluate_all("links => links.map(link => link.href)")
    assert all(link.startswith(f"{tmp_path.as_uri()}/") for link in links)


def test_a_file_that_links_out_of_the_directory_is_not_embedded(tmp_path):
    (tmp_path / "diary").write_text("Dear diary")
    run = write_run(tmp_path / "run", {"a": ["P"]})
    first_trace(run).with_name("changes.diff").symlink_to(tmp_path / "diary")
    assert "Dear diary" not in write_report(run).read_text()


def test_a_long_transcript_says_where_it_is_cut(visit, tmp_path):
    items = [message("x" * 50_000), *(message(f"Said {n}.", str(n)) for n in range(1000))]
    detail = visit(write_report(write_run(tmp_path, {"a": ["P"]}, items=items)), "#p0")
    for words in "[Cut here; transcript.txt has the rest.]", "601 items are left out", "Said 999.":
        expect(detail.locator("dialog")).to_contain_text(words)


def test_a_rare_failure_gets_its_transcript_and_the_others_link_to_theirs(visit, tmp_path):
    page = visit(write_report(write_run(tmp_path, {"a": ["P"] * 450 + ["T"]})), "#p450")
    expect(page.locator("dialog")).to_contain_text("I worked on case-450.")
    page.evaluate("location.hash = 'p449'")
    expect(page.locator("dialog")).to_contain_text("This transcript is not in the page.")
    with page.expect_popup() as opened:
        page.get_by_role("link", name="transcript.txt").click()
    expect(opened.value.locator("body")).to_contain_text("I worked on case-449.")
    expect(page.locator("#participants")).to_contain_text("holds 400 of 451 transcripts")


def test_the_page_stays_usable_with_a_hundred_thousand_participants(visit, tmp_path):
    file = write_report(large_run(tmp_path, cases=10_000))
    page = visit(file)
    expect(page.locator("#position")).to_have_text("1 to 50 of 100,000")
    page.get_by_label("Search").fill("case-9999")
    expect(page.locator("#position")).to_have_text("1 to 10 of 10")
    assert page.locator("*").count() < 3000
    assert file.stat().st_size < 10 * 2**20


def test_past_its_budget_the_page_says_what_it_leaves_out(visit, tmp_path, monkeypatch):
    monkeypatch.setattr(embedding, "ROW_BYTES", 1000)
    page = visit(write_report(large_run(tmp_path, cases=100, traces=0)), "#p999")
    expect(page.locator("#participants")).to_contain_text("Only the first 500 of 1,000")
    expect(page.locator("#rates")).to_contain_text("/ 500")
    expect(page.locator("dialog")).to_contain_text("not listed here")


@pytest.mark.parametrize(
    ("cases", "fields", "words"),
    [
        (["-", "-"], {"mode": "dry-run"}, "Dry run"),
        (["-", "-"], {"state": "running"}, "Unfinished run: results for 0 of 4"),
        (["A", "-"], {"state": "stopped"}, "Unfinished run: results for 0 of 4"),
        (["P", "-"], {"state": "stopped"}, "Unfinished run: results for 2 of 4"),
    ],
)
def test_a_run_that_is_not_whole_says_so_first(visit, tmp_path, cases, fields, words):
    page = visit(write_report(write_run(tmp_path, {"a": cases, "b": cases}, **fields)))
    expect(page.get_by_role("alert")).to_contain_text(words)
    expect(page.get_by_role("alert")).to_be_in_viewport()


def test_the_page_follows_the_colour_scheme_and_fits_a_phone(visit, tmp_path):
    page = visit(write_report(large_run(tmp_path, cases=10)))
    assert page.locator("figure .bars").count() == 4
    expect(page.locator("body")).to_have_css("background-color", "rgb(246, 247, 249)")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(16, 19, 25)")
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 375
