"""``graph``, ``replay``, ``compile`` and ``schema``: the commands for writing playbooks."""

from json import dumps
from typing import Literal

from playcall.cli import output
from playcall.cli.flags import DEFAULT_CONFIG, ConfigFlags, PlaybookName


def graph(playbook: PlaybookName, /, *, files: ConfigFlags = DEFAULT_CONFIG) -> None:
    """Draw a playbook, as a Mermaid flowchart."""
    from playcall.host.library import find_playbook
    from playcall.machine.graph import mermaid

    output.say(mermaid(find_playbook(playbook, files.load()).playbook).rstrip())


def replay() -> int:
    """Run a playbook against a recorded trace."""
    raise NotImplementedError


def compile_prose() -> int:
    """Turn a workflow in prose into a playbook."""
    raise NotImplementedError


def schema(kind: Literal["playbook", "config", "lab"], /) -> None:
    """Print a JSON Schema, with which an editor completes and checks a file as you type.

    Args:
        kind: The kind of file.
    """
    from playcall.cli.schemas import schema_of

    output.say(dumps(schema_of(kind), indent=2))
