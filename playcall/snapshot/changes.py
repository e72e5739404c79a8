"""The writes that a store commits in groups."""

import operator
from collections.abc import Iterable, Iterator

import attrs

from playcall.ports.ports import Checkpoint
from playcall.snapshot.watches import LISTING, Topic


@attrs.define
class HostChange:
    """What a host wants kept beside one session."""

    session_id: str
    records: dict[str, bytes | None] = attrs.Factory(dict)
    cwd_and_summary: tuple[bytes, bytes] | None = None
    pieces: dict[bytes, bytes] = attrs.Factory(dict)
    """Of large values, by digest. One that the session has already is left as it is."""


Change = Checkpoint | HostChange

identity_columns = operator.attrgetter(
    "session_id", "playbook_id", "root_session_id", "parent_session_id", "parent_call_id", "depth"
)


def topics(changes: Iterable[Change]) -> Iterator[Topic]:
    """What the changes touch."""
    for change in changes:
        if isinstance(change, Checkpoint):
            yield Topic(change.identity.root_session_id)
        else:
            yield Topic(change.session_id)
            if change.cwd_and_summary:
                yield LISTING
