"""Playbooks that grow in one way each. Every interface runs the same ones."""

import contextlib
import itertools
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ruamel.yaml import YAML

from benchmarks.documents import MARKER, Document, playbook, write
from benchmarks.work import PROMPTS, REPLY, TASK, expect
from tests.support.postgres import Postgres

KB = 1000
PROMPT = PROMPTS["coder"].format(task="{{ task }}", findings="none")
SECRET = "sk-" + "a1B2" * 10
STORE = "playcall/sessions.db"
"""Where the command has it, in a case's folder."""

ASK = {"ask": "Go on?", "outcomes": {"yes": {"next": "done"}}}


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
    hosted: bool = False
    """Whether the library runs it through the host layer."""
    postgres: bool = False
    task: str = TASK
    marker: str = MARKER
    player: str | Document | None = None
    """The agent of every role, if it is not to be scripted."""
    max_usd: float | None = None
    files: dict[str, str] = field(default_factory=dict)
    commits: int | None = None
    """If set, the folder is a Git repository, and the run adds this many commits."""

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
        for name, content in self.files.items():
            (folder / name).write_text(content)
        roles = (role for document in self.playbooks for role in document["roles"])
        write(folder / "team.yaml", {"players": dict.fromkeys(roles, self.player or player)})
        if self.commits is not None:
            (folder / ".gitignore").write_text("/*\n!/work-*\n")
            _git(folder, "init", "--quiet")
            _git(folder, "config", "user.name", "Bench")
            _git(folder, "config", "user.email", "bench@example.com")
            _git(folder, "add", "--force", ".gitignore")
            _git(folder, "commit", "--quiet", "--message", "Begin")

    @contextlib.contextmanager
    def store(self, folder: Path) -> Iterator[str]:
        """Yield the address of a new store."""
        if not self.postgres:
            yield str(folder / STORE)
            return
        with Postgres(parent=folder) as server:
            yield server.url()

    @property
    def marked(self) -> str:
        return f"{self.reply}\n{self.marker}"

    def check(self, folder: Path, calls: int, output: str | None = None) -> None:
        """The harness keeps no output, and so gives none."""
        expect("agent calls", calls, self.calls)
        expect("the output is whole", output is None or output.startswith(self.output), True)
        ran = folder / "ran"
        expect("scripts run", ran.stat().st_size if ran.exists() else 0, self.scripts)
        if self.commits is not None:
            made = _git(folder, "rev-list", "--count", "--no-merges", "HEAD")
            expect("commits", int(made) - 1, self.commits)


def _git(folder: Path, *words: str) -> str:
    return subprocess.check_output(["git", *words], cwd=folder, text=True)


def text(size: int, line: str = REPLY) -> str:
    return (f"{line}\n" * (size // len(line) + 1))[:size].strip()


def states(size: int, folder: Path) -> Work:
    names = [*(f"state-{n}" for n in range(size)), "done"]
    chain = {name: step(target) for name, target in itertools.pairwise(names)}
    return Work([main(chain)], calls=size)


def reply(size: int, folder: Path) -> Work:
    body = text(size * KB)
    say = {"role": "coder", "prompt": PROMPT, "outcomes": _keeping("said", "pass_on")}
    pass_on = {"role": "coder", "prompt": "Review this: {{ said }}", "next": "done"}
    document = main({"say": say, "pass_on": pass_on}, output="{{ said }}")
    return Work([document], calls=2, reply=body, output=body)


def secrets(size: int, folder: Path) -> Work:
    body = text(size * KB, f"{REPLY} I used {SECRET} from /home/ada/project/.env to do it.")
    return Work([main({"say": step("done")})], calls=1, reply=body)


def steps(size: int, folder: Path, *, fields: int = 0, parks: bool = False) -> Work:
    """One state, again and again. With ``parks``, the run then asks a question."""
    routes = again(size, "ask" if parks else "done")
    loop = {
        "role": "coder",
        "prompt": PROMPT,
        "outcomes": _keeping("said", routes),
        "max_visits": size,
    }
    context = {f"field_{n}": f"{n} {text(KB)}" for n in range(fields)}
    document = main({"loop": loop, **({"ask": ASK} if parks else {})}, context=context)
    return Work([document], calls=size, durable=True)


def context(size: int, folder: Path) -> Work:
    """If a step cost as much as the context is large, this would grow a hundredfold."""
    return steps(size, folder, fields=size)


def branches(size: int, folder: Path) -> Work:
    group = {f"branch-{n}": {"role": f"role-{n}", "prompt": PROMPT} for n in range(size)}
    return Work([main({"all": {"parallel": group, "next": "done"}})], calls=size, durable=True)


def nesting(size: int, folder: Path) -> Work:
    """Each playbook takes ten steps and calls the next."""
    names = ["main", *(f"level-{n}" for n in range(1, size))]
    documents = []
    for name, child in itertools.zip_longest(names, names[1:]):
        routes = again(10, "call" if child else "done")
        call = {"call": {"call": child, "next": "done"}} if child else {}
        documents.append(main({"loop": step(routes), **call}, id=name))
    return Work(documents, calls=10 * size, durable=True, hosted=True)


def scripts(size: int, folder: Path) -> Work:
    """Each leaves a child, for the teardown."""
    routes = again(size, "say")
    loop = {"run": 'echo >>"$RAN"; sleep 60 &', "env": {"RAN": f"{folder}/ran"}, "next": routes}
    return Work([main({"loop": loop, "say": step("done")})], calls=1, scripts=size)


def question(size: int, folder: Path) -> Work:
    return steps(1, folder, parks=True)


def main(states: Document, output: str = "{{ task }}", **rest: object) -> Document:
    return playbook("main", states, output, **{"input": "task"} | rest)


def again(times: int, then: str = "done") -> list[Document]:
    """Routes that visit the state ``loop`` so many times."""
    return [{"when": f"visits.loop < {times}", "to": "loop"}, {"to": then}]


def step(target: object) -> Document:
    return {"role": "coder", "prompt": PROMPT, "next": target}


def _keeping(field: str, target: object) -> Document:
    return {"done": {"description": "It is done.", "verbatim": [field], "next": target}}
