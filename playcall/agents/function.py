"""A Python function, or an object with the `Agent` protocol, as an agent."""

from collections.abc import Callable
from typing import Any, TypeAlias

import attrs

from playcall.agents.base import Failure, Progress, valid_text
from playcall.agents.contract import Agent, Reply, Turn, Usage
from playcall.agents.spec import AgentSpec
from playcall.supervision.functions import (
    call_function,
    describe_failure,
    find_function,
    function_runner,
    is_async,
)

AgentFunction: TypeAlias = Callable[[Turn], Any] | Agent
"""Takes a `Turn`, and returns text or a `Reply`. It may be ``async def``."""


def as_function(agent: Any) -> Callable[..., Any] | None:
    """What to call for a turn: an object's ``run``, or the function itself."""
    function = getattr(agent, "run", agent)
    return function if callable(function) and not isinstance(agent, type) else None


class FunctionAgent:
    """Gives each turn to a user's function. What that raises is a failure of the agent."""

    def __init__(self, spec: AgentSpec, agent: AgentFunction | None = None) -> None:
        """Without ``agent``, import the one that ``spec`` names."""
        if agent is None:
            agent = find_function(str(spec.function), {})
        function = as_function(agent)
        assert function is not None
        self.conversational = bool(getattr(agent, "conversational", False))
        self._spec, self._function = spec, function

    async def run(self, turn: Turn) -> Reply:
        progress = Progress(turn, Usage(model=self._spec.model))
        try:
            answer = await call_function(self._function, self._handed_over(progress))
        except (Exception, SystemExit) as error:
            return Failure(describe_failure(error)).reply(progress)
        if isinstance(answer, str):
            await progress.note("message", text := valid_text(answer))
            return Reply("ok", text, progress.token, progress.usage)
        if not isinstance(answer, Reply):
            kind = type(answer).__name__
            return Failure(f"the function must return text or a Reply, not {kind}").reply(progress)
        if answer.status == "ok" and answer.text and answer.text != progress.last_message:
            await progress.note("message", valid_text(answer.text))
        usage = progress.usage if answer.usage == Usage() else answer.usage
        return attrs.evolve(
            answer,
            resume_token=answer.resume_token or progress.token,
            usage=attrs.evolve(usage, model=usage.model or self._spec.model),
        )

    def _handed_over(self, progress: Progress) -> Turn:
        """The turn, with callbacks that work on the function's own loop or thread."""
        turn, runner, instruction = progress.turn, function_runner.get(), self._spec.instruction
        usable = runner.for_async if is_async(self._function) else runner.for_plain
        return attrs.evolve(
            turn,
            prompt=f"{instruction}\n\n{turn.prompt}" if instruction else turn.prompt,
            on_item=usable(progress.emit),
            on_usage=usable(progress.used),
            on_resume_token=progress.resumable_as,
            next_message=None,  # Guidance then opens its next prompt.
            approve=turn.approve and usable(turn.approve),
        )
