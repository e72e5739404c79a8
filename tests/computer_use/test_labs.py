import json

import pytest

from playcall.files import ValidationError
from playcall.harness import evaluate
from tests.browser.support import EXAMPLE, write_lab
from tests.browser.test_refusals import ELSEWHERE, HERE, refusal
from tests.computer_use.support import PERSONA, Counter, Script, run_loop, say
from tests.support.docs import blocks
from tests.support.fake_model import HttpError, Text
from tests.support.real_agents import agent_block

OPENAI = {"type": "openai-computer-use"}
CAPPED = {"execution": {"caps": {"maxUsd": 1}}}


@pytest.mark.parametrize(
    ("url", "actor", "keys", "message"),
    [
        (ELSEWHERE, OPENAI, {}, "allowPublicTargets"),
        ("localhost:8000", OPENAI, {}, "must be an address such as"),
        (None, OPENAI, {}, "a local-app lab runs from Python"),
        (HERE, OPENAI | {"model": "unheard-of"}, CAPPED, "unheard-of has no price"),
        (HERE, OPENAI | {"reasoningEffort": "hihg"}, {}, "did you mean 'high'?"),
        (HERE, OPENAI | {"options": {"maxTurns": 5}}, {}, "options.maxTurns: unknown key"),
        (HERE, {"type": "local-agent"}, {}, "use claude or codex"),
        (HERE, {"type": "local-agent", "localAgent": "gemini"}, {}, "must be claude or codex"),
        (HERE, {"type": "local-agent", "localAgent": "codex"}, CAPPED, "cap cannot be held"),
    ],
)
async def test_a_lab_that_cannot_work_is_refused(vendor, tmp_path, url, actor, keys, message):
    assert message in await refusal(tmp_path, url, actor, **keys)
    assert vendor.requests == []


@pytest.mark.parametrize("name", ["openai", "anthropic"])
async def test_a_missing_key_is_named(tmp_path, name):
    text = await refusal(tmp_path, HERE, {"type": f"{name}-computer-use"})
    assert f"{name.upper()}_API_KEY is not set" in text


async def test_participants_cannot_be_given_one_executor_to_share(tmp_path):
    with pytest.raises(ValidationError, match="one per participant"):
        await evaluate(
            write_lab(tmp_path, None, OPENAI), tmp_path, supplied={"executor": Counter()}
        )


async def test_giving_up_makes_a_feedback_candidate_with_the_friction(tmp_path):
    provider = Script([say("DID NOT REACH THE GOAL.\nThe form asks too much.")])
    supplied = {"executor": lambda input: Counter(), "provider": lambda input: provider}
    lab = write_lab(tmp_path, None, OPENAI | {"persona": PERSONA})
    (row,) = (await evaluate(lab, tmp_path / "out", supplied=supplied)).rows()
    assert (row.status, row.verdict) == ("abandoned", "fail")
    assert "The form asks too much." in repr(row.feedback)


async def test_a_local_agent_has_no_tools_and_must_answer_in_json(vendor, tmp_path):
    vendor.script.append(Text("I would click the button."))
    actor = {"type": "local-agent", "agent": agent_block("claude", vendor, tmp_path)}
    trace = await run_loop(tmp_path, None, Counter(frame=b"png"), actor=actor)
    assert (trace.completion_reason, "no complete JSON" in trace.reason) == ("actor_error", True)
    assert not vendor.model_requests[0].body.get("tools")


@pytest.mark.parametrize(
    ("outcome", "reason"), [("Not reached", "gave_up"), ("failed", "actor_error")]
)
async def test_a_local_agents_own_word_for_failure_is_no_pass(vendor, tmp_path, outcome, reason):
    vendor.script.append(Text(json.dumps({"done": True, "message": "No way.", "outcome": outcome})))
    actor = {"type": "local-agent", "agent": agent_block("claude", vendor, tmp_path)}
    trace = await run_loop(tmp_path, None, Counter(frame=b"png"), actor=actor)
    assert trace.completion_reason == reason


@pytest.mark.parametrize(("status", "exclusion"), [(401, "login"), (400, None)])
async def test_a_local_agent_is_excused_only_for_its_provider(vendor, tmp_path, status, exclusion):
    vendor.default = HttpError(status)
    actor = {"type": "local-agent", "agent": agent_block("claude", vendor, tmp_path)}
    trace = await run_loop(tmp_path, None, Counter(frame=b"png"), actor=actor)
    assert (trace.status, trace.exclusion) == ("failed", exclusion)


async def test_the_example_for_a_model_is_a_sound_dry_run(tmp_path):
    run = await evaluate(EXAMPLE / "computer-use.yaml", tmp_path)
    assert run.run().verdict == "contract_proof_only"


def test_the_manual_shows_the_examples_as_they_are():
    files = "scripted.yaml", "scenarios/sign-up.yaml", "computer-use.yaml"
    assert blocks("docs/browser.md", "yaml")[:3] == [(EXAMPLE / it).read_text() for it in files]


def test_the_manuals_app_without_a_screen_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "counter.yaml").write_text(blocks("docs/browser.md", "yaml")[3])
    exec(blocks("docs/browser.md", "python")[0], {})
    assert capsys.readouterr().out == "pass\n"
