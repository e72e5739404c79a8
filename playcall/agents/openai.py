"""Any OpenAI-compatible chat endpoint. It has no tools and no memory."""

import itertools
import math
import os
import random

import httpx
import trio

from playcall.agents.base import Adapter, Failure, Progress, png_url, title, valid_text
from playcall.agents.contract import Turn, Usage
from playcall.agents.framing import check_size, parse_object
from playcall.agents.http import is_transient, retry_after, tls
from playcall.agents.launch import why_keyless
from playcall.agents.retries import Retries
from playcall.agents.shapes import get, objects, text
from playcall.ports.wire import JsonObject

_DEFAULT_URL = "https://api.openai.com/v1"
_ATTEMPTS = 3
_CONNECT_SECONDS = 5.0
_LONGEST_WAIT = 5.0
"""A longer wait is left to the caller, who can keep it out of the step's timeout."""


class OpenAi(Adapter):
    conversational = False

    async def work(self, progress: Progress) -> str:
        if problem := why_keyless(self.spec):
            raise Failure(problem, "login")
        variable = self.spec.key_variable
        headers = {"Authorization": f"Bearer {os.environ[variable].strip()}"} if variable else {}
        base = httpx.URL(self.spec.base_url or _DEFAULT_URL)
        path = base.path.rstrip("/").removesuffix("/chat/completions") + "/chat/completions"
        key_fix = f"put a valid key in {variable}" if variable else "set `apiKeyEnv`"
        address_fix = "start the server, or correct `baseUrl`"
        errors = Retries(progress, base.netloc.decode(), key_fix, address_fix)
        idle = self.spec.idle_timeout
        timeout = httpx.Timeout(idle if idle < math.inf else None, connect=_CONNECT_SECONDS)
        async with httpx.AsyncClient(headers=headers, timeout=timeout, verify=tls()) as client:
            body = await self._post(client, base.copy_with(path=path), errors)
        return await _read_completion(body, errors)

    async def _post(self, client: httpx.AsyncClient, url: httpx.URL, errors: Retries) -> bytes:
        request = self._request(errors.progress.turn)
        for attempt in itertools.count(1):
            wait = None
            try:
                async with client.stream("POST", url, json=request) as response:
                    body = await _read_body(response)
            except httpx.ReadTimeout:
                silence = f"{self.spec.idle_timeout:g} s (the agent's `idleTimeout`)"
                raise Failure(f"{errors.name} was silent for {silence}", "outage") from None
            except httpx.HTTPError as error:
                failure = errors.unreachable(str(error) or type(error).__name__)
            else:
                if response.is_success:
                    break
                status, wait = response.status_code, retry_after(response.headers)
                failure = errors.failure(status, f"HTTP {status} {_complaint(body)}".strip(), wait)
                if not is_transient(status, body):
                    raise failure
            if attempt == _ATTEMPTS or (wait or 0) > _LONGEST_WAIT:
                raise failure
            await errors.progress.note("notice", f"Retrying: {failure}")
            await trio.sleep(random.uniform(0.2, 0.3) * 2**attempt if wait is None else wait)
        return body

    def _request(self, turn: Turn) -> JsonObject:
        prompt = valid_text(turn.prompt)
        images = [{"type": "image_url", "image_url": {"url": png_url(it)}} for it in turn.images]
        content = [{"type": "text", "text": prompt}, *images] if images else prompt
        messages = [{"role": "user", "content": content}]
        if self.spec.instruction:
            messages.insert(0, {"role": "system", "content": self.spec.instruction})
        return {
            "model": self.spec.model,
            "messages": messages,
            "stream": True,  # So that a slow model is not a silent one.
            "stream_options": {"include_usage": True},
            **({"reasoning_effort": self.spec.effort} if self.spec.effort else {}),
        }


async def _read_body(response: httpx.Response) -> bytes:
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        check_size(len(body))
    return bytes(body)


async def _read_completion(body: bytes, errors: Retries) -> str:
    """Join a stream of chunks, or take the whole completion of a server that does not stream."""
    progress = errors.progress
    whole = parse_object(body)
    events = (parse_object(line[5:]) for line in body.splitlines() if line.startswith(b"data:"))
    words, thoughts, finish = [], [], ""
    for chunk in [whole] if whole else filter(None, events):
        if chunk.get("error"):
            raise errors.failure(get(int, chunk, "error", "code"), _message(chunk))
        if model := text(chunk, "model"):
            progress.runs_on(model)
        if counts := get(dict, chunk, "usage"):
            await progress.used(_usage(counts))
        for choice in objects(chunk, "choices")[:1]:
            part = choice.get("delta") or choice.get("message")
            words.append(text(part, "content"))
            thoughts.append(text(part, "reasoning_content") or text(part, "reasoning"))
            finish = "refusal" if text(part, "refusal") else finish or text(choice, "finish_reason")
    if reasoning := "".join(thoughts):
        await progress.note("reasoning", reasoning)
    if answer := "".join(words):
        await progress.note("message", answer)
    if not finish:
        raise Failure(f"{errors.name} sent no complete chat completion; check `baseUrl`")
    if finish in ("length", "content_filter", "refusal", "tool_calls", "error"):
        raise Failure(f"the model on {errors.name} stopped early: {finish}")
    return answer


def _usage(counts: JsonObject) -> Usage:
    cached = get(int, counts, "prompt_tokens_details", "cached_tokens")
    tokens_in, tokens_out = get(int, counts, "prompt_tokens"), get(int, counts, "completion_tokens")
    return Usage(tokens_in, tokens_out, cached)


def _message(failure: JsonObject | None) -> str:
    return text(failure, "error", "message") or text(failure, "error") or text(failure, "message")


def _complaint(body: bytes) -> str:
    return _message(parse_object(body)) or title(body.decode(errors="replace"))
