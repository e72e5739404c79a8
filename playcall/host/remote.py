"""Steering, answering and aborting a session from any process, whoever owns it.

Each function has stored its message in the session's inbox by the time it returns.
"""

import contextlib
import re
import time

import attrs
import trio

from playcall.agents.contract import Decision
from playcall.files import ValidationError
from playcall.host import inbox
from playcall.host.detached import start_detached
from playcall.host.errors import Refused
from playcall.host.following import pending_approvals
from playcall.host.inbox import (
    AbortRun,
    ApprovalAnswer,
    Delivery,
    OpenQuestion,
    QuestionAnswer,
    Steer,
)
from playcall.host.planning.plan import Plan
from playcall.host.records import read_folder, read_record
from playcall.host.report import OVER, Listing, Report
from playcall.host.run import check_answer
from playcall.host.running.live import QUESTIONS
from playcall.host.sessions import find_session, open_questions, restored, stored_plan
from playcall.ports.errors import PlaycallError
from playcall.ports.wire import checked_text
from playcall.snapshot.store import SessionLocked, SessionStore

MAX_GUIDANCE = 100_000
ALLOWED = Decision("accept", "the Boss allowed it")
ALWAYS = Decision("accept", "the Boss allowed it for this session", always=True)
DECLINED = Decision("decline", "the Boss declined it")

_HANDOVER_SECONDS = 2.0
_HANDOVER_SECONDS_TO_DETACH = 20.0
_PART_OF_ITEM = re.compile(r"([^/\[\]]+)(\[(?:0|[1-9][0-9]*)\])?")


@attrs.frozen(kw_only=True)
class Guidance:
    """Words of the Boss for an agent. ``call`` is the number of the call that was given them."""

    number: int
    text: str
    item: str | None = None
    delivered: bool = False
    call: int | None = None
    mid_turn: bool = False


async def steer(
    store: SessionStore, session_id: str, text: str, *, item: str | None = None
) -> Guidance:
    """Give one agent a word of guidance: in mid-turn if it can take that, else in its next prompt.

    Args:
        item: Keeps it for one item of a fan-out, such as ``port[3]``, or for a branch or a state.

    Raises:
        Refused: The session is over, has no such item, or has no agent to tell.
    """
    listing = await find_session(store, session_id)
    session_id = listing.session_id
    if not (text := checked_text(text, "the guidance").strip()):
        raise Refused("the guidance is blank")
    if len(text) > MAX_GUIDANCE:
        raise Refused(f"the guidance is over {MAX_GUIDANCE:,} characters; put it in a file")
    if listing.playbook_id and listing.status in OVER:
        raise Refused(f"session {session_id} has {listing.status}, so no agent would hear it")
    item = item and item.strip()
    try:
        plan = await stored_plan(store, session_id)
    except (Refused, ValidationError):
        pass  # Its playbook holds Python, and only its own program can read it.
    else:
        if not (plan.players or plan.captain):
            raise Refused(f"session {session_id} has no agent to steer")
        if item is not None:
            _check_item(plan, item)
    await inbox.send(store, session_id, Steer(text, item))
    sent = await list_guidance(store, session_id)
    return next(it for it in reversed(sent) if (it.text, it.item) == (text, item))


async def list_guidance(store: SessionStore, session_id: str) -> list[Guidance]:
    """All that the session was sent, oldest first."""
    deliveries = await read_folder(store, session_id, inbox.DELIVERIES, Delivery)
    found = []
    for number, message in (await inbox.read_inbox(store, session_id)).items():
        if isinstance(message, Steer):
            guidance = Guidance(number=number, text=message.text, item=message.item)
            if to := deliveries.get(str(number)):
                guidance = attrs.evolve(
                    guidance, delivered=True, call=to.call, mid_turn=to.mid_turn
                )
            found.append(guidance)
    return found


async def abort_session(store: SessionStore, session_id: str) -> None:
    """Have the owner abort the run, as Ctrl-C would. This does not wait for it to have stopped.

    Raises:
        Refused: It is not running.
    """
    listing = await find_session(store, session_id)
    if listing.status != "running":
        raise Refused(f"session {listing.session_id} is not running: it is {listing.status}")
    await inbox.send(store, listing.session_id, AbortRun())


async def answer_approval(
    store: SessionStore, session_id: str, approval_id: str, decision: Decision
) -> None:
    """Answer one of the `pending_approvals`. The first answer counts.

    Raises:
        Refused: The request no longer waits, or another answer came first.
    """
    session_id = (await find_session(store, session_id)).session_id
    if all(it.id != approval_id for it in await pending_approvals(store, session_id)):
        raise Refused(f"session {session_id} has no request {approval_id!r} that waits")
    if decision.decision not in ("accept", "decline"):
        raise Refused(f"the decision must be accept or decline, not {decision.decision!r}")
    reason = checked_text(decision.reason, "the reason")
    answer = ApprovalAnswer(approval_id, decision.decision, reason, bool(decision.always))
    await inbox.send(store, session_id, answer)
    messages = (await inbox.read_inbox(store, session_id)).values()
    first = next(it for it in messages if isinstance(it, ApprovalAnswer) and it.id == approval_id)
    if first != answer:
        raise Refused(f"the request {approval_id} has been answered already: {first.reason}")


