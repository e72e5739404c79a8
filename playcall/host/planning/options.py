"""A playbook's options, as a config block and a command line set them."""

from collections.abc import Mapping

import attrs

from playcall.files import Fault, ValidationError, did_you_mean, near_match, parse_yaml
from playcall.host.planning.config import Config, PlaybookBlock
from playcall.host.planning.plan import Entry
from playcall.machine.playbook import Playbook, checked_options
from playcall.ports.wire import Json, JsonObject, detach


def block_options(
    playbook: Playbook, block: PlaybookBlock, config: Config, faults: list[Fault]
) -> JsonObject:
    """Return the block's options, and add to ``faults`` for each that the playbook cannot take."""
    for fault in _faults_in(playbook, block.options):
        if near := near_match(str(fault.path[0]), ("from", "command", "roles")):
            fault = attrs.evolve(fault, hint=f"did you mean {near!r}?")
        faults.append(config.document.locate(fault.under("playbooks", playbook.id)))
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
            value = read_value(detach(given, key), entry.playbook.options[name])
            faults += [
                attrs.evolve(fault, path=(f"--option {key}",))
                for fault in _faults_in(entry.playbook, {name: value})
            ]
            entries[owner] = attrs.evolve(entry, options={**entry.options, name: value})
    return entries


def read_value(value: Json, default: Json) -> Json:
    """Text from a command line is YAML, unless it replaces a default that is text."""
    if not isinstance(value, str) or isinstance(default, str):
        return value
    try:
        return parse_yaml(value).data
    except ValidationError:
        return value


def _faults_in(playbook: Playbook, options: Mapping[str, Json]) -> list[Fault]:
    """Return the faults, each with the path of just the option's name."""
    try:
        checked_options(playbook, options)
    except ValidationError as error:
        return [attrs.evolve(fault, path=fault.path[1:]) for fault in error.faults]
    return []
