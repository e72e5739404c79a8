"""The counts, failed items and kept worktrees of a session, for its closing lines and ``show``."""

from collections.abc import Iterator, Sequence
from typing import Self

import attrs

from playcall._wording import counted
from playcall.cli.terminal.items import LABEL_LENGTH
from playcall.cli.terminal.output import one_line
from playcall.git.checkouts import RUN, Checkout
from playcall.host import Plan, Report
from playcall.host.worktrees import kept_worktrees
from playcall.ports.errors import ItemsFailed
from playcall.ports.wire import JsonObject, to_json
from playcall.snapshot.store import SessionStore
from playcall.trace.fan_outs import AT_WORK, FanOuts, FanOutStatus, ItemStatus

MAX_LISTED = 10


@attrs.frozen
class FanOutSummary:
    fan_outs: Sequence[FanOutStatus] = ()
    worktrees: dict[Checkout, str | None] = attrs.Factory(dict)
    """With what each of the first few holds that has not landed."""

    @classmethod
    async def find(cls, store: SessionStore, plan: Plan, *roots: str) -> Self:
        """The trace is read from the store, since an earlier process may have run some items."""
        fan_outs, worktrees = FanOuts(), dict[Checkout, str | None]()
        for root in roots:
            await read_stored(fan_outs, store, plan, root)
            worktrees |= await kept_worktrees(plan, root, MAX_LISTED)
        return cls(list(fan_outs), worktrees)

    def lines(self, *, counts: bool, running: bool = False) -> Iterator[str]:
        for fan_out in self.fan_outs:
            if counts and not fan_out.nested:
                status = fan_out if running else attrs.evolve(fan_out, running=0)
                yield f"{one_line(fan_out.key)}: {status}"
        items = [item for it in self.fan_outs for _, item in sorted(it.items.items())]
        if running:
            at_work = [f"● {_name(it)}: {it.status}" for it in items if it.status in AT_WORK]
            yield from _first(at_work, "item", "at work")
        failed = (it for it in items if it.status == "failed")
        reasons = [f"✗ {_name(it)}: {one_line(it.error or '', 300)}" for it in failed]
        yield from _first(reasons, "item", "failed")
        kept = [
            f"{'Worktree' if running or it.name == RUN else '! Kept'}: {it.branch}"
            + (f", with {work} not landed" if work else "")
            + (f", in {one_line(it.folder, 4096)}" if it.folder else "")
            for it, work in self.worktrees.items()
        ]
        yield from _first(kept, "worktree", "kept")

    def shortened(self, report: Report) -> Report:
        """The report, less the reasons in its error that `lines` gives."""
        error = report.error
        if error and error.is_a(ItemsFailed) and any(it.failed for it in self.fan_outs):
            count = error.message.partition(": ")[0]
            return attrs.evolve(report, error=attrs.evolve(error, message=f"{count}."))
        return report

    def to_json(self) -> JsonObject:
        def entry(fan_out: FanOutStatus) -> JsonObject:
            items = [{"item": index, **to_json(it)} for index, it in sorted(fan_out.items.items())]
            return {**to_json(attrs.evolve(fan_out, items={})), "items": items}

        worktrees = [{"branch": it.branch, "folder": it.folder} for it in self.worktrees]
        return {"fanOuts": list(map(entry, self.fan_outs)), "worktrees": worktrees}


async def read_stored(fan_outs: FanOuts, store: SessionStore, plan: Plan, root_id: str) -> None:
    """Give ``fan_outs`` the events that are stored so far."""
    if plan.fan_outs:
        async for _, events in store.trace_pages(root_id, nested=True):
            for event in events:
                fan_outs.read(event)


def _name(item: ItemStatus) -> str:
    return f"{one_line(item.key)} {one_line(item.label, LABEL_LENGTH)}"


def _first(lines: Sequence[str], noun: str, what: str) -> Iterator[str]:
    yield from lines[:MAX_LISTED]
    if len(lines) > MAX_LISTED:
        more = counted(len(lines) - MAX_LISTED, f"more {noun}")
        yield f"  … {more} {what}; `show --json` lists them all"
