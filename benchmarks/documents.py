"""Playbooks, configs and labs, as a user would write them."""

import json
from pathlib import Path
from typing import Any, TypeAlias

Document: TypeAlias = dict[str, Any]

MARKER = 'FSM-RESULT: {"guard": "done"}'


def playbook(name: str, states: Document, output: Any = None, **rest: Any) -> Document:
    """Starts at its first state, and has the final state ``done``. Markers stand for a judge."""
    steps = [
        step for state in states.values() for step in state.get("parallel", {0: state}).values()
    ]
    return {
        "schema": 1,
        "id": name,
        "roles": list(dict.fromkeys(step["role"] for step in steps if "role" in step)),
        "adjudicate": "marker",
        "start": next(iter(states)),
        "states": {**states, "done": {"final": "success", "output": output}},
        **rest,
    }


def write(path: Path, document: Document) -> Path:
    path.write_text(json.dumps(document, indent=1))
    return path


def write_lab(folder: Path, actor: Document, cases: int, concurrency: int, **keys: Any) -> Path:
    """A live lab whose goals are its cases' ids: ``case-0`` and so on."""
    names = (f"case-{n}" for n in range(cases))
    lines = (json.dumps({"id": name, "goal": name}) for name in names)
    (folder / "cases.jsonl").write_text("\n".join(lines))
    lab = {
        "schema": "playcall.lab.v1",
        "id": "bench",
        "subject": {"source": "workspace"},
        "actors": [actor],
        "scenario": {"mode": "live", "cases": "cases.jsonl"},
        # The stress test's agents note each of their runs in a file outside.
        "execution": {"concurrency": concurrency, "sandbox": "none"},
    }
    return write(folder / "lab.yaml", lab | keys)
