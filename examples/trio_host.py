"""The smallest host: `python trio_host.py PLAYBOOK TASK`. Put a model where the replies are."""

import sys

import trio

import playcall


class Team(playcall.Ports):
    async def call_player(self, role, prompt, *, resume):
        return playcall.PlayerResult("ok", f"The {role} is content.")

    async def call_judge(self, prompt):
        return '{"guard": "approved"}' if '"approved"' in prompt else '{"guard": "done"}'

    async def emit_status(self, message, data):
        print(message)


async def main(path, task):
    # Canned replies commit nothing. With real agents, leave `git` out, so that Git checks them.
    async with playcall.open_session(playcall.load(path), Team(), git=None) as session:
        result = await session.handle_boss_input(task)
        print(result.outcome, result.output)


trio.run(main, *sys.argv[1:])
