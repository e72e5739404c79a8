"""``run``, ``reply`` and ``resume``: the commands that make a session work."""

import io
import sys
from json import detect_encoding
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from playcall.cli.commands.authoring import FOR_REAL, DryRunFlags
from playcall.cli.flags import (
    DEFAULT_AGENTS,
    AgentFlags,
    AsJson,
    Cwd,
    MaxUsd,
    Options,
    PlaybookName,
    Reload,
    SessionId,
    TracePath,
)
from playcall.cli.terminal import output
from playcall.ports.errors import PlaycallError

if TYPE_CHECKING:
    from playcall.cli.commands.session_work import Act


def run(
    playbook: PlaybookName,
    text: str | None = None,
    /,
    *,
    agents: AgentFlags = DEFAULT_AGENTS,
    option: Options = None,
    cwd: Cwd = Path(),
    max_usd: MaxUsd = None,
    trace: TracePath = None,
    dry: DryRunFlags = FOR_REAL,
    json: AsJson = False,
) -> int:
    """Run a playbook.

    Args:
        text: The task. Without it, the task is read from stdin, or asked for on a terminal.
    """
    if dry != FOR_REAL:
        from playcall.cli.commands.dry_run import dry_run

        return dry_run(playbook, text, agents, option, cwd, dry, trace=trace, as_json=json)

    import trio

    from playcall.cli.commands.session_work import Conductor
    from playcall.host import open_run

    config = agents.load()
    plan = agents.plan(playbook, config, option, cwd)
    task = read_text(text, "task") if plan.playbook.input else text or ""
    if task and not plan.playbook.input:
        output.warn(f"{plan.root} has no `input`, so the text only labels the session")
    conductor = Conductor(
        notices=config.notifications,
        max_usd=max_usd,
        trace=trace,
        as_json=json,
        config_flags=agents.words,
    )
    return trio.run(
        conductor.conduct,
        lambda store, settings: open_run(plan, settings, store=store),
        lambda run, abort: run.start(task, abort=abort),
    )


def reply(
    session: SessionId,
    text: str | None = None,
    /,
    *,
    question: Annotated[str | None, Parameter(metavar="ID")] = None,
    agents: AgentFlags = DEFAULT_AGENTS,
    reload: Reload = False,
    max_usd: MaxUsd = None,
    trace: TracePath = None,
    json: AsJson = False,
) -> int:
    """Answer the question that a session waits on.

    Args:
        text: The answer. Without it, the answer is read from stdin, or asked for on a terminal.
        question: Which question this answers, when there are several.
    """
    if text is None and sys.stdin.isatty():
        import trio

        trio.run(_show_question, session, question)
    answer = read_text(text, "answer")
    return _continue(
        session,
        lambda run, abort: run.reply(answer, question_id=question, abort=abort),
        agents,
        reload,
        max_usd,
        trace,
        json,
    )


def resume(
    session: SessionId,
    /,
    *,
    retry: bool = False,
    fresh: bool = False,
    agents: AgentFlags = DEFAULT_AGENTS,
    reload: Reload = False,
    max_usd: MaxUsd = None,
    trace: TracePath = None,
    json: AsJson = False,
) -> int:
    """Continue after a crash, an abort, a failure or a cap. No finished step runs again.

    Args:
        retry: Run again a step that a crash cut short, though it may have had effects.
        fresh: Begin a new conversation with each player, when one is lost or too long.
    """
    return _continue(
        session,
        lambda run, abort: run.resume(retry=retry, abort=abort),
        agents,
        reload,
        max_usd,
        trace,
        json,
        fresh=fresh,
    )


def read_text(given: str | None, what: str) -> str:
    """Take the Boss's words from the command line, else from a pipe, else from the terminal."""
    if given is None and sys.stdin.isatty():
        from playcall.cli.terminal.editor import ask

        given = ask(what).strip()
    elif given is None:
        given = piped_text().strip()
    if not given.strip():
        raise PlaycallError(f"the {what} is blank; give it as an argument or on stdin")
    return given


async def _show_question(session: str, question_id: str | None) -> None:
    """Nobody should type an answer to a question that they cannot see, or that is not there."""
    from playcall.cli.terminal import status as standing
    from playcall.host import default_store_path, explain, open_store

    async with open_store(default_store_path()) as store:
        report = (await explain(store, await store.complete_id(session))).report
    output.note(standing.asking(report.question(question_id)))


async def complete_id(prefix: str) -> str:
    """Call this before signals are caught, so that Ctrl-C ends a wait for the store."""
    from playcall.host import default_store_path, open_store

    async with open_store(default_store_path()) as store:
        return await store.complete_id(prefix)


def piped_text() -> str:
    from playcall.files.text import MAX_BYTES, too_large

    if len(raw := sys.stdin.buffer.read(MAX_BYTES + 1)) > MAX_BYTES:
        raise too_large("stdin", MAX_BYTES)
    try:
        return io.TextIOWrapper(io.BytesIO(raw), detect_encoding(raw)).read()
    except UnicodeDecodeError:
        raise PlaycallError("stdin is not UTF-8 text") from None


def _continue(
    session: str,
    act: "Act",
    agents: AgentFlags,
    reload: bool,
    max_usd: float | None,
    trace: Path | None,
    as_json: bool,
    *,
    fresh: bool = False,
) -> int:
    import trio

    from playcall.cli.commands.session_work import Conductor
    from playcall.host import reopen_run

    config = agents.load(partly=not agents.recasts(reload=reload))
    recasting = agents.recasting(config, reload=reload)
    session = trio.run(complete_id, session)
    conductor = Conductor(
        notices=config.notifications,
        max_usd=max_usd,
        trace=trace,
        as_json=as_json,
        session=session,
        config_flags=agents.words,
    )
    return trio.run(
        conductor.conduct,
        lambda store, settings: reopen_run(store, session, settings, fresh=fresh, **recasting),
        act,
    )
