"""Reading a few of a session's records, without the rest."""

import json
from typing import TypeVar

from playcall.files import ValidationError
from playcall.host.records import CONVERTER
from playcall.ports.errors import StoreError
from playcall.snapshot.store import SessionStore

T = TypeVar("T")


async def read_folder(
    store: SessionStore,
    session_id: str,
    folder: str,
    kind: type[T],
    *,
    after: str = "",
    only: str = "",
) -> dict[str, T]:
    """The records in a folder by their names: all, those ``after`` a name, or ``only`` one."""
    found = await store.records(session_id, f"{folder}/{only}", after=f"{folder}/{after}")
    try:
        return {
            key.removeprefix(f"{folder}/"): CONVERTER.structure(json.loads(value), kind)
            for key, value in found.items()
        }
    except (ValidationError, ValueError) as error:
        raise StoreError(f"a record of session {session_id} is damaged: {error}") from error
