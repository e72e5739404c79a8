"""A playbook's options, as a config block and a command line set them."""

from collections.abc import Mapping

import attrs

from playcall.files import Converter, Fault, ValidationError, did_you_mean, parse_yaml
from playcall.host.config import Config, PlaybookBlock
from playcall.host.plan import Entry
from playcall.machine.playbook import Playbook
from playcall.ports.wire import Json, JsonObject, detach

_CONVERTER = Converter()


def block_options(
    playbook: Playbook, block: PlaybookBlock, config: Config, faults: list[Fault]
) -> JsonObject:
    """Return the block's options, and add to ``faults`` for each that the playbook cannot take."""
    for name, value in block.options.items():
        at = ("playbooks", playbook.id, name)
        if name in playbook.options:
            found = [fault.under(*at) for fault in _misfits(value, playbook.options[name])]
        else:
            hint = did_you_mean(name, [*playbook.options, "from", "command", "roles"])
            found = [Fault(at, f"is not an option of {playbook.id}", hint)]
        faults += map(config.document.locate, found)
    return dict(block.options)


def apply_options(
    entries: Mapping[str, Entry], root: str | None, options: Mapping[str, Json], faults: list[Fault]
) -> dict[str, Entry]:
    """Give each value to the root if that has such an option, else to each playbook that has."""
    entries = dict(entries)
    declared = [(owner, name) for owner, it in entries.items() for name in it.playbook.options]
    for key, given in options.items():
        takers = [it for it in declared if key in (it[1], ".".join(it))]
        if root is not None and (root, key) in takers:
            takers = [(root, key)]
        if not takers:
            hint = did_you_mean(key, dict.fromkeys(name for _, name in declared))
            faults.append(Fault((), f"--option {key}: there is no such option", hint))
        for owner, name in takers:
            entry = entries[owner]
            value = _read(detach(given, key), default := entry.playbook.options[name])
            faults += [fault.under(f"--option {key}") for fault in _misfits(value, default)]
            entries[owner] = attrs.evolve(entry, options={**entry.options, name: value})
    return entries


def _read(value: Json, default: Json) -> Json:
    if not isinstance(value, str) or isinstance(default, str):
        return value
    try:
        return parse_yaml(value).data
    except ValidationError:
        return value


def _misfits(value: Json, default: Json) -> tuple[Fault, ...]:
    """A value must be of its default's kind: ``rounds: three`` would fail an hour into a run."""
    if default is None:
        return ()
    try:
        _CONVERTER.structure(value, float if type(default) is int else type(default))
    except ValidationError as error:
        return error.faults
    return ()
