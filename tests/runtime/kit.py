"""Small playbooks and ports for the runtime's tests."""

import contextlib
import json
import textwrap

import trio

import playcall
from playcall.testing import ScriptedPorts, check_trace

DONE = {"guard": "done"}


def book(states, **top):
    """A playbook of these states, which starts at the first. ``end`` and ``bad`` are finals."""
    states = textwrap.dedent(states).strip()
    head = {
        "schema": 1,
        "id": "book",
        "roles": [role for role in ("coder", "reviewer") if f"role: {role}" in states],
        "input": "task",
        "start": states.partition(":")[0],
    } | top
    finals = {"end": "{final: success}", "bad": "{final: failure}"}
    for name, body in finals.items():
        if f": {name}" in states and f"\n{name}:" not in states:
            states += f"\n{name}: {body}"
    lines = [f"{key}: {json.dumps(value)}" for key, value in head.items() if value is not None]
    return playcall.loads("\n".join([*lines, "states:", textwrap.indent(states, "  ")]))


ONE = book('work: {role: coder, description: Working, prompt: "Do {{ task }}", next: end}')
TWO = book("""
    work: {role: coder, description: Working, prompt: "Do {{ task }}", next: check}
    check: {role: reviewer, description: Checking, prompt: "Check {{ task }}", next: end}
""")
NESTED = book("""
    sub: {call: child, description: Delegating, text: "Help with {{ task }}", into: got, next: end}
    end: {final: success, output: "{{ got }}"}
""")
PAIR = book("""
    both:
      description: Proposing
      parallel:
        left: {role: coder, prompt: "L {{ task }}", outcomes: {done: {verbatim: [a]}}}
        right: {role: reviewer, prompt: "R {{ task }}", outcomes: {done: {verbatim: [b]}}}
      next: end
    end: {final: success, output: ["{{ a }}", "{{ b }}"]}
""")


def team(coder=("coded",), reviewer=("reviewed",), judge=(DONE,), **others):
    return ScriptedPorts({"coder": coder, "reviewer": reviewer}, judge=judge, **others)


def question(text="Which one?"):
    return {"guard": "needsBossReply", "question": text}


async def judge_by_reply(call):
    """A judge for whom a reply that ends in a question mark is that question."""
    reply = call.text.rpartition("\n")[2]
    return question(reply) if reply.endswith("?") else DONE


def child_result(status="ok", **more):
    return playcall.PlaybookResult(status, "child", "kid", **more)


async def forever(call):
    await trio.sleep_forever()


def deaf_for(seconds):
    async def answer(call):
        with trio.CancelScope(shield=True):
            await trio.sleep(seconds)
        return "late"

    return answer


@contextlib.asynccontextmanager
async def running(playbook, ports, **more):
    """A session whose trace is checked when it has closed."""
    async with playcall.open_session(playbook, ports, run_script=ports.run_script, **more) as it:
        yield it
    check_trace(ports.trace)


async def run(playbook, ports, text="it", *, abort=None, **more):
    async with running(playbook, ports, **more) as session:
        return await session.handle_boss_input(text, abort=abort)


def on_event(ports, kind, action, *, times=1):
    """Have the sink record the first trace events of a type, and then await ``action()``."""
    record, left = ports.emit_telemetry, [times]

    async def emit_telemetry(topic, payload):
        await record(topic, payload)
        if payload.get("type", topic) == kind and left[0]:
            left[0] -= 1
            await action()

    ports.emit_telemetry = emit_telemetry
    return ports


def raising(error):
    async def action(*_):
        raise error

    return action


def aborting(abort, reason=None):
    """Abort; given a reason, also raise it."""

    async def action(*_):
        abort.abort(reason or "enough")
        if reason:
            raise reason

    return action


def types(ports):
    return [event["type"] for event in ports.trace]


def endings(ports, kind):
    return [payload["status"] for payload in ports.payloads(f"{kind}.call.finished")]


def through_json(value):
    return json.loads(json.dumps(value))
