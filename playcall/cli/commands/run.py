"""``run``, ``reply``, ``resume`` and ``fork``: the commands that make a session work."""

import functools
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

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
from playcall.cli.terminal.stdin import boss_text, task_for

if TYPE_CHECKING:
    from playcall.cli.commands.detaching import Stage
    from playcall.cli.commands.session_command import Act, Opener, SessionCommand
    from playcall.host import Config, Report, Run
    from playcall.supervision.abort import Abort

Detach: TypeAlias = Annotated[
    bool, Parameter(help="Check everything, go on in the background, and print the session's id.")
]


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
    detach: Detach = False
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
    worktree: bool = False,
    setup: Annotated[str | None, Parameter(metavar="COMMAND")] = None,
    max_usd: MaxUsd = None,
    trace: TracePath = None,
    detach: Detach = False,
    dry: DryRunFlags = NO_DRY_RUN,
    json: AsJson = False,
) -> int:
    """Run a playbook.

    Args:
        text: The task. Without it, the task is read from stdin, or asked for on a terminal.
        worktree: Work on a new branch from HEAD, in a Git worktree of its own.
        setup: A shell command that makes that worktree ready.
    """
    if dry != NO_DRY_RUN:
        from playcall.cli.commands.dry_run import dry_run

        return dry_run(playbook, text, agents, option, cwd, dry, trace=trace, as_json=json)

    from playcall.cli.commands.own_worktree import own_worktree
    from playcall.cli.commands.session_command import SessionCommand
    from playcall.host import open_run

    config = agents.load()
    plan = agents.plan(playbook, config, option, cwd)
    task = task_for(plan, text)
    command = SessionCommand(
        notifications=config.notifications,
        max_usd=max_usd,
        trace=trace,
        as_json=json,
        config_flags=agents.words,
    )
    with own_worktree(plan, worktree, setup) as (plan, session_id):
        return _work(
            command,
            lambda store, settings: open_run(plan, settings, store=store, session_id=session_id),
            lambda run, abort: run.start(task, abort=abort),
            (lambda run: run.enqueue(task)) if detach else None,
        )


def reply(
    session: SessionId,
    text: str | None = None,
    /,
    *,
    question: Annotated[str | None, Parameter(metavar="ID")] = None,
    flags: _ContinueFlags = _DEFAULT_FLAGS,
) -> int:
    """Answer the question that a session waits on, or that an item asks while others work.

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
    from playcall.cli.commands.detaching import reply_to_running, stage_reply

    answer = boss_text(text, "answer")
    as_it_is = attrs.evolve(flags, detach=False, json=False) == _DEFAULT_FLAGS
    if as_it_is and reply_to_running(session, answer, question, as_json=flags.json):
        return output.OK
    return _continue(
        session,
        lambda run, abort: run.reply(answer, question_id=question, abort=abort),
        functools.partial(stage_reply, text=answer, question_id=question),
        flags,
    )


def resume(
    session: SessionId,
    /,
    *,
    retry: bool = False,
    accept_head: bool = False,
    fresh: bool = False,
    in_background: Annotated[bool, Parameter(show=False)] = False,
    flags: _ContinueFlags = _DEFAULT_FLAGS,
) -> int:
    """Continue after a crash, an abort, a failure or a cap. No finished step runs again.

    Args:
        retry: Run again a step that a crash cut short, though it may have had effects.
        accept_head: Go on although HEAD has lost commits that earlier steps made.
        fresh: Begin a new conversation with each player, when one is lost or too long.
    """
    from playcall.cli import store_flag
    from playcall.cli.commands.detaching import leave_starter, stage_resume
    from playcall.host.detached import log_path

    async def act(run: "Run", abort: "Abort") -> "Report":
        store = run.controller.records.store
        assert store is not None
        leave = functools.partial(leave_starter, log_path(store, run.session_id))
        on_start = leave if in_background else None
        return await run.resume(
            retry=retry, accept_head=accept_head, abort=abort, on_start=on_start
        )

    if in_background:  # As `start_detached` runs it.
        store_flag.address = os.fsdecode(sys.stdin.buffer.read())
    return _continue(
        session,
        act,
        functools.partial(stage_resume, retry=retry),
        flags,
        fresh=fresh,
        resume_flags=["--retry"] * retry + ["--accept-head"] * accept_head,
        in_background=in_background,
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
    from playcall.cli.commands.detaching import stage_resume
    from playcall.cli.commands.store import complete_id, with_user_store
    from playcall.cli.terminal.history import fork_lines
    from playcall.host import find_session, fork_session

    (config, options), session = flags.reopening(), complete_id(session)
    made = with_user_store(lambda store: fork_session(store, session, at=at, **options))
    output.note("\n".join(fork_lines(made, detached=flags.detach)))
    if with_user_store(lambda store: find_session(store, made.session_id)).status == "waiting":
        flags = attrs.evolve(flags, detach=False)  # There is only its question to show.
    return _continue(
        made.session_id,
        lambda run, abort: run.resume(abort=abort),
        stage_resume,
        flags,
        loaded=config,
    )


def _continue(
    session: str,
    act: "Act",
    stage: "Stage",
    flags: _ContinueFlags,
    *,
    fresh: bool = False,
    loaded: "Config | None" = None,
    resume_flags: Sequence[str] = (),
    in_background: bool = False,
) -> int:
    """With a ``loaded`` config, the session already has the agents and playbooks of ``flags``."""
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
        in_background=in_background,
    )
    code = _work(
        command,
        lambda store, settings: reopen_run(store, session, settings, fresh=fresh, **options),
        act,
        stage if flags.detach else None,
        resume_flags,
    )
    if in_background:
        import trio

        from playcall.cli.commands.timers import stay_for_timers

        trio.run(stay_for_timers, command, session)
    return code


def _work(
    command: "SessionCommand",
    opener: "Opener",
    act: "Act",
    stage: "Stage | None",
    resume_flags: Sequence[str] = (),
) -> int:
    """``act`` here, or with a ``stage`` leave the work to a background process."""
    import trio

    from playcall.cli.commands.detaching import detach

    if stage is None:
        return trio.run(command.run, opener, act)
    return trio.run(detach, command, opener, stage, resume_flags)
