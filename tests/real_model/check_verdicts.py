"""A real llama-server judges reviews through the `openai` adapter. `make real-model` runs this.

The model is too small to judge well, so nothing here asserts which outcome it picks.
"""

import json
import socket
import subprocess
import time
from pathlib import Path

import httpx
import pytest

from playcall.agents.spec import AgentSpec
from playcall.host import Observer, Settings, open_run, prepare

TOOLS = Path(__file__).parents[2] / ".tools"
PLAYBOOK = """
schema: 1
id: review
roles: [reviewer]
start: review
states:
  review:
    role: reviewer
    prompt: Review the change.
    outcomes:
      approved: {description: The reviewer approves the change., next: done}
      changes:
        description: The reviewer asks for changes.
        fields:
          findings: What has to change.
          blocking: {type: boolean, description: Whether it blocks the release.}
        next: done
  done: {final: success}
"""
SUBJECTS = ("parser", "cache", "login form", "migration", "retry loop")
REVIEWS = [
    template.format(subject)
    for subject in SUBJECTS
    for template in (
        "I cannot approve this. The {} crashes on empty input, and has no test. Fix both.",
        "Please rename the {} and document it before we merge.",
        "The change to the {} is correct and well tested. Approved.",
        "The {} looks good to me. Ship it.",
    )
]


@pytest.fixture(scope="module")
def server():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url, model = f"http://127.0.0.1:{port}", TOOLS / "small-model.gguf"
    command = [TOOLS / "llama/bin/llama-server", "--model", model, "--port", str(port)]
    command += ["--ctx-size", "1024", "--parallel", "1", "--threads", "1", "--offline"]
    # So small a model now and then repeats a phrase without end, which no schema prevents.
    command += ["--seed", "1", "--dry-multiplier", "0.8", "--repeat-penalty", "1.1"]
    with subprocess.Popen(command, env={}, stderr=subprocess.DEVNULL) as process:
        try:
            while not is_up(url):
                assert process.poll() is None, "llama-server did not start"
                time.sleep(0.2)
            yield url
        finally:
            process.kill()


def is_up(url):
    try:
        return httpx.get(f"{url}/health").is_success
    except httpx.TransportError:
        return False


class Verdicts(Observer):
    def __init__(self):
        self.replies = []

    async def call_finished(self, call, reply, spend):
        if call.kind == "judge":
            self.replies.append(reply)


@pytest.mark.parametrize("review", REVIEWS)
async def test_a_verdict_is_read_at_the_first_try(review, server, tmp_path):
    (path := tmp_path / "review.yaml").write_text(PLAYBOOK)
    judge = AgentSpec("openai", "small", base_url=f"{server}/v1")
    reviewer, seen = AgentSpec("scripted", replies=(review,)), Verdicts()
    plan = prepare(path, players={"reviewer": reviewer}, captain=judge, cwd=tmp_path)
    async with open_run(plan, Settings(observer=seen)) as run:
        report = await run.start("Go.")
    assert report.status != "failed", report.error
    [reply] = seen.replies
    print(f"\n{json.loads(reply.text)['guard']}: {review}")
