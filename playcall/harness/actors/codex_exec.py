"""The terminal route: Codex tries out a product from a shell, and says how that went."""

import contextlib
import functools
import itertools
import json
import os
import re
import secrets
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import attrs

from playcall.agents.base import Failure, Progress, valid_text
from playcall.agents.codex import events as codex_events
from playcall.agents.contract import Reply, Turn, Usage
from playcall.agents.limits import LimitWaits
from playcall.agents.loose_json import get, text
from playcall.agents.programs.child import Child, open_child
from playcall.agents.programs.confined import logged_in
from playcall.agents.programs.scratch import temporary_folder
from playcall.agents.retries import Retries, stated_wait
from playcall.agents.spec import AgentSpec, Permissions
from playcall.files import Fault, ValidationError
from playcall.harness.actors import agent_setup
from playcall.harness.actors.contract import ActorInput, ActorResult, Setup
from playcall.harness.actors.provider_failures import ending_of, wait_for_reset
from playcall.harness.actors.recorder import Driver, Recorder, record
from playcall.harness.evidence.outcomes import CompletionReason, Ending, HarnessError
from playcall.harness.evidence.trace import ACTIONS, Capabilities, Ids, ModelSettings
from playcall.ports.wire import JsonObject, camel_case
from playcall.supervision.confinement import current_sandbox

KEY = "CODEX_API_KEY"

_KEYS = (KEY, "OPENAI_API_KEY")
_COUNTS = ("commands", "actions", "messages", "terminalEvents")
_VERDICTS: Mapping[str, CompletionReason] = {
    "passed": "goal_satisfied",
    "blocked": "blocked_approval",
    "failed": "gave_up",
}
_MARKER = re.compile(
    r"HUMANISH_ACTOR_VERDICT\s*=\s*(passed|blocked|failed)\s*HUMANISH_ACTOR_NONCE\s*=\s*(\w+)",
    re.IGNORECASE | re.ASCII,
)
_CLOSING = (
    "When you are done, say what happened and what got in your way. Then end with this line, "
    "keeping one of the three words:\n"
    "HUMANISH_ACTOR_VERDICT=<passed|blocked|failed> HUMANISH_ACTOR_NONCE={nonce}"
)


class CodexExec(agent_setup.AgentsActor):
    id = "codex-exec"
    works_through_programs = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._spec = agent_setup.agent_of(setup, "codex")
        self.specs = [self._spec]
        permissions = self._spec.permissions
        if permissions != Permissions(network_access=permissions.network_access):
            message = "codex-exec always runs in a sandbox; only networkAccess can be set"
            raise ValidationError([Fault(("agent", "permissions"), message)])

    @staticmethod
    def capabilities() -> Capabilities:
        return Capabilities(lanes=("terminal",), key_placement="in-sandbox-command-scoped")

    def agents(self) -> Iterable[AgentSpec]:
        return [self._with_key()]

    def obstacles(self) -> Iterable[str]:
        lab = self.setup.lab
        if lab.caps.max_usd is None or lab.caps.max_minutes is None:
            yield "a live run of codex-exec needs `maxUsd` and `maxMinutes` under `scenario.caps`"
        if not self._spec.model:
            yield "`codex exec` does not say which model it used; set `model`, to price its tokens"
        if not self._key():
            yield f"codex-exec needs a key in {' or '.join(_KEYS)}"
        yield from agent_setup.obstacles_of(self.specs, lab, lab.rates)

    def sources(self) -> Iterable[Path]:
        return agent_setup.programs_of(self.specs, self.setup.lab.folder)

    async def run(self, input: ActorInput) -> ActorResult:
        nonce, product = secrets.token_hex(8), self.setup.lab.subject.product
        assert product
        surfaces = "".join(f"\n- {surface}" for surface in product.public_surfaces)
        setting = f"You are trying out {product.name}. Use only its public surfaces:{surfaces}"
        prompt = input.prompt(setting, closing=_CLOSING.format(nonce=nonce))

        async def work(recorder: Recorder) -> Ending:
            if self._key() is None:
                raise HarnessError(f"there is no key in {' or '.join(_KEYS)}", "login")
            with _new_home(self._with_key(), input) as spec:
                waits = LimitWaits()
                for call in itertools.count(1):
                    reply = await _call(spec, recorder, call, prompt)
                    if not await wait_for_reset(recorder, waits, reply):
                        break
            return ending_of(reply) if reply.error else _verdict(recorder.final_message, nonce)

        driver = Driver("codex", "terminal-exec", "terminal", self.capabilities(), _COUNTS)
        return await record(input, driver, work, prompt=prompt)

    def _key(self) -> str | None:
        places = self._spec.env, os.environ
        return next(filter(None, (it.get(name) for it in places for name in _KEYS)), None)

    def _with_key(self) -> AgentSpec:
        """The agent with no credential of this machine but the one key."""
        dropped = (*_KEYS, "HOME", "CODEX_HOME")
        given = {name: value for name, value in self._spec.env.items() if name not in dropped}
        return attrs.evolve(self._spec, clear_env=True, env=given | {KEY: self._key() or ""})


