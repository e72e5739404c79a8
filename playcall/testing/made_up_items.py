"""Items for a dry run, in place of a list that only a real step could give."""

from collections.abc import Callable, Sequence

from playcall.machine.each import EachState
from playcall.machine.prompts import names_in
from playcall.machine.template import Name
from playcall.ports.wire import Json

COUNT = 2


def made_up_items(state: EachState, make_up: Callable[[str], str]) -> list[Json]:
    """Each has the keys that the state's placeholders read of it."""
    names = [name for _, text in state.templates for name in names_in(text)]
    keys = [name[1:] for name in names if name[0] == state.as_]

    def value(what: str, keys: Sequence[Name]) -> Json:
        inner = {key[0]: [it[1:] for it in keys if it[:1] == key[:1]] for key in keys if key}
        return {key: value(f"{key} of {what}", rest) for key, rest in inner.items()} or make_up(
            what
        )

    return [value(f"{state.as_} {number + 1}", keys) for number in range(COUNT)]
