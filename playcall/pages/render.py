"""Filling the templates. Whatever a playbook or an agent wrote is escaped on the way in."""

import functools
import json
import os
from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path

import jinja2

from playcall._atomic_write import replacing
from playcall._html import page_environment
from playcall._wording import dollars, duration
from playcall.agents.cost import Spend
from playcall.host import Explanation
from playcall.machine.playbook import Playbook
from playcall.pages.boxes import rounded
from playcall.pages.diffs import diffs_of, file_patches, worktrees_of
from playcall.pages.layout import lay_out
from playcall.pages.timeline import Timeline
from playcall.ports.errors import PlaycallError
from playcall.ports.wire import Json
from playcall.snapshot.store import SessionStore

_TEMPLATES = Path(__file__).with_name("templates")
_DOCTYPE = b"<!doctype html"
_TONES = {"succeeded": "good", "failed": "bad", "ended": "bad", "running": "busy", "stopped": ""}
_FIRST_PIECE, _PIECE = 20_000, 500_000


def picture(playbook: Playbook) -> str:
    """Return an SVG document of the playbook."""
    template = environment().get_template("picture.svg")
    return template.render(playbook=playbook, drawing=lay_out(playbook))


async def write_session_page(
    file: str | os.PathLike[str], store: SessionStore, session: Explanation
) -> None:
    """Write one page that needs no network, and that only its owner can read.

    Raises:
        PlaycallError: The file holds something other than a page, which would be lost.
        OSError: It cannot be written. An earlier page is then left as it was.
    """
    events = [event for root in session.roots for event in await store.trace(root, nested=True)]
    if (file := Path(file)).exists() and not _is_page(file):
        raise PlaycallError(f"{file} is not a web page; name another file, or remove it")
    timeline = Timeline(events, session)
    diffs = await diffs_of(store, session.listing.session_id, reversed(timeline.rows.values()))
    values = page_values(session, timeline) | {
        "diffs": diffs,
        "worktrees": await worktrees_of(session),
    }
    pieces = environment().get_template("session.html").generate(values)
    file = file.resolve()
    file.parent.mkdir(parents=True, exist_ok=True)
    with (
        replacing(file, mode=0o600) as draft,
        draft.open("w", encoding="utf-8", errors="replace") as page,
    ):
        page.writelines(pieces)


def page_values(session: Explanation, timeline: Timeline) -> dict[str, object]:
    """What the templates of a session's page are filled with."""
    by_agent = defaultdict[tuple[str, str], Spend](Spend)
    for call in session.calls:
        who = "judge" if call.kind == "judge" else call.player_id
        by_agent[who, call.model or ""] += call.spend
    return {
        "session": session,
        "timeline": timeline,
        "drawings": {name: lay_out(path.playbook) for name, path in timeline.paths.items()},
        "by_agent": by_agent,
        "whole": True,
        "inline": True,
        "first": "summary",
    }


def _is_page(file: Path) -> bool:
    if not file.is_file():
        return False
    with file.open("rb") as opened:
        return _DOCTYPE.startswith(opened.read(len(_DOCTYPE)).lower())


def _pieces(value: Json) -> list[str]:
    """A browser takes seconds to lay out megabytes, so a long text is shown a piece at a time."""
    text = value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)
    starts = range(_FIRST_PIECE, len(text), _PIECE)
    return [text[:_FIRST_PIECE], *(text[start : start + _PIECE] for start in starts)]


def _cost(spend: Spend) -> str:
    if spend.unpriced_calls == spend.calls:
        return "unknown" if spend.calls else ""
    sign = "≥" if spend.unpriced_calls else "≈" if spend.estimated_usd else ""
    return sign + dollars(spend.usd)


def _tokens(spend: Spend) -> str:
    if spend.uncounted_calls == spend.calls:
        return "unknown" if spend.calls else ""
    count = spend.input + spend.output
    return "≥" * bool(spend.uncounted_calls) + (
        f"{count:,}" if count < 1e6 else f"{count / 1e6:,.2f}M"
    )


def _moment(milliseconds: int) -> str:
    return f"{datetime.fromtimestamp(milliseconds / 1000, UTC):%Y-%m-%d %H:%M:%S} UTC"


@functools.cache
def environment(*more: Path, script: str = "session.js") -> jinja2.Environment:
    """The page's templates and filters, and those templates of ``more`` folders that extend it."""
    made = page_environment(_TEMPLATES, *more, script=script)
    made.filters |= {
        "number": "{:,}".format,
        "dollars": dollars,
        "tone": lambda status: _TONES.get(status, "warn"),
        "file_patches": file_patches,
        "rounded": rounded,
        "pieces": _pieces,
        "duration": lambda ms: duration(ms / 1000),
        "cost": _cost,
        "tokens": _tokens,
        "moment": _moment,
    }
    return made
