"""The processes that a session has left running, and which of them may stay."""

import os

from playcall.actors.script import script_key
from playcall.host.planning.plan import Plan
from playcall.host.records import Records
from playcall.host.report import Report


def process_key(records: Records) -> str:
    """What a session's processes are marked with. Another store may hold the same session id."""
    return f"session {records.session_id} of {records.store.path if records.store else os.getpid()}"


def finished_scripts(plan: Plan, report: Report) -> list[str]:
    """The keys of the scripts that a crash did not cut short. Their servers may stay."""
    stopped = {(place.playbook_id, place.state_id) for place in report.stack}
    return [
        script_key(name, state_id)
        for name, entry in plan.entries.items()
        for path, state_id, state in entry.playbook.walk()
        if state.runs_script
        and f"{name}.{state_id}" not in report.repeats
        and not (entry.playbook.working[state_id].idempotent and (name, path[1]) in stopped)
    ]
