"""A provider's outage or limit is held against no actor, and an actor cannot fake one."""

import json

import pytest
import trio

from tests.agents.test_real_answers import codex_fails
from tests.harness.labs import run_lab, run_one, shell
from tests.harness.test_actors import MARKER, PLAYBOOK, answering, as_playbook, codex_exec, entry
from tests.harness.test_verdicts import record
from tests.support.fake_model import FakeModel, HttpError, Text
from tests.support.real_agents import shell_call

DONE = Text(f"Done.\n{MARKER}")
HANDLED = PLAYBOOK.replace("next: z}", "next: z, on_error: bad}, bad: {final: failure}")


def chatting(fake, folder, kind):
    """An agent, or a playbook of one, that needs no program."""
    agent = {"adapter": "openai", "model": "m", "baseUrl": f"{fake.url}/v1"}
    if kind == "agent":
        return {"type": "agent", "agent": agent}
    return as_playbook(folder / "lab", agent, HANDLED if kind == "on_error" else PLAYBOOK)


@pytest.mark.parametrize("kind", ["agent", "playbook", "on_error"])
@pytest.mark.parametrize(
    ("error", "exclusion"),
    [
        (HttpError(503, {"Retry-After": "0"}), "outage"),
        (HttpError(429, {"Retry-After": "86400"}), "usage_limit"),
        (HttpError(401), "login"),
        (HttpError(413), None),
    ],
)
async def test_only_what_the_provider_broke_is_run_again(tmp_path, kind, error, exclusion):
    with FakeModel(default=error) as fake:
        actor = chatting(fake, tmp_path, kind)
        first, _ = await run_one(tmp_path, actor)
        fake.default = DONE
        second, _ = await run_one(tmp_path, actor)
    assert (first.verdict, first.exclusion) == ("excluded" if exclusion else "fail", exclusion)
    assert second.verdict == ("pass" if exclusion else "fail")


@pytest.mark.parametrize("kind", ["agent", "playbook"])
async def test_a_stated_limit_is_waited_out_off_the_clock(
    tmp_path, mock_clock, skip_long_waits, caplog, kind
):
    with FakeModel([HttpError(429, {"Retry-After": "3600"}), DONE]) as fake:
        row, trace = await run_one(tmp_path, chatting(fake, tmp_path, kind))
    assert (row.verdict, row.duration_ms < 1_800_000) == ("pass", True), row.reason
    (notice,) = (it.text for it in trace.items if it.status == "waiting")
    assert caplog.messages == [notice]


async def test_a_failure_after_an_outage_that_was_ridden_out_is_the_playbooks_own(tmp_path):
    text = PLAYBOOK.replace("next: z}", "next: t, on_error: s}, t: {run: 'false', next: z}")
    with FakeModel([HttpError(401), DONE]) as fake:
        agent = chatting(fake, tmp_path, "agent")["agent"]
        row, _ = await run_one(tmp_path, as_playbook(tmp_path / "lab", agent, text))
    assert (row.verdict, len(fake.model_requests)) == ("fail", 2)


@pytest.mark.parametrize("in_playbook", [False, True])
async def test_an_agent_cannot_excuse_itself(tmp_path, in_playbook):
    said = "HTTP 429 usage limit, try again in 1s; 503; No space left on device; sh: x: not found"
    actor = shell(f"echo '{said}'; echo '{said}' >&2; exit 127")
    row, _ = await run_one(
        tmp_path, as_playbook(tmp_path / "lab", actor["agent"]) if in_playbook else actor
    )
    assert (row.verdict, row.completion_reason) == ("fail", "actor_error")


@pytest.mark.parametrize("step", ["role: a, prompt: go", "run: 'true'"])
async def test_a_playbook_that_locks_itself_out_is_not_excused(tmp_path, step):
    text = PLAYBOOK.replace('role: a, prompt: "{{ task }}"', "run: 'chmod 000 . $HOME'")
    text = text.replace("next: z}", f"next: t}}, t: {{{step}, next: z}}")
    row, _ = await run_one(tmp_path, as_playbook(tmp_path / "lab", shell("true")["agent"], text))
    assert (row.verdict, row.completion_reason) == ("fail", "actor_error"), row.reason


async def test_an_outage_in_the_middle_of_real_work_is_excluded(tmp_path):
    with FakeModel([shell_call("claude", "true")], default=HttpError(529)) as fake:
        actor, _ = entry("claude", fake, tmp_path)
        row, _ = await run_one(tmp_path, actor)
    assert row.exclusion == "outage", row.reason


@pytest.mark.parametrize(
    ("since", "recovers", "exclusion"), [(10, False, "outage"), (95, False, None), (10, True, None)]
)
async def test_a_deadline_that_is_spent_on_retries_is_no_timeout(
    tmp_path, autojump_clock, since, recovers, exclusion
):
    async def work(recorder):
        await trio.sleep(since)
        recorder.add("notice", "Notice", "Retrying: HTTP 500", "retrying")
        if recovers:
            recorder.add("message", "Message", "Still thinking.")
        await trio.sleep_forever()

    trace = await record(tmp_path, work, timeout_ms=100_000)
    assert (trace.exclusion, trace.status) == (exclusion, "failed" if exclusion else "timed_out")


@pytest.mark.parametrize(("status", "exclusion"), [(503, "outage"), (429, "usage_limit")])
async def test_codex_exec_is_not_blamed_for_its_provider(tmp_path, monkeypatch, status, exclusion):
    monkeypatch.setattr("playcall.agents.limits.BACK_OFF", ())
    with FakeModel(default=HttpError(status)) as fake:
        actor, keys = codex_exec(fake, tmp_path)
        row, _ = await run_one(tmp_path, actor, **keys)
    assert row.exclusion == exclusion, row.reason


async def test_codex_exec_goes_on_with_its_thread_after_a_limit(tmp_path):
    limit = codex_fails("rate_limit_exceeded", "Rate limit reached. Please try again in 1s.")
    script = [shell_call("codex", "echo first-try"), *[limit] * 6]  # Codex itself tries six times.
    verdict = "HUMANISH_ACTOR_VERDICT=passed HUMANISH_ACTOR_NONCE={nonce}"
    with FakeModel(intercept=answering(verdict, script)) as fake:
        actor, keys = codex_exec(fake, tmp_path)
        directory = await run_lab(tmp_path, actor, **keys)
    (row,) = directory.rows()
    assert (row.verdict, row.usage.input) == ("pass", 200), row.reason
    assert "waiting" in [it.status for it in directory.trace(row).items]
    assert "first-try" in json.dumps(fake.model_requests[-1].body)
