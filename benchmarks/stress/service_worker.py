"""One worker of the `service` scenario: ``python -m benchmarks.stress.service_worker URL``."""

import logging
import os
import random
import sys
import time
from pathlib import Path

import trio

import playcall
from playcall import host
from playcall.machine.load import from_data

STATES = [f"step{number}" for number in range(10)]
_CONCURRENCY = 100


async def step(context: object) -> None:
    """Note that the step began, outside the store, and take a while."""
    call = playcall.current_call()
    with Path("effects").open("a") as effects:  # noqa: ASYNC230
        effects.write(f"{call.identity.session_id} {call.state_id} {os.getpid()} {time.time()}\n")
    await trio.sleep(random.uniform(0.05, 0.25))


async def coder(turn: object) -> str:
    await step(None)
    return 'FSM-RESULT: {"guard": "done"}'


def plan() -> host.Plan:
    """Functions and players by turns, each of which may run again after a crash."""
    kinds = [{"function": "step"}, {"role": "coder", "prompt": "Go on."}]
    states = {
        name: {**kinds[number % 2], "idempotent": True, "next": following}
        for number, (name, following) in enumerate(zip(STATES, [*STATES[1:], "done"], strict=True))
    }
    head = {"schema": 1, "id": "chain", "roles": ["coder"], "adjudicate": "marker"}
    playbook = from_data(
        head | {"start": STATES[0], "states": states | {"done": {"final": "success"}}}
    )
    return host.prepare(playbook, players={"coder": coder}, functions={"step": step})


async def work(url: str) -> None:
    async with host.open_store(url) as store:
        print(flush=True)
        await host.run_worker(store, concurrency=_CONCURRENCY, functions=plan().functions)


if __name__ == "__main__":
    logging.basicConfig(filename="workers.log", format="%(asctime)s %(process)d %(message)s")
    trio.run(work, sys.argv[1])
