"""One turn of any agent that can be a playbook's player."""

import functools
from collections.abc import Iterable
from pathlib import Path
from typing import ClassVar

from playcall.agents.contract import ApprovalRequest, Decision, Turn, Usage
from playcall.agents.registry import make_agent
from playcall.harness.actors import casting
from playcall.harness.contract import Actor, ActorInput, ActorResult, Setup
from playcall.harness.outcomes import Ending
from playcall.harness.recorder import Driver, Recorder, record
from playcall.harness.trace import Capabilities, Ids, ModelSettings, Protocol

_STREAMING = ("claude", "openai", "command", "scripted")


class AgentActor(Actor):
    id = "agent"
    adapter: ClassVar[str | None] = None

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._spec = spec = casting.agent_of(setup, self.adapter)
        self.uses_workspace = casting.touches_files([spec])
        provider = CodexAppServer.id if spec.adapter == "codex" else spec.adapter
        protocol: Protocol = "json-stream" if spec.adapter in _STREAMING else "json-rpc"
        self._driver = Driver(provider, protocol, "code", self.capabilities(), ("approvals",))

    @staticmethod
    def capabilities() -> Capabilities:
        return Capabilities(lanes=("code",), byo_model=True, pre_grantable_approvals=True)

    def obstacles(self) -> Iterable[str]:
        return casting.obstacles_of([self._spec], self.setup.lab, self.setup.lab.rates)

    def secrets(self) -> Iterable[str]:
        return casting.secrets_of([self._spec])

    def sources(self) -> Iterable[Path]:
        return casting.programs_of([self._spec], self.setup.lab.folder)

    async def run(self, input: ActorInput) -> ActorResult:
        prompt = input.prompt()
        work = functools.partial(self._work, prompt)
        return await record(input, self._driver, work, prompt=prompt)

    async def _work(self, prompt: str, recorder: Recorder) -> Ending:
        async def on_usage(usage: Usage) -> None:
            if ending := recorder.use(usage, 1, final=False):
                recorder.end(ending)

        async def approve(request: ApprovalRequest) -> Decision:
            return await recorder.approve(request, request.id)

        input = recorder.input
        spec = casting.overridden(self._spec, input)
        if spec.effort:
            recorder.model_settings = ModelSettings(spec.effort)
        turn = Turn(
            prompt=prompt,
            cwd=input.cwd,
            on_item=recorder.on_item,
            on_usage=on_usage,
            approve=approve,
            ask_always=input.approval is not None,
            hidden=input.hidden,
        )
        recorder.expect(1, spec.model)
        agent = make_agent(spec)
        reply = await agent.run(turn)
        casting.settle(recorder, 1, reply)
        if agent.conversational and (token := reply.resume_token) and spec.adapter != "openai":
            recorder.ids = Ids(thread_id=token) if spec.adapter == "codex" else Ids(token)
        if reply.status == "error":
            return Ending("actor_error", reply.error or "The agent failed.")
        if reply.status == "aborted":
            return Ending("blocked_approval", reply.error or "The agent broke off its turn.")
        recorder.final_message = reply.text or ""
        return Ending("turn_completed", "The agent finished its turn.")


class CodexAppServer(AgentActor):
    id = "codex-app-server"
    adapter = "codex"

    @staticmethod
    def capabilities() -> Capabilities:
        return Capabilities(lanes=("code",), pre_grantable_approvals=True)
