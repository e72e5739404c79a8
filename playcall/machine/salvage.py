"""Reading a playbook's data as far as it goes, so that one fault does not hide the others."""

import collections
import json
import re
from typing import Any, get_args

import attrs

from playcall.files import Converter, Fault, KeyPath, ValidationError, near_match
from playcall.files.document import follow
from playcall.files.faults import describe
from playcall.files.fields import fields_of
from playcall.machine.draft import SCHEMA, Draft
from playcall.machine.each import WORK_KINDS, EachState
from playcall.machine.kinds import KINDS, State
from playcall.machine.parallel import Branch, ParallelState
from playcall.machine.states import ScriptState
from playcall.ports.wire import Json, JsonObject

_CONVERTER = Converter(blank_is_default=True)
_STATE_KEYS = {key for kind in KINDS.values() for key in fields_of(kind, "snake")}
_BRANCH_KINDS = [it.kind for it in get_args(Branch)]
# Values to put in place of bad ones, for the required keys that cannot take empty text.
_STAND_INS: JsonObject = {
    "schema": SCHEMA,
    "states": {},
    "captain": True,
    "final": "success",
    "max_visits": 1,
    "wait": 0,
}


class Salvage:
    """Builds a ``draft`` from data that it may change. What does not fit is mended or dropped.

    Attributes:
        faults: What did not fit, by the paths of the file.
        doubtful: Every word of what was dropped.
    """

    def __init__(self, data: JsonObject) -> None:
        self.faults: list[Fault] = []
        self.doubtful: set[str] = set()
        self._lost: set[KeyPath] = set()
        self._damaged: set[KeyPath] = set()
        self._spelt: dict[KeyPath, str] = {}
        key = "states" if "states" in data else near_match("states", data.keys() - {"start"})
        states = data.get(key or "")
        if key and isinstance(states, dict):
            data[key] = {}
        else:
            states = {}
        self.draft: Draft = attrs.evolve(
            self._record(data, Draft, ()),
            states={name: self._state(state, ("states", name)) for name, state in states.items()},
        )

    def report(self, fault: Fault) -> None:
        """Add a fault of the draft, unless it may come of what was dropped."""
        path = fault.path
        inside_lost = any(path[:end] in self._lost for end in range(len(path) + 1))
        if not inside_lost and path not in self._damaged:
            spelt = (self._spelt.get(path[: end + 1], key) for end, key in enumerate(path))
            self.faults.append(attrs.evolve(fault, path=tuple(spelt)))

    def _state(self, data: Json, path: KeyPath) -> State:
        if not (key := self._kind(data, path)):
            self._lose(path, data)
            return ScriptState(run="")
        kind = KINDS[key]
        for stray in sorted(_STATE_KEYS.intersection(data) - fields_of(kind, "snake").keys()):
            self.report(Fault((*path, stray), f"{kind.noun} takes no `{stray}`"))
            self._lose((*path, stray), data.pop(stray))
        branches = {}
        if kind is ParallelState and isinstance(data.get(key), dict):
            branches, data[key] = data[key], {}
        state = self._record(data, kind, path) or ScriptState(run="")
        if branches and isinstance(state, ParallelState):
            built: Any = {
                name: self._state(it, (*path, key, name)) for name, it in branches.items()
            }
            return attrs.evolve(state, parallel=built)
        return state

    def _kind(self, data: Json, path: KeyPath) -> str | None:
        if not isinstance(data, dict):
            self.report(Fault(path, f"must be a map, not {describe(data)}"))
            return None
        keys: list[str] = [key for key in data if key in KINDS]
        if not keys:
            keys = [match for key in data.keys() - _STATE_KEYS if (match := near_match(key, KINDS))]
        elif any(near_match(key, [EachState.kind]) for key in data.keys() - _STATE_KEYS):
            keys = list(dict.fromkeys([*keys, EachState.kind]))
        if EachState.kind in keys:  # The key of its items' work stands beside its own.
            keys = [key for key in keys if key not in WORK_KINDS]
        allowed = _BRANCH_KINDS if len(path) > 2 else KINDS
        if len(keys) == 1 and keys[0] in allowed:
            return keys[0]
        found = " and ".join(f"`{key}`" for key in keys) or "none"
        self.report(Fault(path, f"needs exactly one of {', '.join(allowed)}, but has {found}"))
        return None

    def _record(self, data: JsonObject, kind: Any, path: KeyPath) -> Any:
        """Structure ``data``, mending it until it fits. Return ``None`` if nothing is left."""
        tries: collections.Counter[KeyPath] = collections.Counter()
        while path not in self._lost:
            try:
                return _CONVERTER.structure(data, kind)
            except ValidationError as error:
                for fault in error.faults:
                    self.report(fault.under(*path))
                for fault in error.faults:
                    if not self._respell(data, fault, path):
                        self._drop(data, fault, path, tries)
        return None

    def _respell(self, data: JsonObject, fault: Fault, base: KeyPath) -> bool:
        holder = follow(data, fault.path[:-1])
        if fault.meant is None or not isinstance(holder, dict) or fault.meant in holder:
            return False
        holder[fault.meant] = holder.pop(fault.path[-1])
        self._spelt[*base, *fault.path[:-1], fault.meant] = str(fault.path[-1])
        return True

    def _drop(
        self, data: JsonObject, fault: Fault, base: KeyPath, tries: collections.Counter[KeyPath]
    ) -> None:
        """Try a stand-in in a value's place, then no value, and then the same one level up."""
        path = fault.path
        while path and tries[path] >= (1 if isinstance(path[-1], int) else 2):
            path = path[:-1]
        self._lose((*base, *path), follow(data, path))
        tries[path] += 1
        holder = follow(data, path[:-1])
        if not path or not isinstance(holder, dict | list):
            return
        if isinstance(holder, dict) and (fault.unknown_key or tries[path] > 1):
            holder.pop(path[-1], None)
        else:
            holder[path[-1]] = _STAND_INS.get(str(path[-1]), "")  # type: ignore[index]

    def _lose(self, path: KeyPath, value: Json) -> None:
        self._lost.add(path)
        self._damaged.update(path[:end] for end in range(len(path)))
        self.doubtful.update(re.findall(r"[\w-]+", json.dumps(value, ensure_ascii=False)))
