"""Checking a run's task before anything is stored."""

from collections.abc import Mapping
from typing import TypeAlias

from playcall.host.errors import Refused
from playcall.host.planning.plan import Plan
from playcall.machine.inputs import input_text, read_input
from playcall.ports.errors import InputError
from playcall.ports.wire import Json

Task: TypeAlias = str | Mapping[str, Json]


def task_text(plan: Plan, task: Task) -> str:
    """Return a task as the text that `Run.start` takes, or raise `Refused` if it does not fit."""
    playbook, text = plan.playbook, input_text(task)
    if playbook.input_fields:
        try:
            read_input(playbook, text := text if text.strip() else "{}")
        except InputError as error:
            raise Refused(str(error)) from None
    elif isinstance(task, Mapping):
        fix = "make its `input` a map of fields and their types"
        raise Refused(f"{plan.root} takes text; for it to take an object, {fix}")
    elif playbook.input and not text.strip():
        raise Refused(f"{plan.root} needs a task, and the text is blank")
    return text
