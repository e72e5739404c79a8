"""Labs and studies in humanish's formats."""

import pytest

from playcall.files import ValidationError
from playcall.harness import evaluate, load_lab
from playcall.harness.planning.planner import make_plan

APP = "subject: {source: app-url, appUrl: 'http://127.0.0.1:3000'}\n"
LAB = f"schema: humanish.lab.v2\nid: lab\n{APP}"
STUDY = f"schema: humanish.study.v3\nid: study\n{APP}"
ACTOR = "type: openai-computer-use, mission: Look round."
COMPUTER_USE = f"{STUDY}route: computer-use\nactor: {{{ACTOR}}}\n"


def plan(folder, text):
    (folder / "lab.yaml").write_text(text)
    return make_plan(load_lab(folder / "lab.yaml"))


def test_a_study_plans_what_the_same_lab_does(tmp_path):
    study = plan(
        tmp_path,
        f"{COMPUTER_USE}caps: {{maxUsd: 2}}\nreview: {{analysis: false}}\nparticipants:\n"
        "- {id: pair, count: 2, device: mobile, instruction: Hurry.}\n"
        "- {id: deep, reasoningEffort: high, surface: shop}",
    )
    hurried = "device: mobile, instruction: Hurry."
    lanes = f"{{id: pair-01, {hurried}}}, {{id: pair-02, {hurried}}}"
    lanes += ", {id: deep, reasoningEffort: high}"
    lab = plan(tmp_path, f"{LAB}actors: [{{{ACTOR}, lanes: [{lanes}]}}]")
    assert study.lab.actors == lab.lab.actors
    assert study.lab.caps.max_usd == 2
    efforts = [seat.actor.provider(None).model_settings.reasoning_effort for seat in study.seats]
    assert efforts == ["medium", "medium", "high"]
    assert f"{tmp_path}/lab.yaml:10: participants[1].surface: has no effect here" in study.warnings


@pytest.mark.parametrize(
    "text",
    [
        f"{COMPUTER_USE}participants: {{count: 2, instruction: Export it.}}",
        f"{LAB}actors: [{{{ACTOR}, count: 2, laneFocus: {{instruction: Export it.}}}}]",
    ],
)
def test_a_focus_reaches_every_lane(tmp_path, text):
    assert [seat.focus.instruction for seat in plan(tmp_path, text).seats] == ["Export it."] * 2


async def test_the_scripted_and_terminal_routes(tmp_path):
    (tmp_path / "scenarios").mkdir()
    (tmp_path / "scenarios/look.yaml").write_text("browser: {steps: [{action: goto}]}")
    scripted = f"{STUDY}route: scripted\nactor: {{type: scripted-browser}}\nscenario: look\n"
    seats = plan(tmp_path, f"{scripted}surfaces: [desktop, mobile]\nmode: live").seats
    assert [(it.arm.lane, it.actor.setup.lab.live) for it in seats] == [
        ("desktop", True),
        ("mobile", True),
    ]
    terminal = STUDY.replace(APP, "route: terminal\nactor: {type: codex-exec, mission: Try it.}\n")
    terminal += "subject: {source: terminal-product, product: {name: p, publicSurfaces: []}}\n"
    terminal += "caps: {maxMinutes: 2, maxJobs: 0}\nexecution: {target: e2b-terminal}"
    assert plan(tmp_path, terminal).seats[0].timeout_ms == 120_000
    run = await evaluate(tmp_path / "lab.yaml", tmp_path / "run")
    assert run.run().verdict == "contract_proof_only"


@pytest.mark.parametrize(
    ("step", "message"),
    [("press, key: Entr", "'Entr' is not a key"), ("click, key: Enter", "key: is for `press`")],
)
def test_a_key_that_would_not_be_pressed_is_refused(tmp_path, step, message):
    (tmp_path / "steps.yaml").write_text(f"browser: {{steps: [{{action: {step}}}]}}")
    with pytest.raises(ValidationError, match=message):
        plan(tmp_path, f"{LAB}actors: [{{type: scripted-browser}}]\nscenario: {{ref: steps.yaml}}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{COMPUTER_USE}comms: {{email: {{port: 1}}}}", ":6: comms: unsupported: an inbox"),
        (
            COMPUTER_USE.replace(": computer-use", ": shared-world"),
            ":4: route: unsupported: a shared",
        ),
        (
            COMPUTER_USE.replace("mission", "dwell: {ms: 1}, mission"),
            ":5: actor.dwell: unsupported",
        ),
        (COMPUTER_USE.replace("app-url", "desktop-cli"), "source: unsupported: a terminal on a"),
        (COMPUTER_USE.replace(": computer-use", ": terminal"), "route: does not fit"),
        (
            f"{COMPUTER_USE}mode: live\nexecution: {{target: e2b-desktop}}",
            "unsupported: the hosted",
        ),
        (f"{COMPUTER_USE}mode: alive", ":6: mode: must be"),
        (f"{COMPUTER_USE}caps: {{maxUSD: 1}}", ":6: caps.maxUSD: unknown key"),
        (f"{COMPUTER_USE}participant: 2", "participant: unknown key.*'participants'"),
        (f"{COMPUTER_USE}participants: [{{count: 2}}]", "needs an `id`"),
        (
            f"{COMPUTER_USE}participants: [{{id: a, count: 2}}, {{device: tv}}]",
            r"participants\[1\]",
        ),
        (f"{COMPUTER_USE}actors: []", "actors: unknown key.*'actor'"),
        (f"{COMPUTER_USE}surfaces: [desktop]", "surfaces: is not for the route"),
        (f"{LAB}actors: [{{{ACTOR}, tasks: [{{id: a}}]}}]", "tasks: unsupported: a funnel"),
        (f"{LAB}actors: [{{{ACTOR}, lanes: [{{}}], laneFocus: {{}}}}]", "not both"),
        (f"{LAB}actors: [{{{ACTOR}, lanes: [{{reasoningEffort: hi}}]}}]", "'hi' is unknown"),
        (f"{LAB}actors: [{{type: synthetic-persona}}]", "unsupported: humanish's preview"),
    ],
)
def test_a_refusal_names_the_feature_or_the_key_as_written(tmp_path, text, message):
    with pytest.raises(ValidationError, match=message):
        plan(tmp_path, text)
