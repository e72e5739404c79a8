"""Small pieces of playbooks and configs that several tests use."""

import json

from tests.support.fake_model import Text
from tests.support.real_agents import shell_call, write_call


def marked(text, guard="done", **fields):
    """A player's reply that names its own outcome."""
    return f"{text}\nFSM-RESULT: {json.dumps({'guard': guard, **fields})}"


def scripted(*replies):
    return {"adapter": "scripted", "replies": list(replies)}


def program(script):
    return {"adapter": "command", "command": ["sh", "-c", script]}


def one_player(cli, name="work", **keys):
    """A playbook in which the coder gets the task, once."""
    state = {"role": "coder", "prompt": "{{ task }}", "description": "Working", "next": "done"}
    return cli.playbook(
        name, {"act": state | keys}, roles=["coder"], input="task", adjudicate="marker"
    )


def suggested(text):
    """The commands that a message tells the user to run."""
    return [line.strip() for line in text.splitlines() if line.startswith("  playcall ")]


def payloads(events, kind):
    return [event["payload"] for event in events if event["type"] == kind]


def commits(adapter, path, text, reply):
    """What a model says to have a real agent write a file, commit it and reply."""
    command = f"git add -A && git commit -m 'Write {path.name}'"
    return [write_call(adapter, path, text), shell_call(adapter, command), Text(reply)]
