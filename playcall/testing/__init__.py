"""Test playbooks and hosts without agents."""

from playcall.testing.divergence import Divergence
from playcall.testing.invariants import check_trace
from playcall.testing.ports import MemoryStore, PortCall, Recorder, ScriptedPorts
from playcall.testing.replaying import replay

__all__ = [
    "Divergence",
    "MemoryStore",
    "PortCall",
    "Recorder",
    "ScriptedPorts",
    "check_trace",
    "replay",
]
