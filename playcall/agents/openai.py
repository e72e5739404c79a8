"""Any OpenAI-compatible chat endpoint. It has no tools and no memory."""

import math
import os
import random
import re

import attrs
import httpx

from playcall.agents import http
from playcall.agents.base import Adapter, BadRequest, Failure, Progress, png_url, title, valid_text
from playcall.agents.contract import Turn, Usage
from playcall.agents.cost.tokens import add_usage
from playcall.agents.loose_json import get, objects, text
from playcall.agents.programs.executable import why_keyless
from playcall.agents.programs.framing import check_size, parse_object
from playcall.agents.retries import Retries, implied_status, stated_wait
from playcall.agents.strict_schema import reply_token_limit, strict_form
from playcall.ports.wire import Json, JsonObject

_ATTEMPTS = 3
_CONNECT_SECONDS = 5.0
# The caller waits out a longer limit, where it can say so and survive a restart.
_LONGEST_WAIT = {"rate_limit": 5.0, "outage": 120.0}
# Servers spell a natural end in several ways. Any other reason means a part of an answer.
_COMPLETE = ("stop", "eos", "eos_token", "end_turn", "stop_sequence")
_ABOUT_TOKEN_LIMIT = re.compile(r"max_(completion_|new_)?tokens|in the completion")
_ABOUT_SCHEMA = re.compile(r"schema|grammar|response_format", re.IGNORECASE)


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
        retries = Retries(progress, base.netloc.decode(), key_fix, address_fix)
        idle = self.spec.idle_timeout
        timeout = httpx.Timeout(idle if idle < math.inf else None, connect=_CONNECT_SECONDS)
        try:
            client = http.open_client(self.spec.endpoint, headers, timeout)
        except http.UnusableProxy as error:
            raise Failure(str(error), "outage") from None
        url = base.copy_with(path=path)

        async def complete() -> str:
            return await _read_completion(await self._post(client, url, retries), retries)

        async with client:
            return await http.with_retries(complete, _pause, retries.announce)

    async def _post(self, client: httpx.AsyncClient, url: httpx.URL, retries: Retries) -> bytes:
        turn = retries.progress.turn
        limited = bool(turn.reply_schema) and self._takes_token_limit
        try:
            async with client.stream("POST", url, json=self._request(turn, limited)) as response:
                body = await _read_body(response)
        except httpx.ReadTimeout:
            silence = f"{self.spec.idle_timeout:g} s (the agent's `idleTimeout`)"
            raise Failure(f"{retries.name} was silent for {silence}", "outage") from None
        except http.NETWORK_ERRORS as error:
            raise http.Transient(retries.unreachable(str(error) or type(error).__name__)) from None
        if response.is_success:
            return body
        status = response.status_code
        complaint = f"HTTP {status} {_complaint(body)}".strip()
        if limited and status in (400, 422) and _ABOUT_TOKEN_LIMIT.search(complaint):
            self._takes_token_limit = False  # The model's own limit is lower, or has another name.
            return await self._post(client, url, retries)
        if turn.reply_schema and status >= 500 and _ABOUT_SCHEMA.search(complaint):
            raise BadRequest(f"{retries.name} failed: {complaint}")
        failure = retries.failure(status, complaint, http.retry_after(response.headers))
        raise http.Transient(failure) if http.is_transient(status, body) else failure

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


def _pause(failure: Failure, attempt: int) -> float | None:
    wait = failure.retry_after
    if attempt >= _ATTEMPTS or (wait or 0) > _LONGEST_WAIT.get(failure.cause, 0):
        return None
    return random.uniform(0.2, 0.3) * 2**attempt if wait is None else wait


async def _read_body(response: httpx.Response) -> bytes:
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        check_size(len(body))
    return bytes(body)


async def _read_completion(body: bytes, retries: Retries) -> str:
    """Join a stream of chunks, or take the whole completion of a server that does not stream."""
    progress, earlier = retries.progress, retries.progress.usage
    whole = parse_object(body)
    events = (parse_object(line[5:]) for line in body.splitlines() if line.startswith(b"data:"))
    words, thoughts, finish = [], [], ""
    for chunk in [whole] if whole else filter(None, events):
        if chunk.get("error"):
            raise _stream_failure(chunk, retries)
        if model := text(chunk, "model"):
            progress.runs_on(model)
        if counts := get(dict, chunk, "usage"):
            usage = openai_usage(counts, "prompt_tokens", "completion_tokens", progress.usage.model)
            await progress.used(add_usage(earlier, usage))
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
        raise Failure(f"{retries.name} sent no complete chat completion; check `baseUrl`")
    if finish in ("", "abort", "error", "insufficient_system_resource"):
        broken = f"{retries.name} broke off its answer: {finish or 'the stream ended'}"
        raise http.Transient(Failure(broken, "outage"))
    if finish.lower() not in _COMPLETE:
        raise Failure(f"the model on {retries.name} stopped early: {finish}")
    return answer


def _text_of(holder: Json, key: str) -> str:
    """Text comes as a string or, from Mistral and others, as a list of typed chunks."""
    chunks = (text(it, "text") for it in objects(holder, key) if it.get("type", "text") == "text")
    return text(holder, key) or "".join(chunks)


def _stream_failure(chunk: JsonObject, retries: Retries) -> Exception:
    """The status was 200 before this went wrong, so the error's own code has to do."""
    message, named = _message(chunk), str(chunk["error"])
    status = get(int, chunk, "error", "code") or implied_status(named) or 500
    failure = retries.failure(status, message, stated_wait(message))
    passing = http.is_transient(status, named.encode()) and failure.cause in _LONGEST_WAIT
    return http.Transient(failure) if passing else failure


def openai_usage(counts: Json, sent: str, received: str, model: str | None) -> Usage:
    """Read token counts. Each of OpenAI's APIs has its own keys for ``sent`` and ``received``."""
    cached = get(int, counts, f"{sent}_details", "cached_tokens")
    written = get(int, counts, f"{sent}_details", "cache_write_tokens")
    return Usage(get(int, counts, sent), get(int, counts, received), cached, written, model=model)


def _message(failure: JsonObject | None) -> str:
    return text(failure, "error", "message") or text(failure, "error") or text(failure, "message")


def _complaint(body: bytes) -> str:
    return _message(parse_object(body)) or title(body.decode(errors="replace"))
