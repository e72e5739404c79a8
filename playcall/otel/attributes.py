"""What spans say. The ``gen_ai`` names are those of the conventions; the rest are our own."""

import json
from typing import TypeAlias

from opentelemetry.trace import Span, StatusCode

from playcall.agents.cost import Spend
from playcall.ports.wire import Json, JsonObject
from playcall.trace.reader import TracedStep

Attributes: TypeAlias = dict[str, str | int | float]

_PROVIDERS = {"claude": "anthropic", "codex": "openai", "openai": "openai"}


def known(attributes: dict[str, Json]) -> Attributes:
    return {name: value for name, value in attributes.items() if value is not None}


def of_session(event: JsonObject) -> Attributes:
    return {
        "gen_ai.conversation.id": event["rootSessionId"],
        "playcall.session.id": event["sessionId"],
    }


def of_boundary(event: JsonObject) -> Attributes:
    return known(
        {
            "gen_ai.operation.name": "invoke_workflow",
            "gen_ai.workflow.name": event["playbookId"],
            "playcall.session.parent_id": event.get("parentSessionId"),
            "playcall.turn.id": event.get("turnId"),
            "playcall.action.id": event["payload"].get("actionId"),
        }
    )


def of_step(step: TracedStep, *, content: bool) -> Attributes:
    return known(
        {
            "playcall.state.id": step.state_id,
            "playcall.item.index": step.item,
            "playcall.item.label": step.label if content else None,
        }
    )


def of_call(event: JsonObject, agent: str) -> Attributes:
    return known(
        {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": agent,
            "playcall.call.id": event["callId"],
            "playcall.player.id": event["payload"].get("playerId"),
            "playcall.judge.purpose": event["payload"].get("purpose"),
        }
    )


def of_model(adapter: str | None, requested: str | None, answered: str | None) -> Attributes:
    return known(
        {
            "gen_ai.provider.name": _PROVIDERS.get(adapter or ""),
            "gen_ai.request.model": requested,
            "gen_ai.response.model": answered,
        }
    )


def of_spend(spend: Spend) -> Attributes:
    """What is unknown is left out, rather than passed off as zero."""
    attributes: Attributes = {}
    if spend.input or spend.output or spend.uncounted_calls < spend.calls:
        attributes["gen_ai.usage.input_tokens"] = spend.input
        attributes["gen_ai.usage.output_tokens"] = spend.output
    if spend.cached_input:
        attributes["gen_ai.usage.cache_read.input_tokens"] = spend.cached_input
    if spend.cache_write_input:
        attributes["gen_ai.usage.cache_write.input_tokens"] = spend.cache_write_input
    if spend.usd or spend.unpriced_calls < spend.calls:
        attributes["playcall.cost.usd"] = spend.usd
    return attributes


def set_input(span: Span, text: str) -> None:
    span.set_attribute("gen_ai.input.messages", _messages(text, role="user"))


def set_output(span: Span, output: Json) -> None:
    text = output if isinstance(output, str) else json.dumps(output, ensure_ascii=False)
    messages = _messages(text, role="assistant", finish_reason="stop")
    span.set_attribute("gen_ai.output.messages", messages)


def set_error(span: Span, error: JsonObject | None, *, content: bool) -> None:
    """An error's message counts as content, because it can quote an agent or a script."""
    error = error or {"name": "WorkflowError"}
    span.set_attribute("error.type", error["name"])
    span.set_status(StatusCode.ERROR, error.get("message") if content else None)


def _messages(text: str, **members: str) -> str:
    message = {**members, "parts": [{"type": "text", "content": text}]}
    return json.dumps([message], ensure_ascii=False)
