"""Agents that do as a test says, and an observer that remembers."""

import inspect
import json
import textwrap

import trio

from playcall.agents.contract import Reply, Usage
from playcall.agents.spec import AgentSpec
from playcall.host import Observer, Settings, prepare
from playcall.testing import check_trace

FREE = Usage(input=0, output=0, cost_usd=0.0)


def write(folder, **playbooks):
    """Write each as `<id>.yaml`, with the lines that all share, and return the first's path."""
    for name, body in playbooks.items():
        head = f"schema: 1\nid: {name}\n"
        (folder / f"{name}.yaml").write_text(head + textwrap.dedent(body))
    return folder / f"{next(iter(playbooks))}.yaml"


def marked(guard, text="Done.", **fields):
    return f"{text}\nFSM-RESULT: {json.dumps({'guard': guard, **fields})}"


def asks(question):
    return marked("needsBossReply", question=question)


def costing(usd, text=None):
    return Reply("ok", text or marked("done"), "token", Usage(100, 10, cost_usd=usd))


class Actor:
    """Gives its replies in order, then the last again. A function gets the turn."""

    conversational = True

    def __init__(self, *replies):
        self.replies = list(replies) or [marked("done")]
        self.turns = []

    async def run(self, turn):
        await trio.lowlevel.checkpoint()
        self.turns.append(turn)
        reply = self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]
        if inspect.iscoroutinefunction(reply):
            reply = await reply(turn)
        if isinstance(reply, dict):
            reply = json.dumps(reply)
        return Reply("ok", reply, f"t{len(self.turns)}", FREE) if isinstance(reply, str) else reply

    @property
    def prompts(self):
        return [turn.prompt for turn in self.turns]

    @property
    def tokens(self):
        return [turn.resume for turn in self.turns]


def aborts(abort):
    async def work(turn):
        abort.abort("the test said so")
        await trio.sleep_forever()

    return work


class Seen(Observer):
    def __init__(self):
        self.statuses, self.trace, self.other, self.calls, self.scripts = [], [], [], [], []

    async def status(self, message, data):
        await trio.lowlevel.checkpoint()
        self.statuses.append(message)

    async def telemetry(self, topic, payload):
        (self.trace if topic == "playbook.trace" else self.other).append(payload)

    async def call_finished(self, call, reply, spend):
        self.calls.append((call.kind, call.player_id, call.state_id, reply.status))

    async def script_finished(self, request, result):
        self.scripts.append((request.state_id, result.output))

    @property
    def milestones(self):
        return [line.removeprefix("◇ ") for line in self.statuses if line.startswith("◇")]


class Team:
    """Actors by role, and `captain`. Each is described as a `claude` whose model is its name."""

    def __init__(self, **actors):
        self.actors = actors
        self.seen = Seen()

    def __getitem__(self, name):
        return self.actors[name]

    def plan(self, playbook, cwd, config=None, **keys):
        players = {name: AgentSpec("claude", name) for name in self.actors}
        captain = players.pop("captain", None)
        return prepare(
            playbook, config, players=players, captain=captain, cwd=cwd, check_agents=False, **keys
        )

    def settings(self, **keys):
        return Settings(observer=self.seen, make_agent=lambda spec: self[spec.model], **keys)


def assert_whole(trace):
    check_trace(trace)
    disposed = [event["sessionId"] for event in trace if event["type"] == "session.disposed"]
    assert len(disposed) == len(set(disposed))


ONE_STEP = """
    roles: [coder]
    input: task
    adjudicate: marker
    start: work
    states:
      work: {role: coder, description: Working, prompt: "Do {{ task }}", next: done}
      done: {final: success, description: All is done., output: {task: "{{ task }}"}}
"""


def calling(target, extra=""):
    """A playbook whose coder works before and after a call."""
    return f"""
    roles: [coder]
    input: task
    adjudicate: marker
    start: before
    states:
      before: {{role: coder, prompt: before, next: nested}}
      nested: {{call: "{target}", into: inner, on_error: gaveUp, next: after{extra}}}
      after: {{role: coder, prompt: after, next: done}}
      done: {{final: success, output: "{{{{ inner }}}}"}}
      gaveUp: {{final: failure, output: "{{{{ lastError }}}}"}}
    """
