"""What the fake model sends, in the wire format of each vendor."""

import json
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]

# Every reply reports the same usage, so a test can tell sums from last values.
INPUT_TOKENS = 100  # includes CACHED_TOKENS
CACHED_TOKENS = 40
OUTPUT_TOKENS = 20  # includes REASONING_TOKENS
REASONING_TOKENS = 5


@dataclass(frozen=True)
class Text:
    """A final answer, streamed in two pieces. A ``cut`` one has run into the token limit."""

    text: str
    cut: bool = False


@dataclass(frozen=True)
class ToolCall:
    """One tool call.  String ``arguments`` make a free-form call (Responses only)."""

    name: str
    arguments: Json | str
    namespace: str | None = None


Answer = Text | ToolCall


@dataclass(frozen=True)
class Stream:
    """These events, as they are, after a status of 200."""

    events: list[Json]

    def __str__(self) -> str:
        return "".join(
            (f"event: {it['type']}\n" if "type" in it else "") + _data(it) for it in self.events
        )


def _finish(answer: Answer, text: str, cut: str, tool_call: str) -> str:
    return tool_call if isinstance(answer, ToolCall) else cut if answer.cut else text


def _id(prefix: str) -> str:
    return f"{prefix}_{uuid.uuid4().hex[:16]}"


def _halves(text: str) -> list[str]:
    middle = len(text) // 2
    return [part for part in (text[:middle], text[middle:]) if part]


def _data(payload: Json) -> str:
    return f"data: {json.dumps(payload)}\n\n"


def _event(kind: str, **payload: Any) -> str:
    return f"event: {kind}\n" + _data({"type": kind, **payload})


def anthropic_message(answer: Answer, model: str) -> Json:
    block: Json
    if isinstance(answer, Text):
        block = {"type": "text", "text": answer.text}
    else:
        block = {
            "type": "tool_use",
            "id": _id("toolu"),
            "name": answer.name,
            "input": answer.arguments,
        }
    return {
        "id": _id("msg"),
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": [block],
        "stop_reason": _finish(answer, "end_turn", "max_tokens", "tool_use"),
        "stop_sequence": None,
        "usage": {
            "input_tokens": INPUT_TOKENS - CACHED_TOKENS,  # Anthropic counts the cache apart
            "cache_read_input_tokens": CACHED_TOKENS,
            "cache_creation_input_tokens": 0,
            "output_tokens": OUTPUT_TOKENS,
        },
    }


def _anthropic_stream(answer: Answer, model: str) -> Iterator[str]:
    message = anthropic_message(answer, model)
    block = message["content"][0]
    if isinstance(answer, Text):
        empty = {**block, "text": ""}
        deltas = [{"type": "text_delta", "text": part} for part in _halves(answer.text)]
    else:
        empty = {**block, "input": {}}
        deltas = [{"type": "input_json_delta", "partial_json": json.dumps(answer.arguments)}]
    usage = {**message["usage"], "output_tokens": 1}
    yield _event(
        "message_start", message={**message, "content": [], "stop_reason": None, "usage": usage}
    )
    yield _event("content_block_start", index=0, content_block=empty)
    for delta in deltas:
        yield _event("content_block_delta", index=0, delta=delta)
    yield _event("content_block_stop", index=0)
    yield _event(
        "message_delta",
        delta={"stop_reason": message["stop_reason"], "stop_sequence": None},
        usage={"output_tokens": OUTPUT_TOKENS},
    )
    yield _event("message_stop")


def _responses_stream(answer: Answer, model: str) -> Iterator[str]:
    response = {
        "id": _id("resp"),
        "object": "response",
        "created_at": int(time.time()),
        "model": model,
    }
    item: Json = {"id": _id("item"), "status": "completed"}
    if isinstance(answer, Text):
        content = [{"type": "output_text", "text": answer.text, "annotations": []}]
        item |= {"type": "message", "role": "assistant", "content": content}
        empty: Json = {"content": []}
    elif isinstance(answer.arguments, str):
        item |= {"type": "custom_tool_call", "call_id": _id("call"), "name": answer.name}
        item["input"] = answer.arguments
        empty = {"input": ""}
    else:
        item |= {"type": "function_call", "call_id": _id("call"), "name": answer.name}
        item["arguments"] = json.dumps(answer.arguments)
        item |= {"namespace": answer.namespace} if answer.namespace else {}
        empty = {"arguments": ""}
    usage = {
        "input_tokens": INPUT_TOKENS,
        "input_tokens_details": {"cached_tokens": CACHED_TOKENS},
        "output_tokens": OUTPUT_TOKENS,
        "output_tokens_details": {"reasoning_tokens": REASONING_TOKENS},
        "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
    }
    yield _event("response.created", response={**response, "status": "in_progress", "output": []})
    yield _event(
        "response.output_item.added",
        output_index=0,
        item={**item, **empty, "status": "in_progress"},
    )
    if isinstance(answer, Text):
        where = {"item_id": item["id"], "output_index": 0, "content_index": 0}
        yield _event(
            "response.content_part.added", **where, part={**item["content"][0], "text": ""}
        )
        for part in _halves(answer.text):
            yield _event("response.output_text.delta", **where, delta=part)
    yield _event("response.output_item.done", output_index=0, item=item)
    status = _finish(answer, "completed", "incomplete", "completed")
    if status == "incomplete":
        response["incomplete_details"] = {"reason": "max_output_tokens"}
    yield _event(
        f"response.{status}",
        response={**response, "status": status, "output": [item], "usage": usage},
    )


