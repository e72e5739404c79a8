import json
import subprocess
import sys

import pytest

import playcall
from playcall.testing import ScriptedPorts
from tests.support.docs import blocks


def test_the_examples_of_embedding_run(tmp_path):
    program = "\n".join(blocks("docs/embedding.md", "python"))
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("START\n⤷ Poet: Writing\n→ written\n")


async def test_the_event_shown_in_the_trace_page_is_a_real_one():
    shown = json.loads(blocks("docs/trace.md", "json")[0])
    playbook = playcall.loads(blocks("docs/embedding.md", "python")[0].split('"""')[1])
    ports = ScriptedPorts({"poet": ["A poem."]}, judge=[{"guard": "written"}])
    identity = playcall.Identity("poem-1", "haiku")
    async with playcall.open_session(playbook, ports, identity=identity) as session:
        await session.handle_boss_input("frogs")
    assert ports.trace[shown["sequence"] - 1] | {"timestamp": shown["timestamp"]} == shown


@pytest.mark.parametrize("name", playcall.__all__)
def test_every_public_name_can_be_imported(name):
    assert getattr(playcall, name).__name__ == name
