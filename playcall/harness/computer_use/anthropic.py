"""Anthropic's computer toolset, through the Messages API."""

import json
from collections import deque
from collections.abc import Iterator, Mapping

import attrs

from playcall.agents.claude.events import anthropic_usage, png_block
from playcall.agents.loose_json import get, number, objects, text
from playcall.agents.programs.framing import parse_object
from playcall.harness.computer_use import debrief
from playcall.harness.computer_use.actions import Action, parse_action
from playcall.harness.computer_use.ports import Interruption, Request, Turn, UnusableReply
from playcall.harness.computer_use.vendor import Refusal, Vendor, VendorProvider
from playcall.harness.evidence.trace import ModelSettings
from playcall.ports.wire import JsonObject

ANTHROPIC = Vendor("Anthropic", "https://api.anthropic.com")

_MAX_TOKENS = 8192
_NO_SUCH_ACTION = (
    *("cursor_position", "hold_key", "left_mouse_down"),
    *("left_mouse_up", "triple_click", "zoom"),
)
_TOOLSET = {
    "type": "computer_toolset_20260801",
    "configs": {name: {"enabled": False} for name in _NO_SUCH_ACTION},
}
_INTERRUPTIONS: Mapping[str, Interruption | None] = {
    "end_turn": None,
    "tool_use": None,
    "max_tokens": "output_limit",
    "model_context_window_exceeded": "token_limit",
    "pause_turn": "incomplete",
    "refusal": "refused_prompt",
}
_DIRECTIONS = {"up": (0, -1), "down": (0, 1), "left": (-1, 0), "right": (1, 0)}
_PIXELS_PER_NOTCH = 100
_MAX_REPEAT = 100

# A request is limited in images and bytes, and the model's thinking is void if what came before
# it is edited. So a long conversation is not trimmed: a new one starts from a recap.
_MAX_FRAMES, _MAX_FRAME_BYTES = 50, 16_000_000
_RECAP_ENTRIES = 200


