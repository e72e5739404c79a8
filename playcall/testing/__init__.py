"""Test playbooks and hosts without agents."""

from playcall.testing.invariants import check_trace
from playcall.testing.ports import PortCall, Recorder, ScriptedPorts
from playcall.testing.store import MemoryStore

__all__ = ["MemoryStore", "PortCall", "Recorder", "ScriptedPorts", "check_trace"]
