"""Any OpenAI-compatible chat endpoint. It has no tools and no memory."""

import math
import os
import random
import re

import attrs
import httpx
import trio

from playcall.agents.base import Adapter, BadRequest, Failure, Progress, png_url, title, valid_text
from playcall.agents.contract import Turn, Usage
from playcall.agents.cost import add_usage
from playcall.agents.http import (
    NETWORK_ERRORS,
    UnusableProxy,
    is_transient,
    open_client,
    retry_after,
)
from playcall.agents.loose_json import get, objects, text
from playcall.agents.programs.executable import why_keyless
from playcall.agents.programs.framing import check_size, parse_object
from playcall.agents.retries import Retries, implied_status, stated_wait
from playcall.agents.strict_schema import reply_token_limit, strict_form
from playcall.ports.wire import Json, JsonObject
from playcall.supervision.timeouts import timeout_paused

_ATTEMPTS = 3
_CONNECT_SECONDS = 5.0
# The caller waits out a longer limit, where it can say so and survive a restart.
_LONGEST_WAIT = {"rate_limit": 5.0, "outage": 120.0}
# Servers spell a natural end in several ways. Any other reason means a part of an answer.
_COMPLETE = ("stop", "eos", "eos_token", "end_turn", "stop_sequence")
_ABOUT_TOKEN_LIMIT = re.compile(r"max_(completion_|new_)?tokens|in the completion")
_ABOUT_SCHEMA = re.compile(r"schema|grammar|response_format", re.IGNORECASE)