class AnthropicProvider(VendorProvider):
    id = "anthropic-messages-cu"

    def __init__(self, model: str, settings: ModelSettings) -> None:
        self._effort = settings.reasoning_effort
        self._max_tokens = settings.max_output_tokens or _MAX_TOKENS
        self.version, self.model_settings = model, ModelSettings(self._effort, self._max_tokens)
        headers = {"x-api-key": ANTHROPIC.key, "anthropic-version": "2023-06-01"}
        super().__init__(ANTHROPIC, "/v1/messages", headers)
        self._messages: list[JsonObject] = []
        self._frame_sizes: list[int] = []
        self._pending: list[tuple[JsonObject, bool]] = []
        """The last calls, and whether each was understood."""
        self._recap: deque[str] = deque(maxlen=_RECAP_ENTRIES)
        self._pointer: object = [0, 0]

    async def next_turn(self, request: Request) -> Turn:
        if len(self._frame_sizes) >= _MAX_FRAMES or sum(self._frame_sizes) > _MAX_FRAME_BYTES:
            self._messages, self._frame_sizes, self._pending = [], [], []
        body = self._body(request, request.context_hint)
        try:
            reply = await self.post(body)
        except Refusal as refusal:
            if refusal.status == 413 or "prompt is too long" in refusal.complaint:
                return Turn(interruption="token_limit")
            raise
        self._messages = [*body["messages"], {"role": "assistant", "content": reply.get("content")}]
        self._frame_sizes.append(len(request.observation.screenshot or b""))
        return self._turn(reply)

    async def debrief(self, request: Request) -> Turn:
        body = self._body(request, debrief.QUESTION)
        body["tool_choice"] = {"type": "none"}
        body["output_config"]["format"] = {"type": "json_schema", "schema": debrief.SCHEMA}
        turn = self._turn(await self.post(body, retry=False))
        return attrs.evolve(turn, closing_report=parse_object((turn.message or "").encode()))

    def _body(self, request: Request, words: str | None) -> JsonObject:
        content = list(self._content(request.observation.screenshot or b"", words))
        return {
            "model": self.version,
            "max_tokens": self._max_tokens,
            "system": request.instructions,
            "tools": [_TOOLSET],
            "output_config": {"effort": self._effort},
            "cache_control": {"type": "ephemeral"},
            "messages": [*self._messages, {"role": "user", "content": content}],
        }

    def _content(self, png: bytes, words: str | None) -> Iterator[JsonObject]:
        """Answer each call. There is one frame, taken after the last of them."""
        image, shown = png_block(png), False
        for call, understood in self._pending:
            shown = call is self._pending[-1][0] and call.get("name") == "screenshot"
            said = "Received; see the next screenshot." if understood else "Not a valid action."
            yield {
                "type": "tool_result",
                "tool_use_id": call.get("id"),
                **({"toolset_name": call["toolset_name"]} if call.get("toolset_name") else {}),
                "content": [image if shown else {"type": "text", "text": said}],
                "is_error": not understood,
            }
        if not self._messages:
            so_far = "\n".join(["What you did most recently:", *self._recap, "Go on."])
            yield {"type": "text", "text": so_far if self._recap else "This is your screen. Begin."}
        if not shown:
            yield image
        if words:
            yield {"type": "text", "text": words}

    def _turn(self, reply: JsonObject) -> Turn:
        usage = attrs.evolve(anthropic_usage(reply.get("usage")), model=self.version)
        if interruption := _INTERRUPTIONS.get(text(reply, "stop_reason"), "unexpected_status"):
            return Turn(usage=usage, interruption=interruption)
        blocks = objects(reply, "content")
        calls = [block for block in blocks if block.get("type") == "tool_use"]
        batches = [
            self._actions(text(call, "name"), get(dict, call, "input") or {}) for call in calls
        ]
        if calls and not any(batches):
            raise UnusableReply("the model called the computer with no action that is known", usage)
        self._pending = list(zip(calls, map(bool, batches), strict=True))
        message, thinking = (
            "\n".join(filter(None, (text(block, key) for block in blocks)))
            for key in ("text", "thinking")
        )
        self._recap += [message] if message else []
        self._recap += (f"{call.get('name')} {json.dumps(call.get('input'))}" for call in calls)
        return Turn(
            actions=[action for batch in batches for action in batch],
            response_id=get(str, reply, "id"),
            reasoning=thinking,
            message=message,
            usage=usage,
        )

    def _actions(self, name: str, given: JsonObject) -> list[Action]:
        self._pointer = given.get("coordinate") or self._pointer
        keys = [chord] if (chord := text(given, "text")) else []
        at, times = {**_point(self._pointer), "heldKeys": keys}, 1
        ours: JsonObject
        match name:
            case "left_click" | "right_click" | "middle_click":
                ours = {"kind": "click", "button": name.removesuffix("_click"), **at}
            case "double_click" | "mouse_move":
                ours = {"kind": name.removeprefix("mouse_"), **at}
            case "left_click_drag":
                path = [_point(given.get("start_coordinate")), at]
                ours = {"kind": "drag", "path": path, "heldKeys": keys}
            case "scroll" if way := _DIRECTIONS.get(text(given, "scroll_direction")):
                pixels = (number(given, "scroll_amount") or 0) * _PIXELS_PER_NOTCH
                ours = {"kind": "scroll", "dx": way[0] * pixels, "dy": way[1] * pixels, **at}
            case "key":
                ours, times = {"kind": "keypress", "keys": keys}, get(int, given, "repeat") or 1
            case "wait":
                ours = {"kind": "wait", "ms": (number(given, "duration") or 0) * 1000}
            case "type" | "screenshot":
                ours = {"kind": name, "text": given.get("text")}
            case _:
                return []
        return [action] * min(times, _MAX_REPEAT) if (action := parse_action(ours)) else []


def _point(pair: object) -> JsonObject:
    return dict(zip("xy", pair, strict=False)) if isinstance(pair, list) else {}
