import pickle

import pytest

from playcall.agents.contract import Turn
from playcall.agents.registry import make_agent, readiness
from playcall.agents.spec import AgentSpec, AgentSpecError, Permissions, parse_agent


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("claude", ("claude", None, None)),
        ("codex@ultra", ("codex", None, "ultra")),
        ("openai:llama3:8b@low", ("openai", "llama3:8b", "low")),
        ("claude:claude-opus-4@20250514", ("claude", "claude-opus-4@20250514", None)),
        ("openai:@cf/meta/llama", ("openai", "@cf/meta/llama", None)),
    ],
)
def test_the_short_form_is_read_and_written(text, parts):
    spec = parse_agent(text)
    assert (spec.adapter, spec.model, spec.effort) == parts
    assert str(spec) == text


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Claud", "did you mean 'claude'"),
        ("claude@hihg", "did you mean 'high'"),
        ("kimi@high", "choose from off, on"),
        ("claude:", "blank"),
        ("openai", "needs `model`"),
        ("command", "needs `command`"),
    ],
)
def test_a_wrong_short_form_gets_a_hint(text, words):
    with pytest.raises(AgentSpecError, match=words):
        parse_agent(text)


def test_every_fault_of_a_block_is_reported_at_once():
    contradiction = Permissions(mode="bypass", file_write="deny")
    with pytest.raises(AgentSpecError) as raised:
        AgentSpec("claude", replies=("a",), command="'", idle_timeout=0, permissions=contradiction)
    faults = pickle.loads(pickle.dumps(raised.value)).faults
    assert {fault.path[0] for fault in faults} == {
        "replies",
        "command",
        "idleTimeout",
        "permissions",
    }


def test_readiness_names_the_fix(tmp_path):
    assert "npm install -g @openai/codex" in readiness(AgentSpec("codex", env={"PATH": "/none"}))
    assert "OPENAI_API_KEY is not set" in readiness(parse_agent("openai:gpt-5"))
    local = AgentSpec("command", command="./agent --fast")
    assert "'./agent'" in readiness(local, tmp_path)
    (tmp_path / "agent").touch(0o755)
    assert readiness(local, tmp_path) is None


async def test_scripted_replies_come_in_order_and_go_on_in_a_new_process(tmp_path):
    spec = AgentSpec("scripted", replies=("a", "b", "c"))
    judge, turn = make_agent(spec), Turn(prompt="", cwd=tmp_path)
    replies = [await judge.run(turn) for _ in range(4)]
    assert [reply.text for reply in replies] == ["a", "b", "c", "c"]
    resumed = Turn(prompt="", cwd=tmp_path, resume=replies[0].resume_token)
    assert (await make_agent(spec).run(resumed)).text == "b"
