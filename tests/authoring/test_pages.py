"""The picture and the session page, in a real browser with no network."""

import itertools
import json
import random
import stat
import time
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import pytest
import trio
from playwright.sync_api import expect

import playcall
from playcall.agents.contract import Reply
from playcall.host import find_playbook, prepare
from playcall.machine.load import from_data
from playcall.pages import picture
from tests.authoring.release import SCRIPT, TASK, StandIns, agent, marked, record
from tests.support.real_agents import repository

HOSTILE = '</template></script><script>document.title=1</script><img src=x onerror="alert(1)">&amp;'


@pytest.fixture
def visit(browser):
    context, trouble = browser.new_context(offline=True), []

    def visit(file):
        page = context.new_page()
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("request", lambda it: it.url == file.as_uri() or trouble.append(it.url))
        page.goto(file.as_uri())
        return page

    expect.set_options(timeout=30_000)
    yield visit
    context.close()
    assert trouble == []


@pytest.fixture
def session(tmp_path, visit):
    def session(*arguments):
        with ThreadPoolExecutor() as pool:  # Playwright has an event loop in this thread.
            pool.submit(trio.run, record, tmp_path, *arguments).result()
        return visit(tmp_path / "session.html")

    return session


def playbook(states, **keys):
    states |= {"done": {"final": "success"}}
    keys |= {"schema": 1, "id": "p", "roles": ["coder"], "start": next(iter(states))}
    return from_data(keys | {"states": states, "adjudicate": "marker"})


def rows(page):
    describe = (
        "it => [it.style.getPropertyValue('--depth'), it.dataset.state, it.children[1].innerText]"
    )
    found = page.eval_on_selector_all(".batch .row", f"all => all.map({describe})")
    return [f"{'  ' * int(depth)}{state} {outcome}" for depth, state, outcome in found]


def taken(page):
    arrows = "figure:not([hidden]) .arrow.taken"
    ends = "all => all.map(it => `${it.dataset.from}>${it.dataset.to}`)"
    return set(page.eval_on_selector_all(arrows, ends))


def test_a_nested_and_parallel_run_can_be_followed(session, tmp_path):
    page = session(StandIns(SCRIPT, {"auditor": 0.1, "writer": 0.1}))
    assert stat.S_IMODE((tmp_path / "session.html").stat().st_mode) == 0o600
    assert str(tmp_path) not in (tmp_path / "session.html").read_text()
    assert "|".join(rows(page)) == (
        " task|change done|  implement done|  test broken|  implement done|  test passed"
        "|  review changes|  implement done|  test passed|  review approved|  done success"
        "|verify joined|  lint done|  audit audited|  notes done|confirm question"
        "|confirm reply|confirm ship|tag done|released success"
    )
    expect(page.locator("header")).to_contain_text("Tokens77,880 Cost$0.28")
    assert taken(page) == {
        *("ready>change", "change>verify", "verify>confirm", "confirm>tag", "tag>released")
    }
    audit, notes = (
        page.locator(f".row[data-state={name}] i.player").bounding_box()
        for name in ("audit", "notes")
    )
    assert max(audit["x"], notes["x"]) < min(it["x"] + it["width"] for it in (audit, notes))

    page.click("nav >> text=fix")
    assert {"test>implement", "review>implement"} <= taken(page)
    assert "implement>unsettled" not in taken(page)
    expect(page.locator(".box[data-state=implement] .count")).to_have_text("×3")  # noqa: RUF001
    page.click(".box[data-state=review]")
    expect(page.locator(".row[aria-current]")).to_contain_text("11,440")
    for text in (f"the request: {TASK}", SCRIPT["reviewer"][0], SCRIPT["judge"][0], "440 tokens"):
        expect(page.locator("#detail")).to_contain_text(text)
    page.keyboard.press("ArrowUp")
    expect(page.locator("#detail")).to_contain_text("pytest -q")
    expect(page.locator("#detail")).to_contain_text("42 passed")

    page.fill("#search", "1 FAILED")
    expect(page.locator(".batch .row:visible")).to_have_count(2)
    paper = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(paper)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(paper) != light
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_failures_restarts_and_cancelled_branches_are_told_apart(session):
    down = Reply("error", error="the model is down")
    script = SCRIPT | {"coder": [down, *SCRIPT["coder"]], "writer": [trio.sleep_forever]}
    team = StandIns(script | {"auditor": [down]}, {"lint": 60})
    page = session(team, lambda run: run.start(TASK))
    assert rows(page)[2:4] == ["  implement failure", "  implement done"]
    assert rows(page)[-4:] == [
        *("  lint cancelled", "  audit failure", "  notes cancelled", "dropped failure")
    ]
    assert "verify>dropped" in taken(page)
    page.click(".row[data-state=audit]")
    expect(page.locator("#detail")).to_contain_text("the model is down")


def test_the_wait_for_the_boss_is_not_on_the_clock(session, tmp_path, monkeypatch):
    async def play(run):
        await run.start(TASK)
        time_ns = time.time_ns
        monkeypatch.setattr("time.time_ns", lambda: time_ns() + 10**14)
        await run.reply("ship")

    page = session(None, play)
    times = [
        json.loads(it)["timestamp"] for it in (tmp_path / "trace.jsonl").read_text().splitlines()
    ]
    assert times[-1] - times[0] > 10**8
    expect(page.locator("header dl")).not_to_contain_text(" h ")


