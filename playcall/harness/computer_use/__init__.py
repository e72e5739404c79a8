"""The computer-use loop: a *provider* chooses actions, and an *executor* performs them."""

from playcall.harness.computer_use import actions
from playcall.harness.computer_use.actions import Action
from playcall.harness.computer_use.ports import (
    ActionFailed,
    ActionRejected,
    AdapterLimit,
    Executor,
    Observation,
    Provider,
    Request,
    SafetyCheck,
    Turn,
)

__all__ = [
    "Action",
    "ActionFailed",
    "ActionRejected",
    "AdapterLimit",
    "Executor",
    "Observation",
    "Provider",
    "Request",
    "SafetyCheck",
    "Turn",
    "actions",
]
