"""Bad labs and scenarios are refused before anything starts."""

import sys

import pytest

from playcall.files import ValidationError
from playcall.harness import evaluate
from tests.browser.support import SCRIPTED, write_lab

HERE, ELSEWHERE = "http://127.0.0.1:1", "http://127.0.0.2:1"


async def refusal(folder, url=HERE, actor=SCRIPTED, **keys):
    with pytest.raises(ValidationError) as caught:
        await evaluate(write_lab(folder, url, actor, **keys), folder / "out")
    assert not (folder / "out").exists()
    return str(caught.value)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("{action: clik}", "action: 'clik' is not an action (did you mean 'click'?)"),
        ("{selector: a}", "action: is missing"),
        ("{action: fill}", "fill needs a `selector`"),
        ("{action: waitForSelector}", "waitForSelector needs a `selector`"),
        ("{action: assertText}", "assertText needs `expect.text` or `value`"),
        ("{action: goto, expect: {txt: a}}", "did you mean 'text'?"),
        ("{action: fill, selector: a, value: 42}", "put it in quotes"),
        (f"{{action: goto, path: '{ELSEWHERE}'}}", "path: must lead to an http(s) address on"),
        ("{action: goto, path: //127.0.0.2}", "must lead to"),
        (r"{action: goto, path: '/\127.0.0.2'}", "must lead to"),
        ("{action: goto, path: 'http://localhost@127.0.0.2'}", "must lead to"),
        ("{action: goto, path: 'data:text/html,hello'}", "must lead to"),
    ],
)
async def test_a_bad_step_is_refused_with_its_line(tmp_path, step, message):
    text = await refusal(tmp_path, steps=f"browser:\n  steps:\n    - {step}\n")
    assert "scenario.yaml:3: browser.steps[0]" in text
    assert message in text


async def test_a_scenario_of_prose_alone_is_refused(tmp_path):
    prose = "steps: [{name: Look, expectation: It is there.}]"
    assert "has no step to execute" in await refusal(tmp_path, steps=prose)


async def test_steps_that_would_never_run_are_refused(tmp_path):
    both = "browser: {steps: [{action: goto}]}\nsteps: [{action: assertText, value: Welcome}]"
    assert "steps: would never run" in await refusal(tmp_path, steps=both)


async def test_scripted_steps_stay_on_loopback_whatever_the_policy(tmp_path):
    url = ELSEWHERE.replace("//", "//me:hunter2@")
    text = await refusal(tmp_path, url, policies={"allowPublicTargets": True})
    assert "subject.appUrl: must be an http(s) address on 127.0.0.1" in text
    assert "hunter2" not in text


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"count": 3}, "execution.repeats"),
        ({"model": "any"}, "has no effect"),
        ({"options": {"stepTimeout": 1}}, "options.stepTimeout: unknown key"),
    ],
)
async def test_a_setting_that_cannot_apply_is_refused(tmp_path, keys, message):
    assert message in await refusal(tmp_path, actor=SCRIPTED | keys)


async def test_a_missing_extra_says_how_to_install_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "playwright", None)
    assert "pip install '.[browser]'" in await refusal(tmp_path)


async def test_a_dry_run_does_not_touch_the_app(app, tmp_path):
    lab = write_lab(tmp_path, app.url, SCRIPTED)
    lab.write_text(lab.read_text().replace('"live"', '"dry-run"'))
    run = await evaluate(lab, tmp_path / "out")
    assert (run.run().verdict, app.members) == ("contract_proof_only", [])
