import json

import pytest

import playcall
from tests.support.docs import blocks

PAGE = "docs/playbooks.md"
EXAMPLES = blocks(PAGE, "yaml")


@pytest.mark.parametrize("text", EXAMPLES, ids=lambda text: text.splitlines()[1])
def test_each_playbook_of_the_manual_loads(text):
    assert f"id: {playcall.loads(text).id}\n" in text


def test_faults_read_as_the_manual_shows():
    text = EXAMPLES[0].replace("role: coder", "role: codr").replace("max_visits", "max_visit")
    with pytest.raises(playcall.ValidationError) as caught:
        playcall.loads(text, "fix.yaml")
    assert [f"{caught.value}\n"] == blocks(PAGE, "text")


def test_the_python_example_draws_its_playbook(capsys):
    (program,) = blocks(PAGE, "python")
    exec(program, {})
    assert "if flaky" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("score", "rounds", "drafts", "success"), [("9", 3, 1, True), (5, 2, 2, False)]
)
async def test_the_routes_example_stops_at_a_good_score_or_the_last_round(
    score, rounds, drafts, success
):
    calls = []

    class Team(playcall.Ports):
        async def call_player(self, role, prompt, *, resume):
            calls.append(role)
            verdict = {"guard": "graded", "score": score} if role == "editor" else {"guard": "done"}
            return playcall.PlayerResult("ok", final_text=f"So.\nFSM-RESULT: {json.dumps(verdict)}")

    playbook = playcall.loads(next(text for text in EXAMPLES if "id: polish" in text))
    async with playcall.open_session(playbook, Team(), options={"rounds": rounds}) as session:
        result = await session.handle_boss_input("owls")
    assert (result.outcome, result.success) == ("terminal", success)
    assert calls == ["writer", "editor"] * drafts


async def test_the_script_example_counts_its_input():
    playbook = playcall.loads(next(text for text in EXAMPLES if "id: measure" in text))
    async with playcall.open_session(playbook, playcall.Ports()) as session:
        assert (await session.handle_boss_input("three short words")).output == 3
