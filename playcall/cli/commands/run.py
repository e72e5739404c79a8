"""``run``, ``reply`` and ``resume``: the commands that make a session work."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import attrs
from cyclopts import Parameter

from playcall.cli.flags import (
    DEFAULT_AGENTS,
    NO_DRY_RUN,
    AgentFlags,
    AsJson,
    Cwd,
    DryRunFlags,
    MaxUsd,
    Options,
    PlaybookName,
    SessionId,
    TracePath,
)
from playcall.cli.terminal import output
from playcall.cli.terminal.stdin import boss_text

if TYPE_CHECKING:
    from playcall.cli.commands.session_command import Act
    from playcall.host import Config


@Parameter(name="*")
@attrs.frozen(kw_only=True)
class _ContinueFlags(AgentFlags):
    reload: Annotated[
        bool, Parameter(help="Take edited playbooks, and the agents that the config now has.")
    ] = False
    playbook: Annotated[
        Path | None, Parameter(metavar="FILE", help="Reload the playbook from this file.")
    ] = None
    cwd: Annotated[
        Path | None, Parameter(metavar="DIR", help="The session's directory, if it has moved.")
    ] = None
    max_usd: MaxUsd = None
    trace: TracePath = None
    json: AsJson = False

    def reopening(self) -> tuple["Config", dict[str, Any]]:
        """The config, and the keywords for `reopen_run` or `fork_session`."""
        reload = self.reload or self.playbook is not None
        config = self.load(partly=not self.replaces_agents(reload=reload))
        edits = {"reload": reload, "playbook": self.playbook, "cwd": self.cwd}
        return config, self.reopen_options(config, reload=reload) | edits


_DEFAULT_FLAGS = _ContinueFlags()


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
    dry: DryRunFlags = NO_DRY_RUN,
    json: AsJson = False,
) -> int:
    """Run a playbook.

    Args:
        text: The task. Without it, the task is read from stdin, or asked for on a terminal.
    """
    if dry != NO_DRY_RUN:
        from playcall.cli.commands.dry_run import dry_run

        return dry_run(playbook, text, agents, option, cwd, dry, trace=trace, as_json=json)

    import trio

    from playcall.cli.commands.session_command import SessionCommand
    from playcall.host import open_run
    from playcall.host.planning.task import task_text

    config = agents.load()
    plan = agents.plan(playbook, config, option, cwd)
    task = task_text(plan, boss_text(text, "task") if plan.playbook.input else text or "")
    if task and not plan.playbook.input:
        output.warn(f"{plan.root} has no `input`, so the text only labels the session")
    command = SessionCommand(
        notifications=config.notifications,
        max_usd=max_usd,
        trace=trace,
        as_json=json,
        config_flags=agents.words,
    )
    return trio.run(
        command.run,
        lambda store, settings: open_run(plan, settings, store=store),
        lambda run, abort: run.start(task, abort=abort),
    )


def reply(
    session: SessionId,
    text: str | None = None,
    /,
    *,
    question: Annotated[str | None, Parameter(metavar="ID")] = None,
    flags: _ContinueFlags = _DEFAULT_FLAGS,
) -> int:
    """Answer the question that a session waits on.

    Args:
        text: The answer. Without it, the answer is read from stdin, or asked for on a terminal.
        question: Which question this answers, when there are several.
    """
    if text is None and sys.stdin.isatty():  # Show the question before asking for its answer.
        from playcall.cli.commands.store import complete_id, with_user_store
        from playcall.cli.terminal import status
        from playcall.host import explain

        session = complete_id(session)
        report = with_user_store(lambda store: explain(store, session)).report
        output.note(status.asking(report.question(question)))
    answer = boss_text(text, "answer")
    return _continue(
        session, lambda run, abort: run.reply(answer, question_id=question, abort=abort), flags
    )


def resume(
    session: SessionId,
    /,
    *,
    retry: bool = False,
    accept_head: bool = False,
    fresh: bool = False,
    flags: _ContinueFlags = _DEFAULT_FLAGS,
) -> int:
    """Continue after a crash, an abort, a failure or a cap. No finished step runs again.

    Args:
        retry: Run again a step that a crash cut short, though it may have had effects.
        accept_head: Go on although HEAD has lost commits that earlier steps made.
        fresh: Begin a new conversation with each player, when one is lost or too long.
    """
    return _continue(
        session,
        lambda run, abort: run.resume(retry=retry, accept_head=accept_head, abort=abort),
        flags,
        fresh=fresh,
    )


def fork(
    session: SessionId,
    /,
    *,
    at: Annotated[str, Parameter(metavar="STATE[:VISIT]")],
    flags: _ContinueFlags = _DEFAULT_FLAGS,
) -> int:
    """Run a new session from just before one step of another, with the files as they were.

    Args:
        at: The step, as `show --steps` names it. The default visit is the last.
    """
    from playcall.cli.commands.store import complete_id, with_user_store
    from playcall.cli.terminal.history import fork_lines
    from playcall.host import fork_session

    (config, options), session = flags.reopening(), complete_id(session)
    made = with_user_store(lambda store: fork_session(store, session, at=at, **options))
    output.note("\n".join(fork_lines(made)))
    return _continue(
        made.session_id, lambda run, abort: run.resume(abort=abort), flags, loaded=config
    )


def _continue(
    session: str,
    act: "Act",
    flags: _ContinueFlags,
    *,
    fresh: bool = False,
    loaded: "Config | None" = None,
) -> int:
    """With a ``loaded`` config, the session already has the agents and playbooks of ``flags``."""
    import trio

    from playcall.cli.commands.session_command import SessionCommand
    from playcall.cli.commands.store import complete_id
    from playcall.host import reopen_run

    config, options = flags.reopening() if loaded is None else (loaded, {})
    session = complete_id(session)
    command = SessionCommand(
        notifications=config.notifications,
        max_usd=flags.max_usd,
        trace=flags.trace,
        as_json=flags.json,
        session=session,
        config_flags=flags.words,
    )
    return trio.run(
        command.run,
        lambda store, settings: reopen_run(store, session, settings, fresh=fresh, **options),
        act,
    )
