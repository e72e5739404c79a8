"""Each provider, talking to a fake model, really fills in the example's form in Chromium."""

import json

import pytest

from playcall.harness import check_conformance, evaluate, load_persona
from playcall.harness.computer_use import Provider, actions
from playcall.harness.lab.personas import PATIENCE, SKILL
from tests.browser.support import (
    Site,
    items,
    participate,
    serving,
    stored_text,
    verified,
    write_lab,
)
from tests.computer_use.support import (
    PERSONA,
    REPORT,
    computer_call,
    do,
    message,
    output_text,
    response,
    say,
    tool_use,
)
from tests.support.fake_model import Text
from tests.support.real_agents import agent_block

NAME, EMAIL = "Fern Testcase", "fern@example.test"
FIELD, BUTTON = {"x": 720, "y": 152}, {"x": 720, "y": 316}
PATIENT = {"type": "openai-computer-use", "options": {"idleSteps": 200, "noProgressSteps": 200}}


def openai_script():
    thought = {
        "type": "reasoning",
        "id": "rs_1",
        "summary": [{"type": "summary_text", "text": NAME}],
    }
    fill = computer_call(
        {"type": "click", "button": "left", **FIELD},
        {"type": "type", "text": NAME},
        {"type": "keypress", "keys": ["TAB"]},
        {"type": "type", "text": EMAIL},
    )
    submit = computer_call({"type": "click", "button": "left", **BUTTON})
    wait, report = computer_call({"type": "wait"}), output_text(json.dumps(REPORT))
    return [response(thought, fill), response(submit), response(wait), response(report)]


def anthropic_script():
    fill = (
        tool_use("left_click", coordinate=[*FIELD.values()]),
        tool_use("type", text=NAME),
        tool_use("key", text="Tab"),
        tool_use("type", text=EMAIL),
    )
    others = tool_use("key", text="Return"), tool_use("wait", duration=1), json.dumps(REPORT)
    return [message(f"I am {NAME}.", *fill), *map(message, others)]


def local_script():
    fill = [{"kind": "click", **FIELD}, {"kind": "type", "text": f"{NAME}\t{EMAIL}"}]
    submit = json.dumps({"done": False, "actions": [{"kind": "click", **BUTTON}]})
    replies = json.dumps({"reasoning": NAME, "actions": fill}), f"Now:\n```json\n{submit}\n```"
    wait = json.dumps({"actions": [{"kind": "wait"}]})
    return [Text(reply) for reply in (*replies, wait, json.dumps(REPORT))]


@pytest.mark.parametrize(
    ("kind", "script", "provider"),
    [
        ("openai", openai_script, "openai-responses-cu"),
        ("anthropic", anthropic_script, "anthropic-messages-cu"),
        ("claude", local_script, "local-agent-claude"),
        ("codex", local_script, "local-agent-codex"),
    ],
)
async def test_a_persona_signs_up(app, vendor, tmp_path, kind, script, provider):
    actor = {"type": f"{kind}-computer-use"}
    if script is local_script:
        actor = {"type": "local-agent", "agent": agent_block(kind, vendor, tmp_path)}
    actor |= {"persona": PERSONA, "stopWhen": {"any": [{"urlPathEquals": "/welcome"}]}}
    actor["options"] = PATIENT["options"]
    *opening, vendor.default, report = script()  # It waits, for as long as the page takes.
    vendor.script += opening
    vendor.intercept = lambda request: "The session is over" in str(request.body) and report
    url = app.url.replace("//", "//me:hunter2@")
    run = await evaluate(write_lab(tmp_path, url, actor), tmp_path / "out")

    (row,) = run.rows()
    trace = run.trace(row)
    assert (trace.provider, trace.reason) == (provider, "The stop condition rule-01 held.")
    assert app.members == [{"name": NAME, "email": EMAIL}]
    assert len(items(trace, "screenshot")) == len(vendor.model_requests) >= 3
    assert trace.debrief.status == "completed"
    assert "The button is dull." in repr(row.feedback)
    first, *_, last = (json.dumps(request.body) for request in vendor.model_requests)
    for words in PATIENCE["low"], SKILL["low"], *load_persona(PERSONA).constraints, "iVBOR":
        assert words in first
        assert words in last
    assert "/welcome" not in last
    text = stored_text(run.path)
    assert [word for word in (NAME, EMAIL, "hunter2", "Your card") if word in text] == []
    assert verified(run.path) == "local_only"
    if kind == "codex":
        assert trace.estimated_cost["reason"] == "account_billing_unknown"
        assert (row.spend.usd, row.spend.unpriced_calls) == (0, len(vendor.model_requests))


