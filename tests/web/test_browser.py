"""Following and directing runs from the pages, in a real browser."""

import json
import os
import re
import signal
import time

from playwright.sync_api import expect

from tests.authoring.test_pages import HOSTILE
from tests.cli.plays import marked, one_player, program
from tests.support.fake_model import Text
from tests.support.processes import wait_until
from tests.support.real_agents import agent_block, repository, shell_call
from tests.web.relay import Relay


def gated(name, after):
    """A script that ends once a file of this name exists."""
    return {"run": f"until test -e {name}; do sleep 0.05; done", "next": after}


def outcomes(page):
    return page.locator(".batch .row .outcome")


def test_a_question_is_found_in_the_list_and_answered(cli, server, page):
    page.goto(server.url())
    expect(page.locator("#page")).to_contain_text("no sessions yet")
    states = {
        "name": {"ask": HOSTILE, "outcomes": {"given": {"verbatim": ["name"], "next": "confirm"}}},
        "confirm": {
            "ask": "Ship {{ name }}?",
            "outcomes": {"yes": {"next": "done"}, "no": {"next": "name"}},
        },
    }
    cli("run", cli.playbook("asks", states, input="task"), HOSTILE)
    cli("run", cli.playbook("later", {"a": {"run": "true", "next": "done"}}))
    expect(page.locator(".session .badge")).to_have_text(["waiting", "succeeded"])
    page.click(".session >> nth=0")

    expect(page.locator(".need pre")).to_have_text(HOSTILE)
    page.get_by_label("Your answer").fill("<b>v2</b>")
    page.keyboard.press("Enter")
    expect(page.locator(".need pre")).to_have_text("Ship <b>v2</b>?")
    page.click(".need button >> text=yes")
    expect(page.locator("#status")).to_have_text("succeeded")
    expect(page.locator(".need, form")).to_have_count(0)
    page.click(".row.question >> nth=0")
    expect(page.locator("#detail pre")).to_have_text(HOSTILE)
    assert (page.title(), page.locator("img").count()) == (HOSTILE, 0)


def test_a_question_that_timed_out_with_no_process_can_be_passed(cli, server, page):
    ask = {"ask": "Well?\u202e", "timeout": 3, "on_timeout": "done", "next": "done"}
    asked = cli("run", cli.playbook("p", {"a": ask}), "--json").json
    wait_until(lambda: time.time() > asked["due"])
    page.goto(server.url(f"/sessions/{asked['sessionId']}"))
    expect(page.locator(".need pre")).to_have_text(r"Well?\u202e")
    page.click("text=go on with no answer")
    expect(page.locator("#status")).to_have_text("succeeded")


def test_a_real_agent_is_steered_allowed_and_denied(cli, server, page, fake, tmp_path):
    block = agent_block("claude", fake, tmp_path / "coder", permissions={"shellExecute": "ask"})
    cli.configure(players={"coder": block})
    fake.script += [shell_call("claude", f"touch {name}") for name in ("allowed", "denied")]
    fake.script.append(Text(marked("Done.")))
    started = cli("run", one_player(cli), "Tidy up", "--detach", "--json")
    page.goto(server.url(f"/sessions/{started.json['sessionId']}"))

    expect(page.locator(".need pre")).to_have_text("touch allowed")
    page.get_by_label("Guidance for the agents").fill("Use tabs")
    page.click("text=Steer")
    expect(page.get_by_label("Guidance for the agents")).to_have_value("")
    page.get_by_label("Guidance for the agents").fill("half a thought")
    page.get_by_role("button", name="Allow", exact=True).click()
    expect(page.locator(".need pre")).to_have_text("touch denied")
    expect(page.locator("#detail .actions")).to_contain_text("touch allowed")
    expect(page.get_by_label("Guidance for the agents")).to_have_value("half a thought")
    page.click("text=Deny")

    expect(page.locator("#status")).to_have_text("succeeded")
    assert [(cli.work / name).exists() for name in ("allowed", "denied")] == [True, False]
    assert json.dumps(fake.model_requests[-1].body).count("Use tabs") == 1
    page.click(".row[data-state=act]")
    expect(page.locator("#detail .guidance")).to_contain_text("Use tabs")


