"""One turn of any agent that can be a playbook's player."""

import functools
import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import ClassVar

from playcall.agents.contract import Agent, ApprovalRequest, Decision, Reply, Turn, Usage
from playcall.agents.limits import LimitWaits
from playcall.agents.registry import make_agent
from playcall.harness.actors import agent_setup
from playcall.harness.actors.contract import ActorInput, ActorResult, Setup
from playcall.harness.actors.provider_failures import ending_of, wait_for_reset
from playcall.harness.actors.recorder import Driver, Recorder, record
from playcall.harness.evidence.outcomes import Ending
from playcall.harness.evidence.trace import Capabilities, Ids, ModelSettings, Protocol

_STREAMING = ("claude", "openai", "command", "scripted")


class AgentActor(agent_setup.AgentsActor):
    id = "agent"
    adapter: ClassVar[str | None] = None
    works_through_programs = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._spec = spec = agent_setup.agent_of(setup, self.adapter)
        self.specs = [spec]
        self.uses_workspace = agent_setup.touches_files([spec])
        provider = CodexAppServer.id if spec.adapter == "codex" else spec.adapter
        protocol: Protocol = "json-stream" if spec.adapter in _STREAMING else "json-rpc"
        self._driver = Driver(provider, protocol, "code", self.capabilities(), ("approvals",))

    def obstacles(self) -> Iterable[str]:
        return agent_setup.obstacles_of(self.specs, self.setup.lab, self.setup.lab.rates)

    def sources(self) -> Iterable[Path]:
        return agent_setup.programs_of(self.specs, self.setup.lab.folder)

    async def run(self, input: ActorInput) -> ActorResult:
        prompt = input.prompt()
        work = functools.partial(self._work, prompt)
        return await record(input, self._driver, work, prompt=prompt)

    async def _work(self, prompt: str, recorder: Recorder) -> Ending:
        spec = self._spec
        if spec.effort:
            recorder.model_settings = ModelSettings(spec.effort)
        agent, waits, token = make_agent(spec), LimitWaits(), None
        for call in itertools.count(1):
            recorder.account.open(call, spec.model)
            reply = await _call(agent, recorder, call, prompt, token)
            # A limit may strike in mid-task, and the conversation knows how far it got.
            token = reply.resume_token or token
            if not await wait_for_reset(recorder, waits, reply):
                break
        if agent.conversational and token and spec.adapter != "openai":
            recorder.ids = Ids(thread_id=token) if spec.adapter == "codex" else Ids(token)
        if reply.status == "error":
            return ending_of(reply)
        if reply.status == "aborted":
            return Ending("blocked_approval", reply.error or "The agent broke off its turn.")
        recorder.final_message = reply.text or ""
        return Ending("turn_completed", "The agent finished its turn.")


async def _call(
    agent: Agent, recorder: Recorder, call: int, prompt: str, resume: str | None
) -> Reply:
    async def on_usage(usage: Usage) -> None:
        recorder.use_or_end(usage, call)

    async def approve(request: ApprovalRequest) -> Decision:
        return await recorder.approve(request, prefix + request.id)

    input, prefix = recorder.input, f"{call}." if call > 1 else ""
    turn = Turn(
        prompt=prompt,
        cwd=input.cwd,
        resume=resume,
        on_item=functools.partial(recorder.on_item, prefix=prefix),
        on_usage=on_usage,
        approve=approve,
        ask_always=input.approval is not None,
        hidden=input.hidden,
    )
    reply = await agent.run(turn)
    recorder.use_or_end(reply.usage, call, final=reply.status == "ok")
    return reply


class CodexAppServer(AgentActor):
    id = "codex-app-server"
    adapter = "codex"

    @staticmethod
    def capabilities() -> Capabilities:
        return Capabilities(lanes=("code",), pre_grantable_approvals=True)
