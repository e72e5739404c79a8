"""The evaluation harness: labs, participants, evidence and reports."""

from playcall.harness.actors.contract import (
    Actor,
    ActorInput,
    ActorResult,
    LaneFocus,
    Scenario,
    Setup,
)
from playcall.harness.actors.recorder import Driver, Recorder, record
from playcall.harness.actors.registry import register_actor
from playcall.harness.evidence.outcomes import Ending, HarnessError
from playcall.harness.evidence.rows import Feedback, Row
from playcall.harness.evidence.rundir import Run, RunDirectory
from playcall.harness.evidence.trace import Capabilities, Score, Trace
from playcall.harness.execution.conformance import check_conformance
from playcall.harness.execution.runner import Watcher, evaluate, rescore
from playcall.harness.execution.validation import Validation, validate
from playcall.harness.exports import export_predictions, export_trajectories
from playcall.harness.lab.definition import Lab, load_lab
from playcall.harness.lab.personas import Persona, load_persona
from playcall.harness.planning.model_scorer import ModelScorer
from playcall.harness.planning.scoring import ScoringContext
from playcall.harness.report import (
    RunComparison,
    Summary,
    compare_runs,
    summarize,
    write_comparison,
    write_report,
)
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
    "ModelScorer",
    "Persona",
    "Recorder",
    "Row",
    "Run",
    "RunComparison",
    "RunDirectory",
    "Scenario",
    "Score",
    "ScoringContext",
    "Setup",
    "Summary",
    "Trace",
    "Validation",
    "Verification",
    "Watcher",
    "check_conformance",
    "compare_runs",
    "evaluate",
    "export_predictions",
    "export_trajectories",
    "load_lab",
    "load_persona",
    "record",
    "register_actor",
    "rescore",
    "summarize",
    "validate",
    "verify_run",
    "write_comparison",
    "write_report",
]
