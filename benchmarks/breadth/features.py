"""More playbooks that grow in one way each: fan-outs, Git, functions, data and stores."""

import dataclasses
import json
from pathlib import Path
from typing import Any

from benchmarks.breadth import works
from benchmarks.breadth.works import PROMPT, Work, again, main, step
from benchmarks.documents import MARKER, Document
from benchmarks.work import REPLY, Job
from playcall.agents.contract import Reply, Turn, Usage

_PRICE = 0.01
_OBJECTS = {
    "type": "array",
    "items": {
        "type": "object",
        "properties": {"file": {"type": "string"}, "line": {"type": "integer"}},
        "required": ["file", "line"],
    },
}
_COMMIT = 'echo "$N" >"work-$N" && git add "work-$N" && git commit -qm "Add $N"'


def agent(turn: Turn) -> Reply:
    return Reply("ok", f"{REPLY}\n{MARKER}", usage=Usage(input=250, output=50, cost_usd=_PRICE))


def count(context: dict[str, Any]) -> dict[str, Any]:
    return {"count": context["count"] + 1}


def items(size: int, folder: Path) -> Work:
    return _fan_out(size, {"role": "coder", "prompt": PROMPT + "{{ item }}"}, calls=size)


def item_calls(size: int, folder: Path) -> Work:
    work = _fan_out(size, {"call": "child", "text": "{{ item }}"}, calls=2 * size, hosted=True)
    work.playbooks.append(main({"first": step("second"), "second": step("done")}, id="child"))
    return work


def budget(size: int, folder: Path) -> Work:
    """The cap is just enough, so that the last calls wait for those in flight."""
    changes = {"player": f"function:{__name__}:agent", "max_usd": round(size * _PRICE, 2)}
    return dataclasses.replace(items(size, folder), hosted=True, **changes)


def landing(size: int, folder: Path) -> Work:
    keys = {"run": _COMMIT, "env": {"N": "{{ item }}"}, "worktree": True, "land": {"check": "true"}}
    return _fan_out(size, keys, calls=0, hosted=True, commits=size)


def changes(size: int, folder: Path) -> Work:
    script = f"cat >/dev/null; N=$(git rev-list --count HEAD); {_COMMIT}; echo '{MARKER}'"
    player = {"adapter": "command", "command": ["sh", "-c", script]}
    document = main({"loop": step(again(size)) | {"changes": "commit"}})
    return Work([document], size, durable=True, hosted=True, player=player, commits=size)


def functions(size: int, folder: Path) -> Work:
    outcome = {"fields": {"count": {"type": "integer"}}, "next": "say"}
    loop = {"function": f"{__name__}:count", "outcomes": {"counted": outcome}}
    say = step(again(size)) | {"max_visits": size}
    document = main({"loop": loop, "say": say}, "{{ count }} calls", context={"count": 0})
    player = f"function:{__name__}:agent"
    return Work([document], size, output=f"{size} calls", durable=True, hosted=True, player=player)


def data(size: int, folder: Path) -> Work:
    states = {
        "copy": {"run": "cat", "stdin": "{{ found }}", "capture_json": "copied", "next": "say"},
        "say": {"role": "coder", "prompt_file": "prompt.j2", "next": "done"},
    }
    document = main(states, _last("copied", size), input={"found": _OBJECTS})
    return Work(
        [document],
        calls=1,
        output=f"file-{size - 1}",
        durable=True,
        hosted=True,
        task=json.dumps({"found": _objects(size)}),
        files={"prompt.j2": "{% for it in copied %}\n- {{ it.file }}:{{ it.line }}\n{% endfor %}"},
    )


def typed(size: int, folder: Path) -> Work:
    outcomes = {"done": {"fields": {"found": _OBJECTS}, "next": "done"}}
    say = {"role": "coder", "prompt": PROMPT, "outcomes": outcomes}
    marker = "FSM-RESULT: " + json.dumps({"guard": "done", "found": _objects(size)})
    document = main({"say": say}, _last("found", size))
    return Work([document], calls=1, reply="Found.", output=f"file-{size - 1}", marker=marker)


def timers(size: int, folder: Path) -> Work:
    say = step(again(size)) | {"max_visits": size}
    return Work([main({"loop": {"wait": 0.001, "next": "say"}, "say": say})], size, durable=True)


def texts(size: int, folder: Path) -> Work:
    task = Job("steps", task_kb=size).task()
    return dataclasses.replace(works.steps(30, folder), task=task, output=task, hosted=True)


def postgres(size: int, folder: Path) -> Work:
    return dataclasses.replace(works.steps(size, folder), postgres=True)


def _fan_out(size: int, keys: Document, **rest: Any) -> Work:
    state = {"each": [*range(size)], **keys, "into": "results", "next": "done"}
    document = main({"all": state}, f"{{{{ results.{size - 1}.status }}}}")
    return Work([document], output="succeeded", durable=True, **rest)


def _objects(size: int) -> list[Document]:
    return [{"file": f"file-{n}", "line": n} for n in range(size)]


def _last(field: str, size: int) -> str:
    return f"{{{{ {field}.{size - 1}.file }}}}"
