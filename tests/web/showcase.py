"""Sessions to look at, with stand-in agents: a failed run, and a 500-item fan-out in mid-run.

`python -m tests.web.showcase` serves them until Ctrl-C. docs/images/web.png is a screenshot.
"""

import random
import tempfile
from pathlib import Path

import trio

from playcall import web
from playcall.agents.contract import ApprovalRequest, Command, Item, Reply, Usage
from playcall.host import Settings, open_run, open_store, prepare
from playcall.ports.results import ScriptResult
from tests.authoring.release import SCRIPT, TASK, StandIns, agent, marked, plan_in

MIGRATE = """\
schema: 1
id: migrate
roles: [writer]
input: task
adjudicate: marker
start: find
states:
  find: {run: ./list-modules --json, capture_json: files, next: port}
  port:
    {each: files, call: module, concurrency: 6, join: settled, into: ported, next: suite}
  suite:
    run: make test
    outcomes: {passed: {next: notes}, broken: {next: find}}
  notes: {role: writer, prompt: "Write up {{ ported }}", next: done}
  done: {final: success}
"""
MODULE = """\
schema: 1
id: module
roles: [coder]
input: file
adjudicate: marker
start: edit
states:
  edit: {role: coder, prompt: "Port {{ file }} to the new client.", next: test}
  test: {run: pytest -q, next: done}
  done: {final: success}
"""
AREAS = ["auth", "billing", "cart", "export", "mail", "orders", "search", "stock", "tax", "users"]
PARTS = ["api", "cache", "client", "jobs", "models", "reports", "schema", "sync", "tasks", "views"]
FILES = [f"{area}/{part}_{n}.py" for area in AREAS for part in PARTS for n in range(5)]


class Coder:
    """Works quickly up to the item ``pause_at``, and from there on never ends."""

    conversational = False

    def __init__(self, pause_at):
        self.pause_at = pause_at

    async def run(self, turn):
        file = next((it for it in FILES if it in turn.prompt), FILES[0])
        number, dice = FILES.index(file), random.Random(file)
        for text in f"rg -n old_client {file}", f"pytest -q tests/{file}":
            command = Command(text, exit_code=0, output_tail="3 passed")
            await turn.on_item(Item(text, "command", "completed", text, command=command))
        if number == self.pause_at + 2:
            await turn.approve(ApprovalRequest("1", "bash", "pip install 'httpx>=0.28'"))
        if number >= self.pause_at:
            await turn.on_item(Item("x", "command", "started", "mypy", command=Command("mypy")))
            await trio.sleep_forever()
        await trio.sleep(dice.random() / 10)
        usage = Usage(dice.randint(9000, 30000), 900, cost_usd=dice.randint(3, 9) / 100)
        if dice.random() < 0.01:
            return Reply("error", error="the old client is used through a proxy", usage=usage)
        return Reply("ok", marked(f"Ported {file}."), None, usage)


async def fan_out(store, folder, pause_at, items=500):
    async def script(request):
        listed = str(FILES[:items]).replace("'", '"')
        return ScriptResult(0, listed if request.state_id == "find" else "")

    (folder / "migrate.yaml").write_text(MIGRATE)
    (folder / "module.yaml").write_text(MODULE)
    players = {role: agent(role) for role in ("coder", "writer")}
    plan = prepare(folder / "migrate.yaml", players=players, cwd=folder)
    settings = Settings(
        run_script=script, make_agent=lambda spec: Coder(pause_at), store_approvals=True, max_usd=50
    )
    async with open_run(plan, settings, store=store) as run:
        await run.start("Port every module to the new HTTP client")


async def main(folder):
    down = Reply("error", error="the provider answered 529: overloaded")
    async with open_store(folder / "sessions.db") as store, trio.open_nursery() as nursery:
        for script in SCRIPT, SCRIPT | {"reviewer": [SCRIPT["reviewer"][0], down]}:
            team = StandIns(script, {"coder": 0.2, "reviewer": 0.1, "test": 0.05})
            async with open_run(plan_in(folder), team.settings, store=store) as run:
                await run.start(TASK)
        nursery.start_soon(fan_out, store, folder, 372)
        print(await nursery.start(web.serve, store), flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        trio.run(main, Path(scratch))
