"""Showing a stored session as it runs, and putting what it waits for to the person who watches."""

import contextlib
import functools
from collections.abc import Awaitable, Callable

import trio

from playcall.agents.contract import ApprovalRequest
from playcall.cli.commands.session_command import find_caveats, print_ending
from playcall.cli.commands.store import enter_user_store
from playcall.cli.signals import catch_signals
from playcall.cli.terminal import approval, output, status
from playcall.cli.terminal.fan_out_summary import FanOutSummary
from playcall.cli.terminal.progress import Progress
from playcall.cli.terminal.relay import Relay
from playcall.host import (
    Explanation,
    Notifications,
    PendingApproval,
    Plan,
    Refused,
    Update,
    answer_approval,
    answer_question,
    explain,
    find_session,
    subscribe,
)
from playcall.host.run import choices_for
from playcall.host.sessions import stored_plan
from playcall.ports.errors import PlaycallError
from playcall.snapshot.store import SessionStore

_RECENT_CALLS = 64
_GOES_ON_BY_ITSELF = {
    "running": "",
    "queued": "It is queued, and waits for a worker.",
    "sleeping": "It sleeps until its timer is due, and then waits for a worker.",
}


async def watch_session(prefix: str, as_json: bool) -> int:
    found = None
    with catch_signals() as signals:
        async with contextlib.AsyncExitStack() as stack:
            if store := await enter_user_store(stack, signals):
                listing = await find_session(store, await store.complete_id(prefix))
                if listing.playbook_id is None:
                    raise Refused(f"session {listing.session_id} is a chat; `show` explains it")
                with signals.cancelling():
                    session = await _Watcher(store, listing.session_id).follow()
                    items = await FanOutSummary.find(store, session.plan, *session.roots)
                    caveats = await find_caveats(store, session.report, session.plan)
                    found = session
        if found is None:
            with signals.ignoring_hangup():
                output.note("You have stopped watching. The session is as it was.")
            return signals.exit_code(output.FAILED)
    report = found.report
    took = found.listing.updated - found.listing.created
    print_ending(report, found.plan, caveats, items, as_json, took.total_seconds())
    return status.exit_code(report)


class _Watcher:
    def __init__(self, store: SessionStore, session_id: str) -> None:
        self._store, self._session_id = store, session_id
        self._progress = Progress(Notifications())
        self._screen = self._progress.screen
        self._interactive = approval.in_foreground()
        self._status = ""
        self._told: set[object] = set()
        self._prompt_key: object = None
        self._prompt = trio.CancelScope()
        self._terminal = trio.Lock()

    async def follow(self) -> Explanation:
        """Return once the session can go no further, or the person leaves its question open."""
        store, session_id = self._store, self._session_id
        plan = self._progress.plan = await stored_plan(store, session_id)
        relay = Relay(self._progress, plan)
        if (tail := await self._tail()) and plan.fan_outs:  # An item may have begun long ago.
            tail = await relay.skim(store.trace_pages(session_id, nested=True))
        updates = subscribe(store, session_id, after=tail, recent_calls=_RECENT_CALLS)
        with self._screen.working():
            async with contextlib.aclosing(updates), trio.open_nursery() as self._nursery:
                async for update in updates:
                    await relay.show(update)
                    if update.caught_up and not self._attend_to(update, plan):
                        break
                self._nursery.cancel_scope.cancel()
        return await explain(store, session_id, last_calls=_RECENT_CALLS)

    async def _tail(self) -> int:
        """The cursor before the last page of the trace, or 0 if that is all there is."""
        store, session_id = self._store, self._session_id
        end = await store.cursor(session_id) + 1
        pages = store.trace_pages(session_id, nested=True, before=end)
        async with contextlib.aclosing(pages):  # type: ignore[type-var]
            cursor, _ = await anext(pages, (1, []))
            if await anext(pages, None) is None:
                return 0
        output.note("… `show` has the earlier steps")
        return cursor - 1

    def _attend_to(self, update: Update, plan: Plan) -> bool:
        """Ask what needs asking, and say whether there is more to watch."""
        now = update.listing.status
        if now != self._status and (remark := _GOES_ON_BY_ITSELF.get(now)):
            self._screen.line((remark, "magenta"))
        self._status = now
        if not self._interactive:
            for request in update.approvals:
                if request.id not in self._told:
                    self._told.add(request.id)
                    self._screen.line("\n".join(approval.how_to_answer(self._session_id, request)))
            for question in update.questions:
                if question not in self._told:
                    self._told.add(question)
                    choices, name = choices_for(None, plan, question), question.question_id
                    how = status.how_to_reply(self._session_id, choices, "--question", name)
                    self._screen.line("\n".join([status.asking(question), *how]))
            return now in _GOES_ON_BY_ITSELF
        if update.approvals:
            first = update.approvals[0]
            self._ask(first.id, functools.partial(self._approve, first))
        elif update.questions:
            still_asked = self._prompt_key in update.questions
            self._ask(self._prompt_key if still_asked else update.questions[0], self._answer)
        elif now == "waiting":
            self._ask(update.cursor, self._answer)
        else:
            self._ask(None, trio.lowlevel.checkpoint)
        return now == "waiting" or now in _GOES_ON_BY_ITSELF

    def _ask(self, key: object, prompt: Callable[[], Awaitable[None]]) -> None:
        """Show one prompt at a time, and take it back if it is answered elsewhere."""

        async def show(scope: trio.CancelScope) -> None:
            with scope:
                async with self._terminal:
                    await prompt()

        if key != self._prompt_key:
            self._prompt.cancel()
            self._prompt_key, self._prompt = key, trio.CancelScope()
            self._nursery.start_soon(show, self._prompt)

    async def _approve(self, pending: PendingApproval) -> None:
        request = ApprovalRequest(pending.id, pending.tool, pending.subject)
        decision = await approval.ask_permission(self._screen, approval.asker(pending), request)
        try:
            await answer_approval(self._store, self._session_id, pending.id, decision)
        except PlaycallError as error:
            self._screen.line((output.one_line(str(error), 300), "red"))

    async def _answer(self) -> None:
        store, session_id = self._store, self._session_id
        while (session := await explain(store, session_id, last_calls=0)).report.pending_questions:
            asked = session.report.pending_questions
            question = next((it for it in asked if it == self._prompt_key), asked[0])
            choices = choices_for(session.report, session.plan, question)
            with self._screen.paused():
                output.note(status.asking(question))
                text = await approval.read_answer(choices)
            if text is None:
                if session.report.status != "running":
                    self._nursery.cancel_scope.cancel()
                return
            try:
                await answer_question(
                    store, session_id, text, question_id=question.question_id, detach=True
                )
                return
            except PlaycallError as error:
                self._screen.line((output.one_line(str(error), 1000), "red"))
