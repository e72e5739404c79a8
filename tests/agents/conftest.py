import attrs
import pytest

from playcall.agents.contract import Decision, Turn
from playcall.agents.registry import make_agent
from tests.support.real_agents import agent_spec, repository


@attrs.define
class Bench:
    """Runs turns in one folder, and keeps what they report."""

    cwd: object
    items: list = attrs.Factory(list)
    usages: list = attrs.Factory(list)
    requests: list = attrs.Factory(list)

    async def run(self, spec, prompt="Go.", **turn):
        turn = {"cwd": self.cwd, "on_item": self._keep, "on_usage": self._count} | turn
        return await make_agent(spec).run(Turn(prompt=prompt, **turn))

    def of_kind(self, kind):
        return [it for it in self.items if it.kind == kind and it.lifecycle == "completed"]

    def approver(self, *accepted):
        async def approve(request):
            self.requests.append((request.tool, request.subject))
            return Decision("accept" if request.subject in accepted else "decline", "by the test")

        return approve

    async def _keep(self, item):
        self.items.append(item)

    async def _count(self, usage):
        self.usages.append(usage)


@pytest.fixture
def bench(tmp_path):
    return Bench(repository(tmp_path.resolve() / "work"))


@pytest.fixture
def real(fake, tmp_path):
    """Makes the spec of a real agent that talks to the fake model."""
    return lambda adapter, **fields: agent_spec(adapter, fake, tmp_path, **fields)
