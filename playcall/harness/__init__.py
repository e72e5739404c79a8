"""The evaluation harness: labs, participants, evidence and reports."""

from playcall.harness.conformance import check_conformance
from playcall.harness.contract import Actor, ActorInput, ActorResult, LaneFocus, Scenario, Setup
from playcall.harness.lab import Lab, load_lab
from playcall.harness.outcomes import Ending, HarnessError
from playcall.harness.personas import Persona, load_persona
from playcall.harness.recorder import Driver, Recorder, record
from playcall.harness.registry import register_actor
from playcall.harness.report import Summary, summarize, write_report
from playcall.harness.rows import Feedback, Row
from playcall.harness.rundir import Run, RunDirectory
from playcall.harness.runner import Watcher, evaluate
from playcall.harness.scoring import ScoringContext
from playcall.harness.trace import Capabilities, Score, Trace
from playcall.harness.verify import Verification, verify_run

__all__ = [
    "Actor",
    "ActorInput",
    "ActorResult",
    "Capabilities",
    "Driver",
    "Ending",
    "Feedback",
    "HarnessError",
    "Lab",
    "LaneFocus",
    "Persona",
    "Recorder",
    "Row",
    "Run",
    "RunDirectory",
    "Scenario",
    "Score",
    "ScoringContext",
    "Setup",
    "Summary",
    "Trace",
    "Verification",
    "Watcher",
    "check_conformance",
    "evaluate",
    "load_lab",
    "load_persona",
    "record",
    "register_actor",
    "summarize",
    "verify_run",
    "write_report",
]