class _Transient(Exception):
    """A failure after which the same request may succeed."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class OpenAi(Adapter):
    conversational = False
    _takes_token_limit = True

    async def work(self, progress: Progress) -> str:
        if problem := why_keyless(self.spec):
            raise Failure(problem, "login")
        variable = self.spec.key_variable
        headers = {"Authorization": f"Bearer {os.environ[variable].strip()}"} if variable else {}
        progress.usage = attrs.evolve(progress.usage, endpoint=self.spec.endpoint)
        base = httpx.URL(self.spec.endpoint)
        path = base.path.rstrip("/").removesuffix("/chat/completions") + "/chat/completions"
        key_fix = f"put a valid key in {variable}" if variable else "set `apiKeyEnv`"
        address_fix = "start the server, or correct `baseUrl`"
        errors = Retries(progress, base.netloc.decode(), key_fix, address_fix)
        idle = self.spec.idle_timeout
        timeout = httpx.Timeout(idle if idle < math.inf else None, connect=_CONNECT_SECONDS)
        try:
            client = open_client(self.spec.endpoint, headers, timeout)
        except UnusableProxy as error:
            raise Failure(str(error), "outage") from None
        async with client:
            return await self._complete(client, base.copy_with(path=path), errors)

    async def _complete(self, client: httpx.AsyncClient, url: httpx.URL, errors: Retries) -> str:
        attempt = 0
        while True:
            attempt += 1
            try:
                return await _read_completion(await self._post(client, url, errors), errors)
            except _Transient as transient:
                failure, wait = transient.failure, transient.failure.retry_after
                if attempt >= _ATTEMPTS or (wait or 0) > _LONGEST_WAIT.get(failure.cause, 0):
                    raise failure from None
                await errors.announce(str(failure))
                with timeout_paused():
                    await trio.sleep(
                        random.uniform(0.2, 0.3) * 2**attempt if wait is None else wait
                    )

    async def _post(self, client: httpx.AsyncClient, url: httpx.URL, errors: Retries) -> bytes:
        turn = errors.progress.turn
        limited = bool(turn.reply_schema) and self._takes_token_limit
        try:
            async with client.stream("POST", url, json=self._request(turn, limited)) as response:
                body = await _read_body(response)
        except httpx.ReadTimeout:
            silence = f"{self.spec.idle_timeout:g} s (the agent's `idleTimeout`)"
            raise Failure(f"{errors.name} was silent for {silence}", "outage") from None
        except NETWORK_ERRORS as error:
            raise _Transient(errors.unreachable(str(error) or type(error).__name__)) from None
        if response.is_success:
            return body
        status = response.status_code
        complaint = f"HTTP {status} {_complaint(body)}".strip()
        if limited and status in (400, 422) and _ABOUT_TOKEN_LIMIT.search(complaint):
            self._takes_token_limit = False  # The model's own limit is lower, or has another name.
            return await self._post(client, url, errors)
        if turn.reply_schema and status >= 500 and _ABOUT_SCHEMA.search(complaint):
            raise BadRequest(f"{errors.name} failed: {complaint}")
        failure = errors.failure(status, complaint, retry_after(response.headers))
        raise _Transient(failure) if is_transient(status, body) else failure

    def _request(self, turn: Turn, limited: bool) -> JsonObject:
        prompt = valid_text(turn.prompt)
        images = [{"type": "image_url", "image_url": {"url": png_url(it)}} for it in turn.images]
        content = [{"type": "text", "text": prompt}, *images] if images else prompt
        messages = [{"role": "user", "content": content}]
        if self.spec.instruction:
            messages.insert(0, {"role": "system", "content": self.spec.instruction})
        request: JsonObject = {
            "model": self.spec.model,
            "messages": messages,
            "stream": True,  # So that a slow model is not a silent one.
            "stream_options": {"include_usage": True},
        }
        if self.spec.effort:
            request["reasoning_effort"] = self.spec.effort
        if schema := turn.reply_schema:
            strict = strict_form(schema)
            form = {"name": "reply", "schema": strict or schema, "strict": bool(strict)}
            request["response_format"] = {"type": "json_schema", "json_schema": form}
        if limited:
            # OpenAI's reasoning models refuse the old name, and other servers ignore the new one.
            name = "max_tokens" if self.spec.base_url else "max_completion_tokens"
            request[name] = reply_token_limit(self.spec.effort)
        return request


async def _read_body(response: httpx.Response) -> bytes:
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        check_size(len(body))
    return bytes(body)


async def _read_completion(body: bytes, errors: Retries) -> str:
    """Join a stream of chunks, or take the whole completion of a server that does not stream."""
    progress, earlier = errors.progress, errors.progress.usage
    whole = parse_object(body)
    events = (parse_object(line[5:]) for line in body.splitlines() if line.startswith(b"data:"))
    words, thoughts, finish = [], [], ""
    for chunk in [whole] if whole else filter(None, events):
        if chunk.get("error"):
            raise _stream_failure(chunk, errors)
        if model := text(chunk, "model"):
            progress.runs_on(model)
        if counts := get(dict, chunk, "usage"):
            await progress.used(add_usage(earlier, _usage(counts, progress.usage.model)))
        for choice in objects(chunk, "choices")[:1]:
            part = choice.get("delta") or choice.get("message")
            words.append(_text_of(part, "content"))
            thoughts.append(text(part, "reasoning_content") or text(part, "reasoning"))
            thoughts += (_text_of(piece, "thinking") for piece in objects(part, "content"))
            finish = "refusal" if text(part, "refusal") else finish or text(choice, "finish_reason")
    if reasoning := "".join(thoughts):
        await progress.note("reasoning", reasoning)
    if answer := "".join(words):
        await progress.note("message", answer)
    if not (finish or words):
        raise Failure(f"{errors.name} sent no complete chat completion; check `baseUrl`")
    if finish in ("", "abort", "error", "insufficient_system_resource"):
        broken = f"{errors.name} broke off its answer: {finish or 'the stream ended'}"
        raise _Transient(Failure(broken, "outage"))
    if finish.lower() not in _COMPLETE:
        raise Failure(f"the model on {errors.name} stopped early: {finish}")
    return answer


def _text_of(holder: Json, key: str) -> str:
    """Text comes as a string or, from Mistral and others, as a list of typed chunks."""
    chunks = (text(it, "text") for it in objects(holder, key) if it.get("type", "text") == "text")
    return text(holder, key) or "".join(chunks)


def _stream_failure(chunk: JsonObject, errors: Retries) -> Exception:
    """The status was 200 before this went wrong, so the error's own code has to do."""
    message, named = _message(chunk), str(chunk["error"])
    status = get(int, chunk, "error", "code") or implied_status(named) or 500
    failure = errors.failure(status, message, stated_wait(message))
    passing = is_transient(status, named.encode()) and failure.cause in _LONGEST_WAIT
    return _Transient(failure) if passing else failure


def _usage(counts: JsonObject, model: str | None) -> Usage:
    details = counts.get("prompt_tokens_details")
    cached, written = get(int, details, "cached_tokens"), get(int, details, "cache_write_tokens")
    tokens_in, tokens_out = get(int, counts, "prompt_tokens"), get(int, counts, "completion_tokens")
    return Usage(tokens_in, tokens_out, cached, written, model=model)


def _message(failure: JsonObject | None) -> str:
    return text(failure, "error", "message") or text(failure, "error") or text(failure, "message")


def _complaint(body: bytes) -> str:
    return _message(parse_object(body)) or title(body.decode(errors="replace"))
