"""Messages for the real Claude Code and Codex while they work."""

import json
import threading

import pytest
import trio

from playcall.agents.contract import MidTurnMessage
from tests.support.fake_model import Text
from tests.support.processes import eventually
from tests.support.real_agents import shell_call

pytestmark = pytest.mark.parametrize("adapter", ["claude", "codex"])


class Boss:
    """Sends two messages once ``ready`` is true, and then calls ``release``."""

    def __init__(self, ready, release):
        self.ready, self.release = ready, release
        self.unsent, self.heard = ["Use tabs", "No emoji"], []

    async def next_message(self):
        await eventually(self.ready)
        if not self.unsent:
            await trio.sleep(1)
            self.release()
            await trio.sleep_forever()
        text = self.unsent.pop(0)

        async def on_heard():
            self.heard.append(text)

        return MidTurnMessage(text, on_heard)


def mentions(fake, text):
    return [json.dumps(request.body).count(text) for request in fake.model_requests]


async def test_messages_sent_during_a_command_follow_it(adapter, bench, fake, real):
    boss = Boss((bench.cwd / "begun").exists, (bench.cwd / "go").touch)
    fake.script += [shell_call(adapter, "touch begun; until test -e go; do sleep 0.1; done")]
    fake.default = Text("Done with tabs.")

    reply = await bench.run(real(adapter), next_message=boss.next_message)
    assert (reply.status, reply.text) == ("ok", "Done with tabs.")
    assert boss.heard == ["Use tabs", "No emoji"]
    assert [it.command.exit_code for it in bench.of_kind("command")] == [0]
    assert reply.usage.input == 100 * len(fake.model_requests)

    await bench.run(real(adapter), resume=reply.resume_token)
    assert mentions(fake, "Use tabs")[-2:] == mentions(fake, "No emoji")[-2:] == [1, 1]


async def test_messages_sent_during_the_answer_get_a_new_one(adapter, bench, fake, real):
    sent = threading.Event()
    boss = Boss(lambda: fake.model_requests, sent.set)
    fake.intercept = lambda request: None if sent.wait(30) else Text("Nothing was sent.")
    fake.script += [Text("Too early.")]
    fake.default = Text("Done with tabs.")

    reply = await bench.run(real(adapter), next_message=boss.next_message)
    assert (reply.status, reply.text) == ("ok", "Done with tabs.")
    assert boss.heard == ["Use tabs", "No emoji"]
    assert mentions(fake, "Use tabs")[-1] == mentions(fake, "No emoji")[-1] == 1
    if adapter == "claude":  # Codex drops the request that it is waiting for.
        assert reply.usage.input == 100 * len(fake.model_requests)
