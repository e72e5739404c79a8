"""The options that a caller passes for one run."""

from collections.abc import Iterator, Mapping

from playcall.files import Fault, ValidationError, did_you_mean
from playcall.files.faults import describe
from playcall.machine.playbook import Playbook
from playcall.ports.wire import Json, JsonObject, detach


def checked_options(playbook: Playbook, given: Mapping[str, Json]) -> JsonObject:
    """Return a copy of ``given``.

    Raises:
        NotJsonError: A value is not JSON.
        ValidationError: An option is not declared, or lacks the JSON type of its default. A
            default of null allows any type.
    """
    options: JsonObject = detach(dict(given), "options")
    if faults := list(_faults(playbook, options)):
        raise ValidationError(faults)
    return options


def _faults(playbook: Playbook, options: JsonObject) -> Iterator[Fault]:
    for name, value in options.items():
        if name not in playbook.options:
            hint = did_you_mean(name, playbook.options) if playbook.options else "it has none"
            yield Fault(("options", name), f"is not an option of {playbook.id!r}", hint)
            continue
        default = playbook.options[name]
        kinds = {type(default), type(value)}
        if default is not None and len(kinds) > 1 and kinds != {int, float}:
            message = f"must have the type of its default, {describe(default)}"
            yield Fault(("options", name), f"{message}, but is {describe(value)}")
