"""What the harness's own actors leave behind must verify, and be reported."""

import itertools

import pytest

from playcall.harness import evaluate, summarize, verify_run
from tests.browser.support import write_lab
from tests.computer_use.support import CLICK, PERSONA, WAIT, Counter, Script, do, say
from tests.harness.labs import run_lab
from tests.report.runs import png
from tests.support.fake_model import FakeModel, Text
from tests.support.real_agents import agent_block, shell_call


@pytest.mark.parametrize(("blur", "status"), [(False, "local_only"), (True, "share_ready")])
@pytest.mark.parametrize(
    ("turns", "friction"),
    [
        ([do(CLICK), say("DID NOT REACH THE GOAL.\nThe button is dead.")], "The button is dead."),
        ([do(WAIT)], "backstop"),
    ],
)
async def test_a_persona_that_gives_up_at_a_screen(tmp_path, blur, status, turns, friction):
    actor = {"type": "openai-computer-use", "persona": PERSONA}
    lab = write_lab(tmp_path, None, actor, policies={"redactScreenshots": blur})
    supplied = {
        "executor": lambda input: Counter(frame=png(400)),
        "provider": lambda input: Script(itertools.cycle(turns)),
    }
    path = (await evaluate(lab, tmp_path / "out", supplied=supplied)).path
    found = verify_run(path)
    assert found.share_safety.status == status, found.checks
    assert ("data:image/png" in (path / "report.html").read_text()) == blur
    (finding,) = summarize(path).feedback
    assert friction in finding.feedback.actual


async def test_a_silent_participant_fails_and_its_record_verifies(tmp_path):
    supplied = {"executor": lambda input: Counter(), "provider": lambda input: Script([say("")])}
    lab = write_lab(tmp_path, None, {"type": "openai-computer-use"})
    run = await evaluate(lab, tmp_path / "out", supplied=supplied)
    (row,) = run.rows()
    assert (row.completion_reason, row.verdict) == ("goal_satisfied", "fail")
    assert verify_run(run.path).share_safety.status == "share_ready"


async def test_claude_code_and_codex_against_a_fake_model(tmp_path):
    with (
        FakeModel([shell_call("claude", "pwd")], default=Text("Done.")) as anthropic,
        FakeModel([shell_call("codex", "pwd")], default=Text("Done.")) as openai,
    ):
        claude = agent_block("claude", anthropic, tmp_path)
        codex = agent_block("codex", openai, tmp_path, model="gpt-5")
        actors = ({"id": it["adapter"], "type": "agent", "agent": it} for it in (claude, codex))
        path = (await run_lab(tmp_path, *actors, cases=1)).path
    found = verify_run(path)
    assert found.share_safety.status == "share_ready", found.checks
    (comparison,) = summarize(path).comparisons
    assert " estimated against $" in comparison.cost_sentence
    assert " charged (" in comparison.cost_sentence
