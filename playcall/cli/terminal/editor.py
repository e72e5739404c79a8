"""Typed text: line editing, pastes of several lines, history, and the chat's slash commands."""

import asyncio
import sys
import termios
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import trio
from prompt_toolkit import PromptSession
from prompt_toolkit.completion import WordCompleter
from prompt_toolkit.formatted_text import AnyFormattedText
from prompt_toolkit.history import FileHistory
from prompt_toolkit.output import create_output

from playcall.cli.terminal.output import one_line
from playcall.supervision.abort import Abort


def ask(what: str) -> str:
    """Read one entry, before Trio runs. Ctrl-D gives an empty one."""
    try:
        return _session(what).prompt()
    except EOFError:
        return ""


def _session(label: str, **settings: Any) -> PromptSession[str]:
    prompt: AnyFormattedText = [("bold ansicyan", f"{label}> ")]
    return PromptSession(prompt, output=create_output(sys.stderr), **settings)


class Editor:
    """The chat's prompt, with a history file and completion of its commands."""

    def __init__(self, history: Path, commands: Mapping[str, str]) -> None:
        history.touch(mode=0o600)
        about = {f"/{name}": one_line(purpose, 70) for name, purpose in commands.items()}
        self._session = _session(
            "boss",
            history=FileHistory(history),
            completer=WordCompleter(list(about), meta_dict=about, sentence=True),
            complete_while_typing=False,
        )

    async def read(self, abort: Abort) -> str | None:
        """Return a line, an empty one after Ctrl-C or the abort, or ``None`` after Ctrl-D."""
        # prompt_toolkit runs on asyncio, so it gets a thread and a loop of its own.
        return await trio.to_thread.run_sync(self._prompt, abort)

    def _prompt(self, abort: Abort) -> str | None:
        app = self._session.app

        async def leave_on_abort() -> None:
            while not abort.aborted:  # noqa: ASYNC110 (the abort belongs to another thread)
                await asyncio.sleep(0.1)
            app.exit(result="")

        def watch() -> None:
            app.create_background_task(leave_on_abort())

        try:
            return self._session.prompt(pre_run=watch, handle_sigint=False)
        except KeyboardInterrupt:
            return ""
        except (EOFError, OSError, termios.error):
            return None
