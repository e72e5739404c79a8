"""Playbooks that grow in one way each. Every interface runs the same ones."""

import itertools
from dataclasses import dataclass
from pathlib import Path

from ruamel.yaml import YAML

from benchmarks.documents import MARKER, Document, playbook, write
from benchmarks.work import PROMPTS, REPLY, TASK, expect

KB = 1000
PROMPT = PROMPTS["coder"].format(task="{{ task }}", findings="none")
SECRET = "sk-" + "a1B2" * 10

_ASK = {"ask": "Go on?", "outcomes": {"yes": {"next": "done"}}}


@dataclass
class Work:
    playbooks: list[Document]
    """The first is the one to run."""
    calls: int
    reply: str = REPLY
    output: str = TASK
    scripts: int = 0
    durable: bool = False
    """Whether the library is given a store. The command always has one."""

    def write(self, folder: Path) -> None:
        """Write each playbook as ``<id>.yaml``, and their players as ``team.yaml``."""
        yaml = YAML(typ="safe")
        yaml.representer.sort_base_mapping_type_on_output = False
        for document in self.playbooks:
            yaml.dump(document, folder / f"{document['id']}.yaml")
        player: Document = {"adapter": "scripted", "replies": [self.marked]}
        if self.reply != REPLY:  # It may be more than a config can hold.
            (folder / "reply.txt").write_text(self.marked)
            script = 'cat >/dev/null; cat "$0"'
            player = {"adapter": "command", "command": ["sh", "-c", script, f"{folder}/reply.txt"]}
        roles = (role for document in self.playbooks for role in document["roles"])
        write(folder / "team.yaml", {"players": dict.fromkeys(roles, player)})

    @property
    def marked(self) -> str:
        return f"{self.reply}\n{MARKER}"

    def check(self, folder: Path, calls: int, output: str | None = None) -> None:
        """The harness keeps no output, and so gives none."""
        expect("agent calls", calls, self.calls)
        expect("the output is whole", output is None or output.startswith(self.output), True)
        ran = folder / "ran"
        expect("scripts run", ran.stat().st_size if ran.exists() else 0, self.scripts)


def text(size: int, line: str = REPLY) -> str:
    return (f"{line}\n" * (size // len(line) + 1))[:size].strip()


def states(size: int, folder: Path) -> Work:
    names = [*(f"state-{n}" for n in range(size)), "done"]
    chain = {name: _step(target) for name, target in itertools.pairwise(names)}
    return Work([_main(chain)], calls=size)


def reply(size: int, folder: Path) -> Work:
    body = text(size * KB)
    step = {"role": "coder", "prompt": PROMPT, "outcomes": _keeping("said", "pass_on")}
    pass_on = {"role": "coder", "prompt": "Review this: {{ said }}", "next": "done"}
    document = _main({"say": step, "pass_on": pass_on}, output="{{ said }}")
    return Work([document], calls=2, reply=body, output=body)


def secrets(size: int, folder: Path) -> Work:
    body = text(size * KB, f"{REPLY} I used {SECRET} from /home/ada/project/.env to do it.")
    return Work([_main({"say": _step("done")})], calls=1, reply=body)


def steps(size: int, folder: Path, *, fields: int = 0, parks: bool = False) -> Work:
    """One state, again and again. With ``parks``, the run then asks a question."""
    routes = [{"when": f"visits.loop < {size}", "to": "loop"}, {"to": "ask" if parks else "done"}]
    loop = {"role": "coder", "prompt": PROMPT, "outcomes": _keeping("said", routes)}
    context = {f"field_{n}": f"{n} {text(KB)}" for n in range(fields)}
    document = _main({"loop": loop, **({"ask": _ASK} if parks else {})}, context=context)
    return Work([document], calls=size, durable=True)


def context(size: int, folder: Path) -> Work:
    """If a step cost as much as the context is large, this would grow a hundredfold."""
    return steps(size, folder, fields=size)


def branches(size: int, folder: Path) -> Work:
    group = {f"branch-{n}": {"role": f"role-{n}", "prompt": PROMPT} for n in range(size)}
    return Work([_main({"all": {"parallel": group, "next": "done"}})], calls=size, durable=True)


def nesting(size: int, folder: Path) -> Work:
    """Each playbook takes ten steps and calls the next."""
    names = ["main", *(f"level-{n}" for n in range(1, size))]
    documents = []
    for name, child in itertools.zip_longest(names, names[1:]):
        routes = [{"when": "visits.loop < 10", "to": "loop"}, {"to": "call" if child else "done"}]
        call = {"call": {"call": child, "next": "done"}} if child else {}
        documents.append(_main({"loop": _step(routes), **call}, id=name))
    return Work(documents, calls=10 * size, durable=True)


def scripts(size: int, folder: Path) -> Work:
    """Each leaves a child, for the teardown."""
    routes = [{"when": f"visits.loop < {size}", "to": "loop"}, {"to": "say"}]
    loop = {"run": 'echo >>"$RAN"; sleep 60 &', "env": {"RAN": f"{folder}/ran"}, "next": routes}
    return Work([_main({"loop": loop, "say": _step("done")})], calls=1, scripts=size)


def question(size: int, folder: Path) -> Work:
    return steps(1, folder, parks=True)


def _main(states: Document, output: str = "{{ task }}", **rest: object) -> Document:
    return playbook("main", states, output, input="task", **rest)


def _step(target: object) -> Document:
    return {"role": "coder", "prompt": PROMPT, "next": target}


def _keeping(field: str, target: object) -> Document:
    return {"done": {"description": "It is done.", "verbatim": [field], "next": target}}
