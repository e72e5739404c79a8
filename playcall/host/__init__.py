"""Playbooks with real agents: config, role binding, nesting, durability and the Captain shell.

::

    plan = prepare("fix.yaml", load_config())             # all faults, before any agent is called
    async with open_store(default_store_path()) as store:
        async with open_run(plan, Settings(observer=Mine()), store=store) as run:
            report = await run.start("handle empty input")
        async with reopen_run(store, report.session_id) as run:     # in any later process
            report = await run.reply("yes")                         # or resume(), or stop()
"""

from playcall.git.snapshots import FileChange
from playcall.host.deleting import Deleted, Kept, Pruned, delete_session, prune_sessions
from playcall.host.detached import start_detached
from playcall.host.errors import (
    FunctionsMissing,
    LimitReached,
    NoHistory,
    RateLimited,
    Refused,
    RetryNeeded,
    SpendCapReached,
    SpendUnknown,
    UnlandedWork,
    VisitLimitReached,
)
from playcall.host.following import LiveCall, Update, calls_in_flight, pending_approvals, subscribe
from playcall.host.history.diffs import StepDiff, step_diff, step_diffs
from playcall.host.history.fork import fork_session
from playcall.host.history.steps import StoredStep, list_steps
from playcall.host.observer import AgentCall, Observer
from playcall.host.planning.config import (
    Config,
    Notifications,
    default_config_path,
    load_config,
    parse_config,
)
from playcall.host.planning.functions import functions_of
from playcall.host.planning.library import Source, builtin_ids, find_playbook, playbook_ids
from playcall.host.planning.plan import Entry, Plan, Player
from playcall.host.planning.prepare import prepare
from playcall.host.remote import (
    Guidance,
    abort_session,
    answer_approval,
    answer_question,
    list_guidance,
    steer,
)
from playcall.host.report import CallRecord, DeclinedRequest, Fork, Listing, Place, Report, Status
from playcall.host.run import Run, open_run, reopen_run
from playcall.host.running.actions import Action
from playcall.host.running.live import PendingApproval
from playcall.host.sessions import (
    Explanation,
    default_store_path,
    explain,
    find_session,
    list_sessions,
)
from playcall.host.settings import Settings
from playcall.host.shell import Chat, ChatTurn, Settlement, latest_chat, open_chat, reopen_chat
from playcall.host.workers.submitting import submit
from playcall.host.workers.worker import run_worker
from playcall.host.worktrees import in_worktree
from playcall.snapshot.opening import open_store

__all__ = [
    "Action",
    "AgentCall",
    "CallRecord",
    "Chat",
    "ChatTurn",
    "Config",
    "DeclinedRequest",
    "Deleted",
    "Entry",
    "Explanation",
    "FileChange",
    "Fork",
    "FunctionsMissing",
    "Guidance",
    "Kept",
    "LimitReached",
    "Listing",
    "LiveCall",
    "NoHistory",
    "Notifications",
    "Observer",
    "PendingApproval",
    "Place",
    "Plan",
    "Player",
    "Pruned",
    "RateLimited",
    "Refused",
    "Report",
    "RetryNeeded",
    "Run",
    "Settings",
    "Settlement",
    "Source",
    "SpendCapReached",
    "SpendUnknown",
    "Status",
    "StepDiff",
    "StoredStep",
    "UnlandedWork",
    "Update",
    "VisitLimitReached",
    "abort_session",
    "answer_approval",
    "answer_question",
    "builtin_ids",
    "calls_in_flight",
    "default_config_path",
    "default_store_path",
    "delete_session",
    "explain",
    "find_playbook",
    "find_session",
    "fork_session",
    "functions_of",
    "in_worktree",
    "latest_chat",
    "list_guidance",
    "list_sessions",
    "list_steps",
    "load_config",
    "open_chat",
    "open_run",
    "open_store",
    "parse_config",
    "pending_approvals",
    "playbook_ids",
    "prepare",
    "prune_sessions",
    "reopen_chat",
    "reopen_run",
    "run_worker",
    "start_detached",
    "steer",
    "step_diff",
    "step_diffs",
    "submit",
    "subscribe",
]