async def answer_question(
    store: SessionStore,
    session_id: str,
    text: str,
    *,
    question_id: str | None = None,
    detach: bool = False,
) -> None:
    """Store the answer to a pending question, for the next `Run.resume` to take.

    A run that is at work takes an item's or a branch's answer by itself.

    Args:
        detach: Have `start_detached` continue the run. Otherwise it is left due for a worker.

    Raises:
        Refused: As for `Run.reply`; or the question has another answer already.
        SessionLocked: With ``detach``, a program keeps the session open. The answer is stored.
    """
    answer = await store_answer(store, session_id, text, question_id)
    session_id = (await find_session(store, session_id)).session_id
    # An owner looks for answers as it lets go. This waits for one that has just looked.
    deadline = trio.current_time() + (_HANDOVER_SECONDS_TO_DETACH if detach else _HANDOVER_SECONDS)
    while not await _taken(store, session_id, answer):
        with contextlib.suppress(SessionLocked):
            async with store.lock(session_id):
                if await _taken(store, session_id, answer):
                    return
                if (await find_session(store, session_id)).status != "waiting":
                    return  # It has stopped short meanwhile. A resume will take the answer.
                if not detach:
                    await _mark_due(store, session_id)
            if detach:
                await _go_on_detached(store, session_id)
            return
        if trio.current_time() > deadline:
            if detach and (await find_session(store, session_id)).status != "running":
                raise SessionLocked(f"the answer is stored, but a program has {session_id} open")
            return
        await trio.sleep(0.1)


async def store_answer(
    store: SessionStore, session_id: str, text: str, question_id: str | None
) -> QuestionAnswer:
    """Check an answer and put it in the inbox, leaving it to the caller to continue the run."""
    listing = await find_session(store, session_id)
    session_id = listing.session_id
    if listing.playbook_id is None:
        raise Refused(f"session {session_id} is a chat; answer with `playcall chat --session`")
    question, plan = await _question(store, listing, question_id)
    check_answer(plan, session_id, question, text)
    await inbox.send(store, session_id, answer := QuestionAnswer(*question.asking, text))
    for earlier in (await inbox.read_inbox(store, session_id)).values():
        if isinstance(earlier, QuestionAnswer) and earlier.asking == answer.asking:
            if earlier.text != text:
                resume = f"; resume session {session_id}" * (listing.status != "running")
                raise Refused(f"that question has an answer already{resume}")
            break
    return answer


async def _question(
    store: SessionStore, listing: Listing, question_id: str | None
) -> tuple[OpenQuestion, Plan]:
    session_id = listing.session_id
    deadline = trio.current_time() + _HANDOVER_SECONDS
    while listing.status == "running":  # An owner that has just begun has yet to show them.
        asked = await open_questions(store, session_id)
        if any(question_id in (None, it.id) for it in asked) or trio.current_time() > deadline:
            break
        await trio.sleep(0.1)
        listing = await find_session(store, session_id)
    if listing.status == "running":
        meant = [it.pending for it in asked if it.id == question_id or not it.answered]
        report = Report(session_id=session_id, status="running", pending_questions=tuple(meant))
        plan = await stored_plan(store, session_id)
    else:
        # The rounds are read first, so an answer lapses if the run moves on as it is checked.
        async with restored(store, session_id) as controller:
            asked = controller.root.open_questions() if controller.root else []
            report, plan = controller.report, controller.plan
    question_id = report.question(question_id).question_id
    return next(it for it in asked if it.id == question_id), plan


async def _taken(store: SessionStore, session_id: str, answer: QuestionAnswer) -> bool:
    rounds = await read_folder(store, session_id, inbox.ROUNDS, int)
    lapses = await read_folder(store, session_id, inbox.LAPSES, int)
    if lapses.get(answer.question_id) == answer.round:
        raise Refused(f"it is too late to answer {answer.question_id}, which has timed out")
    if rounds.get(answer.question_id, 0) > answer.round:
        return True
    if (await find_session(store, session_id)).status != "running":
        return False
    # An owner that has read it takes it in this turn, and the turn may last for hours.
    shown = await read_record(store, session_id, f"{QUESTIONS}/{answer.question_id}", OpenQuestion)
    return shown is not None and shown.answered and shown.asking == answer.asking


async def _mark_due(store: SessionStore, session_id: str) -> None:
    stored = await store.find(session_id)
    summary = stored.summary | {"due": time.time()}
    await store.put(session_id, {}, summary=(str(stored.cwd), summary))


async def _go_on_detached(store: SessionStore, session_id: str) -> None:
    try:
        await start_detached(store, session_id)
    except SessionLocked:
        raise
    except PlaycallError as error:
        raise Refused(f"the answer is stored, but the run cannot go on: {error}") from error


def _check_item(plan: Plan, item: str) -> None:
    playbooks = [entry.playbook for entry in plan.entries.values()]
    kinds = {(name, state.kind) for it in playbooks for _, name, state in it.walk()}
    fan_outs = sorted({name for name, kind in kinds if kind == "each"})
    with_agents = {name for name, kind in kinds if kind in ("role", "captain", "call", "each")}
    for part in item.split("/"):
        found = _PART_OF_ITEM.fullmatch(part)
        if not (found and found[1] in (fan_outs if found[2] else with_agents)):
            examples = [*(f"{name}[0]" for name in fan_outs), *sorted(with_agents - {*fan_outs})]
            raise Refused(
                f"{item!r} is no item, branch or state in which an agent works; "
                f"name one such as: {', '.join(examples[:10])}"
            )
