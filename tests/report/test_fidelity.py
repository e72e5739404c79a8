import pytest

from playcall.harness.verify import verify_run
from tests.harness.labs import PUPPET, goals, run_lab
from tests.report.runs import edit, first_trace


@pytest.fixture
async def run(tmp_path):
    """A run in which a persona gave up."""
    persona = tmp_path / "hurried.yaml"
    persona.write_text("traits: {patience: low, accessibility_needs: keyboard_first}")
    actor = {**PUPPET, "persona": str(persona)}
    return (await run_lab(tmp_path, actor, cases=goals("quit"))).path


def fault(run, change):
    edit(first_trace(run), change)
    (check,) = (it for it in verify_run(run).checks if it.name == "persona-fidelity")
    return None if check.ok else check.message


async def test_a_faithful_persona_passes(run):
    assert verify_run(run).ok


@pytest.mark.parametrize("trait", ["patience:low", "accessibility:keyboard_first"])
async def test_a_declared_trait_must_be_applied(run, trait):
    said = fault(run, lambda trace: trace["persona"]["traitsApplied"].remove(trait))
    assert f"{trait} is not in traitsApplied" in said


@pytest.mark.parametrize(("word", "trait"), [("patience", "patience"), ("keyboard", "access")])
async def test_a_directive_must_be_in_the_brief(run, word, trait):
    def drop(trace):
        brief = trace["persona"]["brief"]
        brief["text"] = "\n".join(it for it in brief["text"].split("\n") if word not in it)

    assert f"the directive for {trait}" in fault(run, drop)


@pytest.mark.parametrize(
    "reason",
    [
        "",
        "**DID NOT REACH THE GOAL.**",
        "DID NOT REACH THE GOAL.\nI gave up after 12 turns.",
        "Did not reach the goal: too many steps.",
        "I ran out of time after five minutes.",
        "HUMANISH_ACTOR_VERDICT=failed HUMANISH_ACTOR_NONCE=ab12",
        "Codex's verdict is failed.",
    ],
)
async def test_giving_up_for_a_mere_count_fails(run, reason):
    assert "named no friction" in fault(run, lambda trace: trace.update(reason=reason))


@pytest.mark.parametrize(
    "reason",
    [
        "DID NOT REACH THE GOAL.\nAfter 3 tries the Save button still did nothing.",
        "Did not reach the goal. The page timed out.",
        "Blocked by a captcha.",
        "保存ボタンが反応しない",
    ],
)
async def test_giving_up_for_a_friction_passes(run, reason):
    assert fault(run, lambda trace: trace.update(reason=reason)) is None


async def test_the_backstops_notice_is_a_friction(run):
    def trip(trace):
        trace["reason"] = "24 turns."
        trace["items"][0].update(kind="notice", title="computer-use backstop gave up")

    assert fault(run, trip) is None


async def test_a_trace_with_no_brief_is_taken_at_its_word(run):
    assert fault(run, lambda trace: trace["persona"].pop("brief")) is None
    assert fault(run, lambda trace: trace.update(reason="10 steps"))


async def test_an_actor_that_left_the_persona_out_of_its_prompt_fails(run):
    bare = {"id": "hurried", "traitsApplied": [], "promptDigest": "0123456789ab"}
    assert "is not in traitsApplied" in fault(run, lambda trace: trace.update(persona=bare))
