import asyncio

import playcall
from playcall import aio, sync
from tests.bridges.books import DONE, OK, PAIR, book

SCRIPT = book("run: 'true'")
EXPECTED = {
    ("player", "x", "a"),
    ("player", "y", "b"),
    ("judge", "x", None),
    ("judge", "y", None),
    ("script", "work", None),
}


def note(seen, answer):
    call = playcall.current_call()
    seen.add((call.kind, call.state_id, call.role))
    return answer


def test_an_asyncio_port_knows_its_call():
    seen = set()

    class Team(aio.Ports):
        async def call_player(self, role, prompt, *, resume):
            await asyncio.sleep(0)
            return note(seen, OK)

        async def call_judge(self, prompt):
            return await asyncio.to_thread(note, seen, DONE)

    async def run_script(request):
        return note(seen, playcall.ScriptResult(0))

    async def main():
        for playbook in PAIR, SCRIPT:
            async with aio.open_session(playbook, Team(), run_script=run_script) as session:
                assert (await session.handle_boss_input("it")).success

    asyncio.run(main())
    assert seen == EXPECTED


def test_a_plain_port_knows_its_call():
    seen = set()

    class Team(sync.Ports):
        def call_player(self, role, prompt, *, resume):
            return note(seen, OK)

        def call_judge(self, prompt):
            return note(seen, DONE)

    def run_script(request):
        return note(seen, playcall.ScriptResult(0))

    for playbook in PAIR, SCRIPT:
        with sync.open_session(playbook, Team(), run_script=run_script) as session:
            assert session.handle_boss_input("it").success
    assert seen == EXPECTED
