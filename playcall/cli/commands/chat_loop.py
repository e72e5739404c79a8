"""A chat's turns, one or many."""

from pathlib import Path

from playcall.cli.signals import Signals
from playcall.cli.terminal import output, status
from playcall.cli.terminal.caveats import Caveats
from playcall.cli.terminal.progress import Progress
from playcall.host import Refused
from playcall.host.shell import Chat, ChatTurn
from playcall.ports.errors import NotJsonError

_OWN_COMMANDS = {"help": "List the commands", "quit": "Leave the chat, which is kept"}


class ChatLoop:
    """Passes the Boss's messages to an open chat, and prints the Captain's replies."""

    def __init__(self, chat: Chat, progress: Progress, signals: Signals) -> None:
        self._chat = chat
        self._progress = progress
        self._signals = signals
        self._commands = _OWN_COMMANDS | chat.commands

    async def once(self, text: str, *, as_json: bool) -> int:
        if text.strip() == "/help" and not as_json:
            self._help()
            return output.OK
        turn = await self._take(text)
        with self._signals.ignoring_hangup():
            if as_json:
                facts = {"reply": turn.reply, "turnStatus": turn.status, "action": turn.action}
                output.print_json(turn.report.to_json() | facts)
            else:
                self._present(turn)
        self._say_how_to_return()
        return self._signals.exit_code(_exit_code(turn))

    async def interact(self, history: Path) -> int:
        from playcall.cli.terminal.editor import Editor

        signals, editor = self._signals, Editor(history, self._commands)
        self._welcome()
        while signals.received is None and (text := await editor.read(signals.abort)) is not None:
            word = text.strip()
            if word in ("/quit", "/exit"):
                break
            if word == "/help":
                self._help()
            elif word:
                await self._take_and_present(text)
            signals.reset_after_interrupt()
        if self._chat.journal:
            self._say_how_to_return()
        return signals.exit_code(output.OK)

    async def _take(self, text: str) -> ChatTurn:
        run = self._chat.run
        earlier = len(run.report.declined)
        with self._progress.following(run):
            turn = await self._chat.say(text, abort=self._signals.abort)
        if turn.action != "respond":
            (await Caveats.find(run.report.declined[earlier:], run.plan.cwd)).print()
        self._progress.turn_ended(turn.report, aborted=turn.status == "aborted")
        return turn

    async def _take_and_present(self, text: str) -> None:
        try:
            turn = await self._take(text)
        except (Refused, NotJsonError) as error:
            output.print_error(type(error).__name__, str(error), as_json=False)
            return
        with self._signals.ignoring_hangup():
            self._present(turn)
            output.say()

    def _present(self, turn: ChatTurn) -> None:
        # The Captain's words may leave out the cause, and the fix that comes with it.
        if (reason := turn.settlement and turn.settlement.reason) and reason not in turn.reply:
            output.note(f"✗ {reason}")
        output.say(turn.reply)
        if turn.action != "respond":
            self._show_questions()

    def _help(self) -> None:
        rows = [(f"/{name}", about) for name, about in self._commands.items()]
        output.print_table(("COMMAND", "DOES"), rows)

    def _show_questions(self) -> None:
        for question in self._chat.run.report.pending_questions:
            output.say(status.asking(question))

    def _welcome(self) -> None:
        run = self._chat.run
        output.note(f"Chatting with the Captain ({run.plan.captain}) in {run.plan.cwd}.")
        output.note("/help lists the commands. Ctrl-C stops a turn, and Ctrl-D leaves.")
        if run.report.stack:
            output.note(f"{status.place(run.report)}: {run.report.status}")
            self._show_questions()
        output.note()

    def _say_how_to_return(self) -> None:
        run = self._chat.run
        if run.report.spend.calls:
            output.note(f"Used so far: {run.report.spend}")
        output.note(f"Continue with: {output.command_line('chat', '--session', run.session_id)}")


def _exit_code(turn: ChatTurn) -> int:
    if turn.status != "ok":
        return output.FAILED
    if turn.report.status == "waiting":
        return output.WAITING
    # A remark about a playbook that failed earlier is no failure of this turn.
    worked = turn.action != "respond" and turn.report.status not in ("idle", "stopped")
    return status.exit_code(turn.report) if worked else output.OK