def test_markup_stays_text(session):
    outcomes = {HOSTILE: {"verbatim": ["said"], "next": "done"}}
    state = {"role": "coder", "description": HOSTILE, "prompt": "{{ task }}", "outcomes": outcomes}
    plan = prepare(playbook({HOSTILE: state}, input="task"), players={"coder": agent("coder")})
    team = StandIns({"coder": [marked(f"\n{HOSTILE}", HOSTILE)]})
    page = session(team, lambda run: run.start(HOSTILE), plan)
    page.click(".box.role")
    assert page.locator("#detail pre").nth(1).text_content().startswith(f"\n{HOSTILE}")
    assert page.title() == HOSTILE
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 1)


def test_a_thousand_steps_and_a_huge_reply_stay_usable(session):
    routes = [{"when": "visits.work < 1000", "to": "work"}, {"to": "done"}]
    work = {"role": "coder", "prompt": "Go", "next": routes, "max_visits": 1000}
    book = playbook({"work": work})
    team = StandIns({"coder": [marked("word " * 2_000_000 + "needle"), marked("More.")]})
    page = session(team, lambda run: run.start(), prepare(book, players={"coder": agent("coder")}))
    page.locator(".row[data-state=work]").last.click()
    expect(page.locator("#detail")).to_contain_text("More.")
    page.fill("#search", "needle")
    page.click(".batch .row:visible")
    reply = page.locator("#detail pre").nth(1)
    assert len(reply.text_content()) == 20_000
    page.click("text=Show more (10,000,")
    assert len(reply.text_content()) > 500_000


@pytest.mark.parametrize("name", ["code", "review", "decide"])
def test_no_words_of_a_picture_overlap_or_leave_their_box(tmp_path, visit, name):
    (tmp_path / "it.svg").write_text(picture(find_playbook(name).playbook))
    page = visit(tmp_path / "it.svg")
    frames = "all => all.map(it => it.getBoundingClientRect().toJSON())"
    texts = page.eval_on_selector_all(".box:not(.parallel), .label", frames)
    assert len(texts) >= 10
    for a, b in itertools.combinations(texts, 2):
        apart = max(a["left"], b["left"]) >= min(a["right"], b["right"])
        assert apart or max(a["top"], b["top"]) >= min(a["bottom"], b["bottom"])
    spill = "all => all.map(it => it.getBBox().width - it.querySelector('rect').getBBox().width)"
    assert max(page.eval_on_selector_all(".box", spill)) < 1


def test_two_thousand_tangled_states_are_all_drawn():
    dice, names = random.Random(1), [f"s{number}" for number in range(2000)]
    states = {
        name: {"run": "x", "next": after, "on_error": dice.choice(names)}
        for name, after in itertools.pairwise([*names, "done"])
    }
    groups = ElementTree.fromstring(picture(playbook(states))).findall("{*}g")
    assert {it.get("data-state") for it in groups} >= set(names)
    arrows = {(it.get("data-from"), it.get("data-to")) for it in groups}
    assert arrows >= {(name, state["on_error"]) for name, state in states.items() if name != "done"}


def test_a_state_with_hundreds_of_outcomes_is_drawn():
    ends = {f"s{number}": {"run": "x", "next": "hub", "on_error": "done"} for number in range(500)}
    hub = {"role": "coder", "prompt": "Go", "outcomes": {name: {"next": name} for name in ends}}
    svg = picture(playbook({"hub": hub} | ends))
    assert svg.count('data-from="hub"') == svg.count('data-to="hub"') - 1 == 500


def test_a_picture_is_well_formed_whatever_the_playbook_says():
    routes = [{"when": "'<&\x01' == 1", "to": "<日本語>"}, {"to": "done"}]
    svg = picture(playbook({"<日本語>": {"run": f"\x1b{HOSTILE}", "next": routes}}))
    assert "<日本語>" in "".join(ElementTree.fromstring(svg).itertext())


def test_a_fan_out_shows_its_landings_and_what_it_kept(cli, visit):
    each = {"each": ["good", "bad"], "run": 'touch "$NAME"', "env": {"NAME": "{{ item }}"}}
    each |= {"worktree": True, "land": {"check": "test ! -e bad"}, "next": "done"}
    name = cli.playbook(
        "p",
        {"note": {"run": "echo '<i>' > log", "next": "save"}}
        | {"save": {"run": "git add log && git commit -qm Log", "next": "port"}, "port": each},
    )
    repository(cli.work)
    cli("show", cli("run", name, "--json").json["sessionId"], "--html", "../p.html")
    page = visit(cli.work.parent / "p.html")
    expect(page.locator(".kept tr")).to_contain_text(["not landed"])
    page.click(".row[data-state=note]")
    expect(page.locator(".patch .good")).to_have_text("+<i>")

    page.click(".row.each")
    expect(page.locator(".counts")).to_have_text("2 items 1 succeeded 1 failed")
    expect(page.locator(".row.item .outcome")).to_have_text(["landed", "failure"])
    page.click(".squares .good")
    expect(page.locator("#detail")).to_contain_text("landed on main as")
    expect(page.locator(".row.landing:visible")).to_have_count(0)
    page.keyboard.press("ArrowRight")
    expect(page.locator(".row.landing:visible")).to_have_count(1)
    page.click(".row.item.notable")
    expect(page.locator("#detail")).to_contain_text("check failed")


def test_the_commands_keep_a_file_of_another_kind(cli):
    name = cli.playbook("p", {"a": {"run": "true", "next": "done"}})
    session_id = cli("run", name, "--json").json["sessionId"]
    assert "not a web page" in cli("show", session_id, "--html", name).err
    assert ".svg" in cli("graph", name, "--out", name).err
    assert playcall.load(cli.work / name).id == "p"
