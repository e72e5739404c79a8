"""The watchdog's program. It imports next to nothing unless the host leaves processes behind.

Each line of input is ``MARK GROUP TIME`` to list a tree (group 0: not yet known) or ``MARK`` to
strike it off. The arguments are the host's ``sys.path``.
"""

import signal
import sys

GRACE = 2.0
_CLOCK_SLACK = 2.0


def main() -> None:
    # What is sent to a whole service or login must not take us before the host.
    for signum in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(signum, signal.SIG_IGN)
    trees: dict[str, tuple[int, float]] = {}
    for line in sys.stdin:
        match line.split():
            case [mark, group, listed_at]:
                trees[mark] = int(group), float(listed_at)
            case [mark]:
                trees.pop(mark, None)
            case _:
                break
    if trees:
        sys.path[:] = sys.argv[1:]
        end(trees)


def end(trees: dict[str, tuple[int, float]]) -> None:
    import contextlib

    import psutil
    import trio

    from playcall.ports.errors import TeardownError
    from playcall.supervision.process.teardown import Teardown

    def was_reused(pid: int, listed_at: float) -> bool:
        try:
            return psutil.Process(pid).create_time() > listed_at + _CLOCK_SLACK
        except psutil.Error:
            return False

    async def end_one(mark: str, group: int, listed_at: float) -> None:
        ours = group if group and not was_reused(group, listed_at) else None
        with contextlib.suppress(TeardownError):  # Nobody is left to tell.
            await Teardown(mark, GRACE, mark, ours).run()

    async def end_all() -> None:
        async with trio.open_nursery() as nursery:
            for mark, details in trees.items():
                nursery.start_soon(end_one, mark, *details)

    trio.run(end_all)


if __name__ == "__main__":
    main()