PLAYGROUND = """<body style="margin: 0; height: 3000px">
<style>input, a, div { position: fixed; left: 0; width: 200px; height: 50px }</style>
<input style="top: 0" oninput="log.innerText = 'value ' + value">
<a href=/next style="top: 100px">Next</a>
<a href=/popup target=_blank style="top: 200px">Popup</a><div id=log style="top: 300px"></div>
<div style="top: 400px" onmousedown="log.innerText = `down ${event.button} ${event.shiftKey}`"
  ondblclick="log.innerText = 'double'" onmouseup="log.innerText += ' up ' + event.x"></div>"""


def key(*keys):
    return actions.Keypress(keys)


class Patient(Provider):
    """A step is what it expects to see, and some actions. It waits to see that before the next."""

    def __init__(self, *steps):
        self.steps, self.requests = list(steps), []
        self.expected = ""

    async def next_turn(self, request):
        seen, wanted = request.observation, self.expected
        if not (wanted(seen) if callable(wanted) else wanted in seen.text):
            return do(actions.Wait(200))
        self.requests.append(request)
        if not self.steps:
            return say("Done.")
        self.expected, *batch = self.steps.pop(0)
        return do(*batch)


async def test_each_kind_of_action_has_its_effect_in_the_browser(tmp_path):
    drag = actions.Drag((actions.Point(10, 420), actions.Point(150, 420)))
    provider = Patient(
        ("value héllo", actions.Click(9, 9), actions.Type("héllo")),
        ("value aB", key("CTRL", "A"), key("A"), key("shift+b")),
        ("down 2 true", actions.Click(9, 420, "right", ("SHIFT",))),
        ("down 0 false up 150", drag),
        ("double", actions.DoubleClick(9, 420)),
        (lambda seen: seen.scroll_y == 500, actions.Scroll(300, 300, 0, 500)),
        ("Second", actions.Click(9, 120)),
        ("Popup", key("ALT", "LEFT")),
        ("Popup", key("alt+Left")),
        ("Close me", actions.Click(9, 220)),
        ("Popup", actions.Click(9, 9)),
        ("", actions.Click(5000, 9)),
        ("", key("hunter2")),
    )
    popup = "<body onclick=window.close() style='margin: 0'>Close me"
    with serving(Site({"/": PLAYGROUND, "/next": "Second", "/popup": popup})) as site:
        lab = write_lab(tmp_path, site.url, PATIENT)
        result = await participate(lab, {"provider": lambda input: provider})
    assert result.reason == "Done.", provider.expected
    signatures = [request.observation.state_signature for request in provider.requests]
    assert signatures[-1] == signatures[-2] != signatures[7]
    assert "off the screen" in provider.requests[-2].context_hint
    assert "not the name of a key" in provider.requests[-1].context_hint
    assert "hunter2" not in stored_text(result.folder).lower()


@pytest.mark.parametrize("public", [False, True])
async def test_only_a_policy_lets_a_model_leave_loopback(tmp_path, public):
    provider = Patient((lambda seen: "Leave here" not in seen.text, actions.Click(20, 16)))
    with (
        serving(Site(host="127.0.0.2")) as outside,
        serving(Site({"/": f"<a href='{outside.url}'>Leave here</a>"})) as site,
    ):
        policies = {"allowPublicTargets": public, "redactScreenshots": True}
        lab = write_lab(tmp_path, site.url, PATIENT, policies=policies)
        run = await evaluate(lab, tmp_path / "out", supplied={"provider": lambda input: provider})
    trace = run.trace(next(run.rows()))
    assert (bool(outside.connections), not items(trace, "notice")) == (public, public)
    stored = (run.path / trace.items[0].screenshot_ref.path).read_bytes()
    assert stored != provider.requests[0].observation.screenshot


async def test_the_loop_keeps_the_actor_contract(app, vendor, tmp_path):
    vendor.default = response(output_text("REACHED THE GOAL."))
    lab = write_lab(tmp_path, app.url, {"type": "openai-computer-use"})
    assert await check_conformance(lab, patience=120) == []
