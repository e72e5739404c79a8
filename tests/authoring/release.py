"""A nested and parallel run with stand-in agents.

`python -m tests.authoring.release FILE.html` writes its page, of which docs/images/session.png is
a screenshot.
"""

import json
import sys
import tempfile
from collections import Counter
from pathlib import Path

import attrs
import trio

from playcall.agents.contract import Reply, Usage
from playcall.agents.spec import AgentSpec
from playcall.host import Settings, explain, open_run, open_store, prepare
from playcall.pages import write_session_page
from playcall.ports.results import ScriptResult
from tests.cli.plays import marked

RELEASE = """\
schema: 1
id: release
roles: [auditor, writer]
input: task
adjudicate: marker
options: {tone: plain}
start: change
states:
  change: {call: fix, into: fixed, on_error: dropped, next: verify}
  verify:
    parallel:
      lint: {run: make lint}
      audit:
        role: auditor
        prompt: "Look for security faults in {{ fixed.commit }}."
        outcomes:
          audited: {verbatim: [report]}
      notes:
        role: writer
        prompt: "Write {{ options.tone }} release notes, signed {{ identity.writer }}."
    on_error: dropped
    next: confirm
  confirm:
    ask: "{{ report }} Release it?"
    outcomes:
      ship: {next: tag}
      rework: {next: change}
  tag:
    run: git tag -m "$NOTE" next
    env: {NOTE: "{{ task }}"}
    next: released
  released: {final: success, description: Released., output: {commit: "{{ fixed.commit }}"}}
  dropped: {final: failure}
"""
FIX = """\
schema: 1
id: fix
roles: [coder, reviewer]
input: task
start: implement
states:
  implement:
    role: coder
    adjudicate: marker
    prompt: "Make this change and commit it: {{ task }}\\n{{ log }}{{ findings }}"
    restart: {attempts: 2, backoff: 0}
    max_visits: 4
    on_limit: unsettled
    next: test
  test:
    run: pytest -q
    capture: log
    outcomes:
      passed: {next: review}
      broken: {next: implement}
  review:
    role: reviewer
    description: Reviewing the commit
    prompt: "Review the latest commit against the request: {{ task }}"
    outcomes:
      approved: {fields: {commit: Its hash}, next: done}
      changes: {description: It has faults., fields: {findings: What is wrong}, next: implement}
  done: {final: success, output: {commit: "{{ commit }}"}}
  unsettled: {final: failure}
"""
TASK = "Handle empty input in the CSV importer"


SCRIPT = {
    "coder": [marked("Added a guard."), marked("Fixed the test."), marked("Covered the header.")],
    "reviewer": [
        "An empty file is handled now, but one that has only a header still raises IndexError "
        "in read_rows().",
        "4f2a9c1 is good.",
    ],
    "judge": [
        '{"guard": "changes", "findings": "A file with only a header raises IndexError."}',
        '{"guard": "approved", "commit": "4f2a9c1"}',
    ],
    "auditor": [marked("No security faults.", "audited")],
    "writer": [marked("Empty files now import cleanly.")],
    "test": [ScriptResult(1, "1 failed, 41 passed\n"), ScriptResult(0, "42 passed\n")],
    "lint": [ScriptResult(0)],
    "tag": [ScriptResult(0)],
}
ROLES = ("coder", "reviewer", "auditor", "writer")


@attrs.define
class StandIns:
    """Each agent and script takes its entries in order, and then the last one again.

    An entry is text, a result, or an async function that returns one.
    """

    script: dict
    seconds: dict = attrs.Factory(dict)
    used: Counter = attrs.Factory(Counter)

    async def take(self, name):
        entries = self.script[name]
        entry = entries[min(self.used[name], len(entries) - 1)]
        self.used[name] += 1
        await trio.sleep(self.seconds.get(name, 0) * (1 + 1 / self.used[name]))
        return await entry() if callable(entry) else entry

    @property
    def settings(self):
        return Settings(
            run_script=lambda request: self.take(request.state_id),
            make_agent=lambda spec: StandIn(self, spec.replies[0]),
        )


@attrs.frozen
class StandIn:
    team: StandIns
    name: str
    conversational = True

    async def run(self, turn):
        entry = await self.team.take(self.name)
        if isinstance(entry, Reply):
            return entry
        size = 4 if self.name == "judge" else 100
        usage = Usage(100 * size, 10 * size, cost_usd=size / 2500, model="stand-in")
        return Reply("ok", entry, "token", usage)


def agent(name, model="model-1"):
    return AgentSpec("scripted", model, replies=(name,))


def plan_in(folder, **options):
    (folder / "release.yaml").write_text(RELEASE)
    (folder / "fix.yaml").write_text(FIX)
    players = {role: agent(role) for role in ROLES}
    return prepare(
        folder / "release.yaml",
        players=players,
        captain=agent("judge"),
        options=options,
        cwd=folder,
    )


async def ship(run):
    await run.start(TASK)
    await run.reply("ship")


async def record(folder, team=None, play=ship, plan=None):
    """Run a session, write trace.jsonl and session.html in ``folder``, and return the trace."""
    team = team or StandIns(SCRIPT)
    async with open_store(folder / "sessions.db") as store:
        async with open_run(plan or plan_in(folder), team.settings, store=store) as run:
            await play(run)
        return await publish(folder, store, run.session_id)


async def publish(folder, store, session_id):
    await write_session_page(folder / "session.html", store, await explain(store, session_id))
    trace = await store.trace(session_id, nested=True)
    (folder / "trace.jsonl").write_text("".join(f"{json.dumps(event)}\n" for event in trace))
    return trace


if __name__ == "__main__":
    pace = {"coder": 0.9, "reviewer": 0.6, "judge": 0.15, "test": 0.3, "tag": 0.1}
    pace |= {"auditor": 1.1, "writer": 0.7, "lint": 0.35}
    with tempfile.TemporaryDirectory() as scratch:
        trio.run(record, Path(scratch), StandIns(SCRIPT, pace))
        Path(sys.argv[1]).write_bytes(Path(scratch, "session.html").read_bytes())
