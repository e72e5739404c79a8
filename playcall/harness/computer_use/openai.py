"""OpenAI's computer tool, through the Responses API."""

import re
from collections.abc import Iterator

import attrs

from playcall.agents.base import png_url
from playcall.agents.loose_json import get, objects, text
from playcall.agents.openai import openai_usage
from playcall.agents.programs.framing import parse_object
from playcall.harness.computer_use import debrief
from playcall.harness.computer_use.actions import Action, Keypress, parse_action
from playcall.harness.computer_use.ports import (
    Interruption,
    Request,
    SafetyCheck,
    Turn,
    UnusableReply,
)
from playcall.harness.computer_use.vendor import Refusal, Vendor, VendorProvider
from playcall.harness.evidence.trace import ModelSettings
from playcall.ports.wire import JsonObject

OPENAI = Vendor("OpenAI", "https://api.openai.com/v1")

_SHORT_REPLY = 1024
_HISTORY_KEYS = {"back": "LEFT", "forward": "RIGHT"}
_KEEPS_NOTHING = re.compile("zero.data.retention|previous.response")
_REPORT_FORMAT = {
    "type": "json_schema",
    "name": "participant_closing_report",
    "strict": True,
    "schema": debrief.SCHEMA,
}


class OpenAiProvider(VendorProvider):
    id = "openai-responses-cu"

    def __init__(self, model: str, settings: ModelSettings) -> None:
        self.version, self.model_settings, self._settings = model, settings, settings
        super().__init__(OPENAI, "/responses", {"Authorization": f"Bearer {OPENAI.key}"})
        self._history: list[JsonObject] = []
        """The whole conversation, in case the account turns out to keep none of it."""
        self._pending: list[JsonObject] = []
        self._stateless = False
        self._summaries = True

    async def next_turn(self, request: Request) -> Turn:
        new = list(self._input(request, request.context_hint))
        while True:
            try:
                reply = await self.post(self._body(request, new, not self._history))
                break
            except Refusal as refusal:
                if refusal.code == "invalid_prompt":
                    return Turn(interruption="refused_prompt")
                if refusal.code == "context_length_exceeded":
                    return Turn(interruption="token_limit")
                if not self._adapt(refusal):
                    raise
        self._history += [*new, *objects(reply, "output")]
        self._pending = _items(reply, "computer_call")
        return self._turn(reply)

    @property
    def can_debrief(self) -> bool:
        return not self._stateless

    async def debrief(self, request: Request) -> Turn:
        body = self._body(request, list(self._input(request, debrief.QUESTION)), short=True)
        body |= {"tool_choice": "none", "text": {"format": _REPORT_FORMAT}}
        turn = self._turn(await self.post(body, retry=False))
        return attrs.evolve(turn, closing_report=parse_object((turn.message or "").encode()))

    def _adapt(self, refusal: Refusal) -> bool:
        """Give up, for good, a feature that this account lacks. Return whether that may help."""
        before = self._stateless, self._summaries
        if refusal.status == 400:
            self._stateless |= bool(_KEEPS_NOTHING.search(refusal.complaint))
            self._summaries &= not re.search("reasoning.summar", refusal.complaint)
        return before != (self._stateless, self._summaries)

    def _input(self, request: Request, words: str | None) -> Iterator[JsonObject]:
        image = png_url(request.observation.screenshot or b"")
        if not self._history:
            opening = {"type": "input_text", "text": "This is your screen. Begin."}
            picture = {"type": "input_image", "image_url": image, "detail": "original"}
            yield {"role": "user", "content": [opening, picture]}
        accepted = {check.id for check in request.acknowledged_safety_checks}
        for call in self._pending:
            checks = [
                it for it in objects(call, "pending_safety_checks") if it.get("id") in accepted
            ]
            yield {
                "type": "computer_call_output",
                "call_id": call.get("call_id"),
                "output": {"type": "computer_screenshot", "image_url": image, "detail": "original"},
                **({"acknowledged_safety_checks": checks} if checks else {}),
            }
        if words:
            yield {"role": "user", "content": [{"type": "input_text", "text": words}]}

    def _body(self, request: Request, new: list[JsonObject], short: bool) -> JsonObject:
        summary = {"summary": "auto"} if self._summaries else {}
        body: JsonObject = {
            "model": self.version,
            "instructions": request.instructions,
            "tools": [{"type": "computer"}],
            "truncation": "auto",
            "reasoning": {"effort": self._settings.reasoning_effort, **summary},
            "input": new,
        }
        if limits := [*filter(None, (self._settings.max_output_tokens, short and _SHORT_REPLY))]:
            body["max_output_tokens"] = min(limits)
        if self._stateless:
            body |= {"input": [*self._history, *new], "store": False}
            body["include"] = ["reasoning.encrypted_content"]
        elif request.previous_response_id:
            body["previous_response_id"] = request.previous_response_id
        return body

    def _turn(self, reply: JsonObject) -> Turn:
        usage = openai_usage(reply.get("usage"), "input_tokens", "output_tokens", self.version)
        parts = [part for item in _items(reply, "message") for part in objects(item, "content")]
        if interruption := _interruption(reply, parts):
            return Turn(usage=usage, interruption=interruption)
        calls = _items(reply, "computer_call")
        batches = [list(filter(None, map(_action, _listed(call)))) for call in calls]
        if not all(batches):
            raise UnusableReply("the model called the computer with no action that is known", usage)
        summaries = [part for it in _items(reply, "reasoning") for part in objects(it, "summary")]
        return Turn(
            actions=[action for batch in batches for action in batch],
            pending_safety_checks=[
                SafetyCheck(text(check, "id"), get(str, check, "code"), get(str, check, "message"))
                for call in calls
                for check in objects(call, "pending_safety_checks")
            ],
            response_id=get(str, reply, "id"),
            reasoning="\n".join(text(part, "text") for part in summaries),
            message="\n".join(text(part, "text") for part in parts),
            usage=usage,
        )


def _items(reply: JsonObject, kind: str) -> list[JsonObject]:
    return [item for item in objects(reply, "output") if item.get("type") == kind]


def _interruption(reply: JsonObject, parts: list[JsonObject]) -> Interruption | None:
    if text(reply, "error", "code") == "invalid_prompt" or any("refusal" in it for it in parts):
        return "refused_prompt"
    match reply.get("status"), text(reply, "incomplete_details", "reason"):
        case "completed", _:
            return None
        case "incomplete", "max_output_tokens":
            return "output_limit"
        case "incomplete", "content_filter":
            return "refused_prompt"
        case "incomplete", _:
            return "incomplete"
    return "unexpected_status"


def _listed(call: JsonObject) -> list[JsonObject]:
    return objects(call, "actions") or [get(dict, call, "action") or {}]


def _action(given: JsonObject) -> Action | None:
    button = text(given, "button")
    if arrow := _HISTORY_KEYS.get(button):
        return Keypress(("ALT", arrow))
    ours = {
        "kind": given.get("type"),
        "button": "middle" if button == "wheel" else button or None,
        "dx": given.get("scroll_x"),
        "dy": given.get("scroll_y"),
        "heldKeys": given.get("keys"),
    }
    return parse_action(given | ours)
