"""The user's own command, run when a session needs them or ends."""

import logging
from pathlib import Path
from typing import Literal

from playcall._wording import shorten
from playcall.host.planning.plan import Plan
from playcall.host.records import Records
from playcall.host.report import Report
from playcall.ports.errors import PlaycallError
from playcall.ports.results import ScriptRequest
from playcall.supervision import clock
from playcall.supervision.script import run_script

logger = logging.getLogger(__name__)

TIMEOUT = 30
_MESSAGE_LENGTH = 2000


class NotificationHook:
    """Keeps the command in the session, for whichever process continues it."""

    def __init__(self, plan: Plan, records: Records, command: str | None) -> None:
        self._plan, self._session_id = plan, records.session_id
        if command is None:
            command = records.get("notify", str)
        else:
            records.put("notify", command)
        self._command = command
        self._store = records.store
        self.has_news = False
        """Whether the run has worked since it was opened. If not, its state has been told."""

    @property
    def is_due(self) -> bool:
        """Whether there is a command, and news of a run for `run_stopped` to give it."""
        return bool(self._command and self.has_news and self._plan.root)

    async def run_stopped(self, report: Report) -> None:
        if report.status == "waiting":
            questions = "\n".join(it.question for it in report.pending_questions)
            await self.notify("question", report.status, questions)
        elif report.status not in ("idle", "queued", "running", "sleeping"):
            said = report.result and report.result.state_description
            why = report.error.message if report.error else said
            await self.notify("ended", report.status, why or report.status)

    async def notify(
        self, event: Literal["approval", "question", "ended"], status: str, message: str
    ) -> None:
        """A command that fails or hangs is only a warning, and changes no result."""
        if not self._command:
            return
        text = shorten(message, _MESSAGE_LENGTH).replace("\0", " ").encode(errors="replace")
        env = {
            "PLAYCALL_EVENT": event,
            "PLAYCALL_SESSION": self._session_id,
            "PLAYCALL_PLAYBOOK": self._plan.root or "",
            "PLAYCALL_STATUS": status,
            "PLAYCALL_MESSAGE": text.decode(),
            "PLAYCALL_CWD": str(self._plan.cwd),
        }
        if self._store is not None:
            env["PLAYCALL_STORE"] = self._store.address
        # Not in the run's directory, where an agent could put a program for it to find.
        home = str(Path.home())
        request = ScriptRequest(command=self._command, cwd=home, env=env, state_id="notify")
        trouble = f"took over {TIMEOUT} s"
        with clock.move_on_after(TIMEOUT):
            try:
                result = await run_script(request)
            except PlaycallError as error:
                trouble = f"failed: {error}"
            else:
                if not result.exit_status:
                    return
                trouble = f"exited with {result.exit_status}: {result.output.strip()[-300:]}"
        logger.warning("the notification command %s", trouble)