def _chat_stream(answer: Answer, model: str) -> Iterator[str]:
    head = {
        "id": _id("chatcmpl"),
        "object": "chat.completion.chunk",
        "created": int(time.time()),
        "model": model,
    }
    deltas: list[Json]
    if isinstance(answer, Text):
        deltas = [{"content": part} for part in _halves(answer.text)]
    else:
        function = {"name": answer.name, "arguments": json.dumps(answer.arguments)}
        deltas = [
            {
                "tool_calls": [
                    {"index": 0, "id": _id("call"), "type": "function", "function": function}
                ]
            }
        ]
    for delta in [{"role": "assistant"}, *deltas]:
        yield _data({**head, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]})
    finish = _finish(answer, "stop", "length", "tool_calls")
    yield _data({**head, "choices": [{"index": 0, "delta": {}, "finish_reason": finish}]})
    usage = {
        "prompt_tokens": INPUT_TOKENS,
        "prompt_tokens_details": {"cached_tokens": CACHED_TOKENS},
        "completion_tokens": OUTPUT_TOKENS,
        "completion_tokens_details": {"reasoning_tokens": REASONING_TOKENS},
        "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
    }
    yield _data({**head, "choices": [], "usage": usage})
    yield "data: [DONE]\n\n"


def gemini_message(answer: Answer, model: str) -> Json:
    part: Json
    if isinstance(answer, Text):
        part = {"text": answer.text}
    else:
        part = {"functionCall": {"name": answer.name, "args": answer.arguments}}
    finish = _finish(answer, "STOP", "MAX_TOKENS", "STOP")
    return {
        "candidates": [
            {"index": 0, "content": {"role": "model", "parts": [part]}, "finishReason": finish}
        ],
        "modelVersion": model,
        "usageMetadata": {
            "promptTokenCount": INPUT_TOKENS,
            "cachedContentTokenCount": CACHED_TOKENS,
            "candidatesTokenCount": OUTPUT_TOKENS
            - REASONING_TOKENS,  # Gemini counts thoughts apart
            "thoughtsTokenCount": REASONING_TOKENS,
            "totalTokenCount": INPUT_TOKENS + OUTPUT_TOKENS,
        },
    }


def _gemini_stream(answer: Answer, model: str) -> Iterator[str]:
    if isinstance(answer, Text) and answer.text:
        *first, last = _halves(answer.text)
        for part in first:
            yield _data(
                {
                    "candidates": [
                        {"index": 0, "content": {"role": "model", "parts": [{"text": part}]}}
                    ]
                }
            )
        answer = Text(last, answer.cut)
    yield _data(gemini_message(answer, model))


STREAMS: dict[str, Callable[[Answer, str], Iterator[str]]] = {
    "anthropic": _anthropic_stream,
    "responses": _responses_stream,
    "chat": _chat_stream,
    "gemini": _gemini_stream,
}
DIALECT_BY_SUFFIX = {
    "/messages": "anthropic",
    "/responses": "responses",
    "/chat/completions": "chat",
    ":streamGenerateContent": "gemini",
    ":generateContent": "gemini",
}
_ERROR_NAMES = {  # status: (Anthropic, OpenAI, Gemini)
    400: ("invalid_request_error", "invalid_request_error", "INVALID_ARGUMENT"),
    401: ("authentication_error", "invalid_api_key", "UNAUTHENTICATED"),
    429: ("rate_limit_error", "rate_limit_exceeded", "RESOURCE_EXHAUSTED"),
    500: ("api_error", "server_error", "INTERNAL"),
}


def error_body(dialect: str, status: int) -> Json:
    anthropic, openai, gemini = _ERROR_NAMES.get(
        status, _ERROR_NAMES[500 if status >= 500 else 400]
    )
    message = f"scripted HTTP {status}"
    if dialect == "anthropic":
        return {"type": "error", "error": {"type": anthropic, "message": message}}
    if dialect == "gemini":
        return {"error": {"code": status, "status": gemini, "message": message}}
    return {"error": {"type": openai, "code": openai, "message": message}}
