"""Copies of a conversation from an earlier turn, with the real Claude Code and Codex."""

import json

import pytest

from tests.support.fake_model import Text
from tests.support.real_agents import git, shell_call

UNKNOWN = "01234567-89ab-7def-8123-456789abcdef"
WORDS = ("apple", "banana", "cherry", "damson", "elder", "Noted one", "Noted two", "Noted three")


def heard(fake):
    request = json.dumps(fake.model_requests[-1].body)
    return [word for word in WORDS if f"{word}!" in request]


@pytest.mark.parametrize("adapter", ["claude", "codex"])
async def test_a_fork_has_only_the_earlier_turns_and_leaves_the_original(
    adapter, bench, fake, real
):
    spec, copy = real(adapter), bench.cwd.parent / "copy"
    git(bench.cwd, "worktree", "add", "--quiet", copy)
    fake.script += [Text("Noted one!"), Text("Noted two!")]
    first = await bench.run(spec, "apple!")
    await bench.run(spec, "banana!", resume=first.resume_token)

    fake.script += [shell_call(adapter, "touch made"), Text("Noted three!")]
    forked = await bench.run(spec, "cherry!", resume=first.fork_token, cwd=copy)
    assert (forked.status, heard(fake)) == ("ok", ["apple", "cherry", "Noted one"])
    assert (forked.usage.input, forked.usage.output) == (200, 40)
    assert (forked.usage.cost_usd or 0) == pytest.approx(2 * (first.usage.cost_usd or 0))
    assert ((copy / "made").exists(), (bench.cwd / "made").exists()) == (True, False)

    await bench.run(spec, "damson!", resume=first.resume_token)
    assert heard(fake) == ["apple", "banana", "damson", "Noted one", "Noted two"]
    await bench.run(spec, "elder!", resume=forked.resume_token, cwd=copy)
    assert heard(fake) == ["apple", "cherry", "elder", "Noted one", "Noted three"]

    for lost in (f"fork:{first.resume_token}:{UNKNOWN}", f"fork:{UNKNOWN}:{UNKNOWN}"):
        reply = await bench.run(spec, resume=lost)
        assert reply.cause == "conversation_lost", reply.error
