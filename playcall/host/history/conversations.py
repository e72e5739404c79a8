"""The conversations that a fork begins with: copies of the original's, as they were then."""

from collections.abc import Collection, Mapping

from playcall.agents.scripted import replies_given, token_after
from playcall.host.history.steps import Past
from playcall.host.planning.config import CAPTAIN
from playcall.host.planning.plan import Plan
from playcall.host.report import CallRecord
from playcall.host.running.conversations import Bookmark, Conversation


def forked_conversations(
    past: Past, plan: Plan, tokens: Mapping[str, str | None], calls: Collection[tuple[str, str]]
) -> tuple[dict[str, Conversation], list[str]]:
    """Return each player's conversation, and a note on each that has to start fresh.

    No player gets the original's own token, with which it would add to that conversation.

    Args:
        plan: The fork's.
        tokens: What each player held at that moment.
        calls: The session id and call id of each call that had finished by then.
    """
    made = [
        call
        for _, call in past.records.under("call", CallRecord)
        if (call.session_id, call.call_id) in calls
    ]
    bookmarks = [it for _, it in past.records.under("bookmark/inherited", Bookmark)]
    bookmarks += filter(None, (past.records.get(f"bookmark/{it.number}", Bookmark) for it in made))
    latest = {it.resume_token: it for it in bookmarks}
    conversations, notes = {}, []
    for name in past.plan.players:
        if not (token := tokens.get(name)):
            continue
        if (agent := plan.players.get(name)) is None:
            notes.append(f"Whoever replaces the {name} starts a fresh conversation.")
        elif agent.adapter == "scripted":  # Its token only counts the replies that it has given.
            conversations[name] = Conversation(agent.adapter, token)
        elif (bookmark := latest.get(token)) and bookmark.adapter == agent.adapter:
            conversations[name] = Conversation(agent.adapter, bookmark.fork_token)
        else:
            notes.append(
                f"The {name} starts a fresh conversation, as {agent.adapter} cannot fork the one "
                "that it had."
            )
    if plan.captain and plan.captain.adapter == "scripted":
        given = replies_given(tokens.get(CAPTAIN)) + sum(call.player_id == CAPTAIN for call in made)
        conversations[CAPTAIN] = Conversation("scripted", token_after(given))
    return conversations, notes
