"""Small labs for tests, and actors that misbehave on request."""

import json
import subprocess
import sys

import trio

from playcall import harness
from playcall.agents.contract import Usage
from playcall.harness import Capabilities, Driver, Ending
from tests.support.docs import ROOT
from tests.support.real_agents import PLAYCALL, clean_env

KEY = "sk-" + "a1b2c3d4" * 4
UNCONFINED = {"sandbox": "none"}
"""The `execution` of a lab whose programs share files or pids with the test."""


def scripted(*replies, **entry):
    return {"type": "agent", "agent": {"adapter": "scripted", "replies": replies}, **entry}


def shell(script, **entry):
    """An agent that is a shell script, with its prompt on stdin."""
    agent = {"adapter": "command", "command": ["sh", "-c", script], **entry.pop("agent", {})}
    return {"type": "agent", "agent": agent, **entry}


def write_lab(folder, *actors, cases=None, scenario=(), **keys):
    """``cases`` is a list, or a number of them. JSON is YAML too."""
    folder.mkdir(parents=True, exist_ok=True)
    scenario = {"mode": "live", **dict(scenario)}
    if cases is None:
        actors = [{"mission": "Do it.", **actor} for actor in actors]
    else:
        if isinstance(cases, int):
            cases = [{"id": f"c{n}", "goal": f"task-{n}"} for n in range(cases)]
        (folder / "cases.jsonl").write_text("".join(json.dumps(it) + "\n" for it in cases))
        scenario["cases"] = "cases.jsonl"
    lab = {"schema": "playcall.lab.v1", "id": "lab", "subject": {"source": "workspace"}}
    lab |= {"actors": actors, "scenario": scenario, **keys}
    (folder / "lab.yaml").write_text(json.dumps(lab, indent=1))
    return folder / "lab.yaml"


async def run_lab(folder, *actors, options=(), **keys):
    """Whatever happens to the participants, the evidence must verify."""
    path = write_lab(folder / "lab", *actors, **keys)
    directory = await harness.evaluate(path, folder / "out", **dict(options))
    assert [check for check in harness.verify_run(directory.path).checks if not check.ok] == []
    return directory


async def run_one(folder, actor, **keys):
    """The row and the trace of a lab's one participant."""
    directory = await run_lab(folder, actor, **keys)
    (row,) = directory.rows()
    return row, directory.trace(row)


def endings(directory):
    """All that a row says which does not depend on timing."""
    return sorted(
        (row.index, row.id, row.completion_reason, row.verdict, row.reason, row.trace_path)
        for row in directory.rows()
    )


def all_text(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return "\n".join(f"{path.name}\n{path.read_text(errors='replace')}" for path in files)


def environment(folder, **more):
    (folder / "tmp").mkdir(exist_ok=True)
    return clean_env(folder) | {"TMPDIR": str(folder / "tmp"), "PYTHONPATH": str(ROOT), **more}


def start_eval(folder, *arguments, env=None, **options):
    return subprocess.Popen(
        [PLAYCALL, "eval", *map(str, arguments)],
        cwd=folder,
        env=env or environment(folder),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )


def playcall_eval(folder, *arguments, env=None):
    with start_eval(folder, *arguments, env=env) as process:
        out, err = process.communicate()
    return subprocess.CompletedProcess(sys.executable, process.returncode, out, err)


@harness.register_actor
class Puppet(harness.Actor):
    """Does what its goal says."""

    id = "puppet"
    uses_workspace = False

    @staticmethod
    def capabilities():
        return Capabilities(lanes=("code",))

    async def run(self, input):
        async def work(recorder):
            recorder.add("message", "Message", input.scenario.goal)
            match input.scenario.goal.split():
                case ["spend", usd]:
                    if ending := recorder.use(Usage(10, 5, cost_usd=float(usd))):
                        return ending
                case ["spend", usd, "and", "hang"]:
                    recorder.use(Usage(10, 5, cost_usd=float(usd)))
                    await trio.sleep_forever()
                case ["hang"]:
                    await trio.sleep_forever()
                case ["crash"]:
                    raise RuntimeError("crashed")
                case ["quit"]:
                    return Ending("gave_up", "The button does nothing.")
            return Ending("turn_completed", "Done.")

        if input.scenario.goal == "escape":
            raise RuntimeError("escaped")
        if input.scenario.goal == "ignore the deadline":
            await trio.sleep_forever()
        driver = Driver("puppet", "json-stream", "code", self.capabilities())
        return await harness.record(input, driver, work, prompt=input.prompt())


PUPPET = {"type": "puppet"}


def goals(*texts):
    return [{"id": f"c{n}", "goal": text} for n, text in enumerate(texts)]
