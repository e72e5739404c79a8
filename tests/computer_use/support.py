"""An app with no screen, a provider that follows a script, and the vendors' replies."""

import itertools

import trio

from playcall.agents.contract import Usage
from playcall.harness.computer_use import Executor, Observation, Provider, Turn, actions
from tests.browser.support import EXAMPLE, participate, write_lab
from tests.support.fake_model import HttpError

PERSONA = str(EXAMPLE / "personas/hurried-gardener.yaml")
USAGE = Usage(1000, 100, model="gpt-5.6-sol")
REPORT = {"summary": "I joined.", "frictionReports": ["The button is dull."]}
CLICK, WAIT = actions.Click(10, 20), actions.Wait()
HANG = object()

_ids = itertools.count(1)


async def play(step):
    if step is HANG:
        await trio.sleep_forever()
    if isinstance(step, Exception):
        raise step
    return step


class Counter(Executor):
    """Counts left clicks. ``faults`` and ``sights`` say what the next calls do instead."""

    def __init__(self, *, faults=(), sights=(), frame=None):
        self.faults, self.sights, self.frame = iter(faults), iter(sights), frame
        self.done, self.closed = [], False

    async def observe(self):
        state = {"clicks": self.done.count(CLICK), "private": "the-apps-own-state"}
        usual = Observation(app_state=state, screenshot=self.frame)
        return await play(next(self.sights, None)) or usual

    async def execute(self, action):
        await play(next(self.faults, None))
        self.done.append(action)

    async def close(self):
        self.closed = True


class Script(Provider):
    def __init__(self, turns):
        self.turns, self.requests, self.closed = iter(turns), [], False

    async def next_turn(self, request):
        self.requests.append(request)
        return await play(next(self.turns))

    async def close(self):
        self.closed = True


class Talkative(Script):
    async def debrief(self, request):
        return await self.next_turn(request)


def do(*batch, **more):
    return Turn(actions=batch, usage=USAGE, **more)


def say(message, **more):
    return Turn(message=message, usage=USAGE, **more)


async def run_loop(folder, provider, executor=None, *, actor=None, policies=None, **given):
    """The trace of one participant. With no ``provider``, the actor uses its own."""
    entry = {"type": "openai-computer-use", **(actor or {})}
    lab = write_lab(folder, None, entry, policies=policies or {})
    supplied = {"executor": lambda input: executor or Counter()}
    if provider is not None:
        provider = provider if isinstance(provider, Provider) else Script(provider)
        supplied["provider"] = lambda input: provider
    return (await participate(lab, supplied, **given)).trace


def ending(trace):
    return trace.completion_reason, trace.stop_cause


def after_clicks(count):
    return {"stopWhen": {"any": [{"appStatePathEquals": {"path": "clicks", "equals": count}}]}}


def response(*output, **more):
    """A reply of OpenAI's Responses API."""
    details = {"cached_tokens": 400, "cache_write_tokens": 100}
    usage = {"input_tokens": 1000, "output_tokens": 50, "input_tokens_details": details}
    usage |= {"total_tokens": 1050, "output_tokens_details": {"reasoning_tokens": 10}}
    body = {"id": f"resp_{next(_ids)}", "status": "completed", "output": output, "usage": usage}
    return HttpError(200, body=body | more)


def computer_call(*batch, checks=()):
    ids = {"id": f"cu_{next(_ids)}", "call_id": f"call_{next(_ids)}", "status": "completed"}
    return {"type": "computer_call", **ids, "actions": batch, "pending_safety_checks": checks}


def output_text(text):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    ids = {"id": f"msg_{next(_ids)}", "status": "completed"}
    return {"type": "message", **ids, "role": "assistant", "content": content}


def message(*content, stop_reason=None):
    """A reply of Anthropic's Messages API."""
    blocks = [{"type": "text", "text": it} if isinstance(it, str) else it for it in content]
    usual = "tool_use" if blocks and blocks[-1]["type"] == "tool_use" else "end_turn"
    usage = {"input_tokens": 500, "output_tokens": 50}
    usage |= {"cache_read_input_tokens": 400, "cache_creation_input_tokens": 100}
    body = {"id": f"msg_{next(_ids)}", "type": "message", "role": "assistant", "model": "claude"}
    body |= {"content": blocks, "stop_reason": stop_reason or usual, "usage": usage}
    return HttpError(200, body=body)


def tool_use(name, **given):
    ids = {"id": f"toolu_{next(_ids)}", "toolset_name": "computer", "caller": {"type": "direct"}}
    return {"type": "tool_use", **ids, "name": name, "input": given}