def test_items_are_answered_and_steered_one_by_one(cli, server, page):
    cli.configure(players={"coder": program(f"cat >> prompts; echo '{marked('Ok.')}'")})
    choices = {"keep": {"next": "work"}, "drop": {"next": "done"}}
    child = {"gate": {"ask": "Keep {{ task }}?", "outcomes": choices}}
    child["work"] = {"role": "coder", "prompt": "Do {{ task }}", "next": "done"}
    cli.playbook("child", child, input="task", roles=["coder"], adjudicate="marker")
    name = cli.playbook("p", {"port": {"each": ["a", "b"], "call": "child", "next": "done"}})
    page.goto(server.url(f"/sessions/{cli('run', name, '--json').json['sessionId']}"))
    items = page.locator(".row.item .outcome")

    items.last.click()
    page.get_by_label("Guidance for port[1]").fill("Only for b")
    page.keyboard.press("Enter")
    expect(page.locator("#waiting")).to_contain_text("port[1]: Only for b")
    page.locator(".need", has_text="Keep a?").get_by_role("button", name="keep").click()
    expect(items).to_have_text(["done", "waiting"])
    expect(page.locator("#status")).to_have_text("waiting")
    assert "Only for b" not in (cli.work / "prompts").read_text()
    page.get_by_role("button", name="keep").click()
    expect(items).to_have_text(["done", "done"])
    expect(page.locator(".row.each")).to_contain_text("2 of 2")
    page.fill("#search", "ONLY for b")
    expect(page.locator(".batch .row:visible")).to_contain_text(["work"])


def test_a_run_is_aborted_and_resumed_and_outlives_the_server(cli, server, page):
    started = cli("run", cli.playbook("p", {"a": gated("go", "done")}), "--detach", "--json")
    page.goto(server.url(f"/sessions/{started.json['sessionId']}"))
    expect(page.locator(".box.active")).to_have_attribute("data-state", "a")
    page.click("text=Abort")
    expect(page.locator("#status")).to_have_text("aborted")
    page.get_by_role("button", name="Resume").click()
    expect(outcomes(page).last).to_have_text("running")

    os.killpg(server.process.pid, signal.SIGINT)  # As Ctrl-C does.
    assert cli.finish(server.process).code == 0
    expect(page.locator("#notice")).to_contain_text("out of date")
    assert cli.only_session()["status"] == "running"
    (cli.work / "go").touch()
    wait_until(lambda: cli.only_session()["status"] == "succeeded")


def test_a_step_shows_its_diff_and_is_forked(cli, server, page):
    def playbook(word):
        write = {"run": "echo '<i>one' >> log", "next": "add"}
        return cli.playbook(
            "p", {"write": write, "add": {"run": f"echo {word} >> log", "next": "done"}}
        )

    repository(cli.work)
    original = cli("run", playbook("two"), "--json").json["sessionId"]
    playbook("three")
    page.goto(server.url(f"/sessions/{original}"))
    page.click(".row[data-state=add]")
    expect(page.locator(".patch span")).to_contain_text([" <i>one", "+two"])
    page.check("text=with edited playbooks")
    page.click("text=Fork from before this step")

    expect(page).not_to_have_url(re.compile(original))
    expect(page.locator("#status")).to_have_text("succeeded")
    page.locator(".row[data-state=add]").last.click()
    expect(page.locator(".patch span")).to_contain_text([" <i>one", "+three"])
    assert cli.lines("log") == ["<i>one", "two"]


def test_a_dropped_connection_and_a_reload_lose_nothing(cli, server, page):
    states = {"a": gated("a", "b"), "b": gated("b", "c"), "c": gated("c", "done")}
    session_id = cli("run", cli.playbook("p", states), "--detach", "--json").json["sessionId"]

    def finish(name, next_state):
        (cli.work / name).touch()
        trace = f"/sessions/{session_id}/trace"
        wait_until(lambda: f'"to": "{next_state}"' in server.api.get(trace).text)

    with Relay(server.port) as relay:
        page.goto(server.url(f"/sessions/{session_id}", relay.port))
        listen = """url => {
            window.heard = [];
            new EventSource(url).addEventListener(
                "change", it => heard.push(...JSON.parse(it.data).events));
        }"""
        page.evaluate(listen, server.url(f"/api/sessions/{session_id}/events", relay.port))
        finish("a", "b")
        expect(outcomes(page)).to_have_text(["task", "done", "running"])
        relay.cut()
        expect(page.locator("#notice")).to_contain_text("cannot be reached")
        finish("b", "c")
        relay.down = False
        expect(outcomes(page)).to_have_text(["task", "done", "done", "running"])
        expect(page.locator("#notice")).to_be_hidden()

        page.click(".row[data-state=b]")
        finish("c", "done")
        page.wait_for_function("() => heard.at(-1).type === 'session.disposed'")
        cli("show", session_id, "--trace", "trace.jsonl")
        assert page.evaluate("heard") == cli.trace()
        page.reload()
        expect(outcomes(page)).to_have_text(["task", "done", "done", "done", "success"])
        expect(page.locator("#detail")).to_contain_text("test -e b")