@contextlib.contextmanager
def _new_home(spec: AgentSpec, input: ActorInput) -> Iterator[AgentSpec]:
    if sandbox := current_sandbox():
        with logged_in(spec, sandbox) as inside:
            yield inside
        return
    with temporary_folder(input.cwd.parent) as home:
        (scratch := home / "tmp").mkdir()
        own = {"HOME": str(home), "CODEX_HOME": str(home), "TMPDIR": str(scratch)}
        yield attrs.evolve(spec, env={**spec.env, **own})


def _arguments(spec: AgentSpec, thread: str | None) -> list[str]:
    settings = {
        "approval_policy": "never",
        "model": spec.model,
        "model_reasoning_effort": spec.effort,
        "developer_instructions": spec.instruction,
        "shell_environment_policy.exclude": [KEY],
        "sandbox_workspace_write.network_access": spec.permissions.network_access == "allow",
        # The other participants' workspaces are there.
        "sandbox_workspace_write.exclude_slash_tmp": True,
    }
    rights = "danger-full-access" if current_sandbox() else "workspace-write"
    words = ["exec", "--json", "--skip-git-repo-check", "--sandbox", rights]
    for name, value in settings.items():
        words += [] if value is None else ["-c", f"{name}={json.dumps(value, ensure_ascii=False)}"]
    return [*words, *(["resume", thread] if thread else []), "-"]


async def _call(spec: AgentSpec, recorder: Recorder, call: int, prompt: str) -> Reply:
    """Run Codex once. A later call goes on with the thread that a limit cut short."""
    cwd, thread = recorder.input.cwd, recorder.ids.thread_id if recorder.ids else None
    on_item = functools.partial(recorder.on_item, prefix=f"{call}." if call > 1 else "")
    progress = Progress(Turn(prompt=prompt, cwd=cwd, on_item=on_item), Usage())
    try:
        async with open_child(spec, cwd, _arguments(spec, thread)) as child:
            child.write(valid_text(prompt).encode())
            child.close_input()
            await _follow(child, spec, recorder, progress)
    except Failure as failure:
        return failure.reply(progress)
    return Reply("ok")


async def _follow(child: Child, spec: AgentSpec, recorder: Recorder, progress: Progress) -> None:
    recorder.model_settings = ModelSettings(spec.effort) if spec.effort else None
    recorder.account.open(1, spec.model)  # All tries are one call: Codex gives a thread's total.
    retries = Retries(progress, "Codex", f"check {KEY}", "check the network")
    while True:
        event = await child.receive()
        recorder.count("terminalEvents")
        match event.get("type"):
            case "thread.started":
                recorder.ids = Ids(thread_id=get(str, event, "thread_id"))
            case "item.started" | "item.completed":
                raw = _as_app_server(get(dict, event, "item"))
                if raw["type"] != "error":  # That is a warning of Codex's own.
                    retries.succeeded()
                await _take(raw, recorder, progress, done=event["type"] == "item.completed")
            case "error" if (message := text(event, "message")).startswith("Reconnecting"):
                await retries.retrying_after(message)
            case "turn.failed":
                message = text(event, "error", "message") or "its turn failed"
                status = codex_events.final_status(event.get("error"))
                raise retries.failure(status, message, stated_wait(message))
            case "turn.completed":
                usage = codex_events.usage(_as_app_server(get(dict, event, "usage")))
                recorder.use_or_end(attrs.evolve(usage, model=spec.model), 1, final=True)
                return await child.dismiss()


async def _take(raw: JsonObject, recorder: Recorder, progress: Progress, *, done: bool) -> None:
    if raw.get("type") == "reasoning":
        raw["summary"] = [text(raw, "text")]
    if item := codex_events.item(raw, done=done):
        await progress.emit(item)
        recorder.count("actions", done and item.kind in ACTIONS)
        recorder.count("commands", done and item.kind == "command")
        recorder.count("messages", item.kind == "message")


def _as_app_server(raw: JsonObject | None) -> JsonObject:
    """``codex exec`` says in snake_case what the app server says in camelCase."""
    renamed = {camel_case(key): value for key, value in (raw or {}).items()}
    return renamed | {"type": camel_case(text(raw, "type"))}


def _verdict(message: str, nonce: str) -> Ending:
    verdicts = [word.lower() for word, mark in _MARKER.findall(message) if mark.lower() == nonce]
    if not verdicts:
        return Ending("actor_error", "Codex ended without its verdict line.")
    if len(set(verdicts)) > 1:
        return Ending("actor_error", "Codex gave verdict lines that differ.")
    said = _MARKER.sub("", message).strip()
    return Ending(_VERDICTS[verdicts[-1]], said or f"Codex's verdict is {verdicts[-1]}.")
