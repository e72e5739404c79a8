"""A Python function, or an object with the `Agent` protocol, as an agent."""

import functools
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias, get_origin, get_type_hints

import attrs

from playcall.actors.function import is_interruption
from playcall.agents.base import Failure, Progress, valid_text
from playcall.agents.contract import Agent, Command, Item, Reply, Tool, Turn, Usage
from playcall.agents.spec import AgentSpec
from playcall.files.faults import describe
from playcall.files.fields import literals_of, members_of
from playcall.supervision.functions import (
    call_function,
    describe_failure,
    find_function,
    function_runner,
    is_async,
)

AgentFunction: TypeAlias = Callable[[Turn], Any] | Agent
"""Takes a `Turn`, and returns text or a `Reply`. It may be ``async def``."""

_PARTS = (Usage, Tool, Command)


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
        except BaseException as error:
            if is_interruption(error):
                raise
            return Failure(describe_failure(error)).reply(progress)
        if isinstance(answer, str):
            await progress.note("message", said := valid_text(answer))
            return Reply("ok", said, progress.token, progress.usage)
        if not isinstance(answer, Reply):
            kind = type(answer).__name__
            return Failure(f"the function must return text or a Reply, not {kind}").reply(progress)
        usage = progress.usage if answer.usage == Usage() else answer.usage
        if mistake := _mistake_in(answer, Reply):
            if not _mistake_in(usage, Usage):
                progress.usage = usage  # It was spent all the same.
            return Failure(f"in what the function returned, {mistake}").reply(progress)
        text = answer.text and valid_text(answer.text)
        if answer.status == "ok" and text and answer.text != progress.last_message:
            await progress.note("message", text)
        return attrs.evolve(
            answer,
            text=text,
            error=answer.error and valid_text(answer.error),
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
            on_item=usable(functools.partial(_pass_on, Item, progress.emit)),
            on_usage=usable(functools.partial(_pass_on, Usage, progress.used)),
            on_resume_token=progress.resumable_as,
            next_message=None,  # Guidance then opens its next prompt.
            approve=turn.approve and usable(turn.approve),
        )


async def _pass_on(record: type, callback: Callable[[Any], Awaitable[None]], value: object) -> None:
    if mistake := _mistake_in(value, record):
        raise TypeError(mistake)
    await callback(value)


def _mistake_in(value: object, record: type) -> str | None:
    """Say how ``value`` differs from its types. Once stored, it could not be read back."""
    if not isinstance(value, record):
        return f"{describe(value)} is no {record.__name__}"
    for name, words, kinds in _fields(record):
        field = getattr(value, name)
        if not (isinstance(field, kinds) or field in words) or isinstance(field, bool):
            wanted = [*map(repr, words), *(it.__name__ for it in kinds if it is not type(None))]
            return f"{record.__name__}.{name} must be {' or '.join(wanted)}, not {describe(field)}"
        if isinstance(field, _PARTS) and (mistake := _mistake_in(field, type(field))):
            return mistake
    return None


@functools.cache
def _fields(record: type) -> list[tuple[str, list[str], tuple[type, ...]]]:
    """Each field's name, with the words and the classes that it may hold."""
    fields = []
    for name, hint in get_type_hints(record).items():
        members = members_of(hint)
        words = [word for member in members for word in literals_of(member)]
        kinds = tuple(get_origin(it) or it for it in members if not literals_of(it))
        fields.append((name, words, (*kinds, int) if float in kinds else kinds))
    return fields
