"""Each command as a new process, with next to nothing to do.

``python -m benchmarks.breadth.startup SAMPLES``, in an empty folder that is also the home folder.
"""

import json
import subprocess
import sys
from pathlib import Path

from benchmarks.breadth import labs, works
from benchmarks.breadth.commands import RUN
from benchmarks.breadth.service import first_lines
from benchmarks.breadth.watch import Watch
from benchmarks.documents import write
from benchmarks.runner import PLAYCALL
from benchmarks.work import expect

_CAPTAIN = {"adapter": "scripted", "replies": ['{"action": "respond", "text": "Hello, Boss."}']}
_TEAM = ("--config", "team.yaml")


def _round(folder: Path) -> dict[str, float]:
    seconds = {}

    def playcall(sign: str, *words: str, code: int = 0) -> str:
        with (watch := Watch()):
            done = subprocess.run(
                [PLAYCALL, *words], cwd=folder, input="", capture_output=True, text=True
            )
        found = done.returncode, sign in done.stdout + done.stderr
        expect(f"{words[0]} ({done.stdout}{done.stderr})", found, (code, True))
        seconds[words[0]] = watch.seconds
        return done.stdout

    def until(sign: str, *words: str) -> None:
        with (watch := Watch()):
            (line,) = first_lines(folder, 1, *words)
        expect(f"{words[0]} ({line})", sign in line, True)
        seconds[words[0]] = watch.seconds

    def parked() -> str:
        return str(json.loads(playcall("waiting", *RUN, "--json", code=3))["sessionId"])

    (folder / "lab").mkdir(parents=True)
    labs.write(works.states(1, folder), folder / "lab", 1)
    works.question(1, folder).write(folder)
    write(folder / "captain.yaml", {"captain": _CAPTAIN})

    playcall("resume", "--help")
    playcall("playcall", "completion", "bash")
    playcall("review", "list", *_TEAM)
    playcall("main", "check", "main.yaml")
    playcall("flowchart", "graph", "main.yaml")
    playcall("properties", "schema", "playbook")
    session = parked()
    playcall("waiting", "sessions")
    playcall("Go on?", "show", session)
    playcall("Go on?", "resume", session, code=3)
    playcall("CSV reader", "reply", session, "yes", "--trace", "trace")
    playcall("matches", "replay", "main.yaml", "trace")
    playcall("CSV reader", "watch", session)
    playcall("Go on?", "fork", session, "--at", "loop", code=3)
    playcall(session[:8], "delete", session)
    playcall("Stored", "steer", session := parked(), "Be brief.")
    playcall("No request", "approve", session)
    playcall("not running", "abort", session, code=1)
    playcall("stopped", "stop", session, "--json")
    playcall("-", "submit", *RUN[1:])
    until("waiting", "worker", "--json")
    until("token", "serve", "--json")
    playcall("Hello, Boss.", "chat", "Hello.", *_TEAM, "--with", "captain.yaml")
    playcall("Deleted 4", "prune", "--older-than", "0")  # The next round gets an empty store.
    playcall("1/1", "eval", "lab/lab.yaml", "--out", "out")
    playcall("1/1", "report", "out")
    playcall("share_ready", "verify", "out")
    playcall("1/1", "rescore", "out")
    playcall("atif", "export", "out", "--format", "atif", "--out", "atif")
    return seconds


if __name__ == "__main__":
    rounds = [_round(Path(str(n)).absolute()) for n in range(int(sys.argv[1]))]
    print(json.dumps({name: min(each[name] for each in rounds) for name in rounds[0]}))
