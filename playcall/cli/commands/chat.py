"""``chat``: the Captain shell."""

import contextlib
import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from playcall.cli.flags import DEFAULT_AGENTS, AgentFlags, AsJson, MaxUsd, Options, Reload
from playcall.cli.terminal import output
from playcall.cli.terminal.stdin import boss_text
from playcall.ports.errors import PlaycallError, StoreError


def chat(
    text: str | None = None,
    /,
    *,
    session: Annotated[str | None, Parameter(metavar="ID")] = None,
    latest: Annotated[bool, Parameter("--continue")] = False,
    agents: AgentFlags = DEFAULT_AGENTS,
    reload: Reload = False,
    option: Options = None,
    cwd: Annotated[Path | None, Parameter(metavar="DIR")] = None,
    max_usd: MaxUsd = None,
    json: AsJson = False,
) -> int:
    """Talk to the Captain, who starts and steers playbooks.

    Args:
        text: Take this one turn, and exit. Text in a pipe is one turn too.
        session: Go on with this chat.
        latest: Go on with the last chat in this directory.
        cwd: Where agents and scripts work. The default is here.
    """
    import trio

    from playcall.cli.commands.chat_loop import ChatLoop
    from playcall.cli.commands.store import complete_id, enter_user_store
    from playcall.cli.signals import catch_signals
    from playcall.cli.terminal.progress import Progress
    from playcall.host import default_store_path
    from playcall.host.shell import open_chat, reopen_chat

    if session is not None and (latest or cwd):
        raise PlaycallError("--session names a chat, so it takes neither --continue nor --cwd")
    if option and (latest or session is not None):
        raise PlaycallError("--option is for a new chat; one that goes on keeps its options")
    is_new, plan, known = session is None and not latest, None, ""
    config = agents.load(partly=not (is_new or agents.replaces_agents(reload=reload)))
    if is_new:
        plan = agents.plan(None, config, option, cwd or Path())
        for name in filter(plan.unavailable.__contains__, config.playbooks):
            output.warn(f"/{name} cannot run: {plan.unavailable[name]}")
    elif session is None:
        known = _latest(cwd or Path())
    else:
        known = complete_id(session)
    interactive = text is None and not json and sys.stdin.isatty() and sys.stderr.isatty()
    said = None if interactive else boss_text(text, "message")

    progress = Progress(config.notifications)

    async def work() -> int:
        settings = progress.settings(max_usd)
        with catch_signals(progress.stopping) as signals:
            async with contextlib.AsyncExitStack() as stack:
                if (store := await enter_user_store(stack, signals)) is None:
                    return signals.exit_code(output.REFUSED)
                if plan:
                    opening = open_chat(plan, settings, store=store)
                else:
                    options = agents.reopen_options(config, reload=reload)
                    opening = reopen_chat(store, known, settings, **options)
                async with opening as opened:
                    loop = ChatLoop(opened, progress, signals)
                    if said is None:
                        return await loop.interact(default_store_path().with_name("history"))
                    return await loop.once(said, as_json=json)

    try:
        return trio.run(work)
    except StoreError as error:
        if not progress.has_worked:
            raise
        output.print_error(type(error).__name__, str(error), as_json=json)
        return output.FAILED


def _latest(cwd: Path) -> str:
    from playcall.cli.commands.store import with_user_store
    from playcall.host.shell import latest_chat

    found = with_user_store(lambda store: latest_chat(store, cwd))
    if found is None:
        raise PlaycallError("there is no chat to continue; begin one with `playcall chat`")
    if Path(found.cwd) != cwd.resolve():
        # Words that were meant for this repository must not set agents to work in another.
        command = output.command_line("chat", "--session", found.session_id)
        raise PlaycallError(
            f"this directory has no chat; the last one works in {found.cwd}:\n  {command}"
        )
    return found.session_id
