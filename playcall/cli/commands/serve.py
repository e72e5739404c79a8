"""``serve``: the web view."""

from functools import partial
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter, validators

from playcall._extras import missing_extra
from playcall.cli.flags import AsJson
from playcall.cli.terminal import output
from playcall.ports.errors import PlaycallError

if TYPE_CHECKING:
    from playcall.snapshot.store import SessionStore

Port = Annotated[int, Parameter(metavar="N", validator=validators.Number(gte=0, lte=65535))]


def serve(*, port: Port = 0, json: AsJson = False) -> None:
    """Show the sessions in a browser, live, and answer, steer, abort, resume or fork them.

    It listens on 127.0.0.1 until Ctrl-C, which stops no run.

    Args:
        port: The default is any that is free.
    """
    if advice := missing_extra("web", "starlette", "hypercorn"):
        raise PlaycallError(advice)
    import trio

    from playcall import web
    from playcall.cli.commands.store import with_user_store
    from playcall.cli.signals import catch_signals

    async def listen(store: "SessionStore") -> None:
        with catch_signals() as signals, signals.cancelling():
            async with trio.open_nursery() as nursery:
                url = await nursery.start(partial(web.serve, store, port=port))
                if json:
                    output.print_json({"url": url, "token": url.partition("token=")[2]})
                else:
                    output.say(url)
                output.note("Whoever has this URL can direct your agents. Ctrl-C stops no run.")

    with_user_store(listen)
