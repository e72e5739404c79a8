"""Small pieces of playbooks and configs that several tests use."""

import json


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
