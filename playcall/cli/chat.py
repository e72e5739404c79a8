"""``chat``: the Captain shell."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from playcall.cli import output
from playcall.cli.flags import DEFAULT_AGENTS, AgentFlags, AsJson, MaxUsd, Options, Reload
from playcall.cli.run import read_text
from playcall.ports.errors import PlaycallError, StoreError

if TYPE_CHECKING:
    from playcall.snapshot.sqlite import SqliteStore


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

    from playcall.cli.conversation import Conversation
    from playcall.cli.progress import Progress
    from playcall.cli.signals import catch_signals
    from playcall.host import default_store_path, open_store
    from playcall.host.shell import open_chat, reopen_chat

    if session is not None and (latest or cwd):
        raise PlaycallError("--session names a chat, so it takes neither --continue nor --cwd")
    if option and (latest or session is not None):
        raise PlaycallError("--option is for a new chat; one that goes on keeps its options")
    config, plan = agents.load(), None
    if session is None and not latest:
        plan = agents.plan(None, config, option, cwd or Path())
    interactive = text is None and not json and sys.stdin.isatty() and sys.stderr.isatty()
    said = None if interactive else read_text(text, "message")

    progress = Progress(config.notifications)

    async def work() -> int:
        settings = progress.settings(max_usd)
        with catch_signals(progress.stopping) as signals:
            async with open_store(default_store_path()) as store:
                if plan:
                    opening = open_chat(plan, settings, store=store)
                else:
                    known = await _latest(store, cwd or Path()) if session is None else session
                    recasting = agents.recasting(config, reload=reload)
                    opening = reopen_chat(store, known, settings, **recasting)
                async with opening as opened:
                    conversation = Conversation(opened, progress, signals)
                    if said is None:
                        return await conversation.interact(store.path.with_name("history"))
                    return await conversation.once(said, as_json=json)

    try:
        return trio.run(work)
    except StoreError as error:
        if not progress.has_worked:
            raise
        output.complain(type(error).__name__, str(error), as_json=json)
        return output.FAILED


async def _latest(store: "SqliteStore", cwd: Path) -> str:
    from playcall.host.shell import latest_chat

    if (found := await latest_chat(store, cwd)) is None:
        raise PlaycallError("there is no chat to continue; begin one with `playcall chat`")
    if Path(found.cwd) != cwd.resolve():  # noqa: ASYNC240 (nothing else is running yet)
        output.warn(f"this directory has no chat, so the last one goes on; it works in {found.cwd}")
    return found.session_id
