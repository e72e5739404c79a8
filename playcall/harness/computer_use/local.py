"""A signed-in Claude Code or Codex that chooses the actions. It has no tools to perform any."""

import re
from pathlib import Path
from typing import get_args

from playcall.actors.judging.json_answer import NoAnswerFound, recover_object
from playcall.agents import contract
from playcall.agents.loose_json import get, objects, text
from playcall.agents.registry import make_agent
from playcall.agents.spec import AgentSpec
from playcall.harness.actors.provider_failures import ProviderError, is_provider_failure
from playcall.harness.computer_use import debrief
from playcall.harness.computer_use.actions import parse_action
from playcall.harness.computer_use.endings import declared_outcome
from playcall.harness.computer_use.ports import Provider, Request, Turn, UnusableReply
from playcall.harness.evidence.trace import Capabilities, DeclaredOutcome, ModelSettings
from playcall.ports.wire import JsonObject

_MAX_ACTIONS = 3
_OUTCOMES: dict[str, DeclaredOutcome] = {name: name for name in get_args(DeclaredOutcome)}
_PROTOCOL = f"""\
You act only through your replies. Each of my messages shows your screen, and you answer with one \
JSON object and nothing else:
{{"reasoning": "...", "done": false, "message": "", "outcome": null, "actions": []}}
`actions` holds up to {_MAX_ACTIONS} of these, which are performed in order. Positions are pixels \
from the screen's top left corner.
{{"kind": "click", "x": 0, "y": 0}} (or "double_click", or "move")
{{"kind": "scroll", "x": 0, "y": 0, "dx": 0, "dy": 400}}
{{"kind": "drag", "path": [{{"x": 0, "y": 0}}, {{"x": 90, "y": 0}}]}}
{{"kind": "type", "text": "..."}}
{{"kind": "keypress", "keys": ["CTRL", "A"]}}
{{"kind": "wait", "ms": 1000}}
To stop, give no actions, and set `done` to true, `message` to your last message, and `outcome` \
to "reached", "not_reached" or "blocked"."""


class LocalProvider(Provider):
    capabilities = Capabilities(lanes=("computer-use",), produces_screenshots=True, byo_model=True)
    requires_frame = True
    billing_unknown = True

    def __init__(self, spec: AgentSpec, cwd: Path) -> None:
        self.id, self.version = f"local-agent-{spec.adapter}", spec.model
        self.model_settings = ModelSettings(spec.effort) if spec.effort else None
        self._agent = make_agent(spec)
        self._cwd = cwd
        self._conversation: str | None = None

    async def next_turn(self, request: Request) -> Turn:
        opening = () if self._conversation else (request.instructions, _PROTOCOL)
        prompt = "\n\n".join(filter(None, (*opening, request.context_hint, "Your screen now.")))
        answer, usage = await self._ask(prompt, request)
        listed = objects(answer, "actions")[:_MAX_ACTIONS]
        actions = list(
            filter(None, (parse_action({"kind": it.get("type"), **it}) for it in listed))
        )
        named = re.sub(r"[\s-]", "_", text(answer, "outcome").strip().lower())
        turn = Turn(
            actions=actions,
            done=answer.get("done") is True,
            reasoning=get(str, answer, "reasoning"),
            message=get(str, answer, "message"),
            outcome=_OUTCOMES.get(named),
            usage=usage,
        )
        if not (actions or turn.done or turn.outcome):
            raise UnusableReply("the agent gave no known action, and did not say it is done", usage)
        if turn.done and named and not declared_outcome(turn):  # "failed" must not pass.
            raise UnusableReply("the agent ended with an outcome that is not known", usage)
        return turn

    async def debrief(self, request: Request) -> Turn:
        form = 'Answer with only {"summary": "...", "frictionReports": ["..."]}.'
        answer, usage = await self._ask(f"{debrief.QUESTION} {form}", request)
        return Turn(closing_report=answer, usage=usage)

    async def _ask(self, prompt: str, request: Request) -> tuple[JsonObject, contract.Usage]:
        turn = contract.Turn(
            prompt=prompt,
            cwd=self._cwd,
            resume=self._conversation,
            tools=False,
            images=(request.observation.screenshot or b"",),
        )
        reply = await self._agent.run(turn)
        if reply.cause and is_provider_failure(reply):
            raise ProviderError(reply.error or reply.cause, reply.cause, reply.retry_after)
        if reply.status != "ok":
            raise UnusableReply(reply.error or "the agent did not answer", reply.usage)
        self._conversation, self.version = reply.resume_token, reply.usage.model or self.version
        try:
            return recover_object(reply.text or ""), reply.usage
        except NoAnswerFound as error:
            raise UnusableReply(f"the agent's reply {error}", reply.usage) from None
