"""The executable steps of a ``humanish.scenario.v1`` file."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, Literal, TypeAlias
from urllib.parse import urljoin

import attrs

from playcall.files import REST, Document, Fault, KeyPath, did_you_mean
from playcall.harness.browser.keys import playwright_keys
from playcall.harness.browser.urls import ON_LOOPBACK, is_loopback
from playcall.ports.wire import camel_case

Verb: TypeAlias = Literal[
    "goto", "fill", "click", "press", "assertText", "waitForText", "waitForSelector"
]

DEFAULT_VALUE = "synthetic.user@example.test"
_MAX_ID = 80
_VERBS: Mapping[str, Verb] = {
    **dict.fromkeys(("goto", "open", "navigate"), "goto"),
    **dict.fromkeys(("fill", "type"), "fill"),
    "click": "click",
    "press": "press",
    **dict.fromkeys(("asserttext", "expecttext"), "assertText"),
    "waitfortext": "waitForText",
    "waitforselector": "waitForSelector",
}


@attrs.frozen(kw_only=True)
class Expectation:
    state_changed: bool = False
    text: str | None = None
    selector_visible: str | None = None
    url_includes: str | None = None


@attrs.frozen(kw_only=True)
class Step:
    id: str
    label: str
    verb: Verb
    url: str
    """Where a ``goto`` goes. For any other step, the start of the scenario."""
    selector: str | None
    value: str
    """What is typed, the keys that are pressed, or the text that is waited for."""
    expect: Expectation


@attrs.frozen(kw_only=True)
class _StepKeys:
    action: str | None = None
    id: str | int | None = None
    name: str | None = None
    label: str | None = None
    description: str | None = None
    path: str | None = None
    selector: str | None = None
    value: str | None = None
    key: str | None = None
    expect: Expectation | str | None = None
    expectation: Expectation | str | None = None


@attrs.frozen(kw_only=True)
class _OuterStepKeys(_StepKeys):
    browser: _StepKeys | None = None

    @property
    def is_prose(self) -> bool:
        return not (self.browser or self.action or self.selector or self.path or self.expect)


@attrs.frozen(kw_only=True)
class _BrowserKeys:
    start_path: str = "/"
    steps: tuple[_OuterStepKeys, ...] = ()


@attrs.frozen(kw_only=True)
class _ScenarioKeys:
    browser: _BrowserKeys = _BrowserKeys()
    steps: tuple[_OuterStepKeys, ...] = ()
    others: Mapping[str, Any] = attrs.field(factory=dict, metadata=REST)


def read_steps(document: Document, app_url: str) -> tuple[Step, ...]:
    """Return the steps of a scenario, with their addresses resolved against ``app_url``.

    Raises:
        ValidationError: A step is malformed or leaves loopback, or none is executable.
    """
    keys = attrs.evolve(document, data=_in_camel_case(document.data)).structure(
        _ScenarioKeys, keys="camel"
    )
    listed = keys.browser.steps or keys.steps
    place: KeyPath = ("browser", "steps") if keys.browser.steps else ("steps",)
    start = _resolve(app_url, keys.browser.start_path)
    faults = [] if start else [Fault(("browser", "startPath"), f"must lead to {ON_LOOPBACK}")]
    if keys.browser.steps and not all(step.is_prose for step in keys.steps):
        faults.append(Fault(("steps",), "would never run", "move them to `browser.steps`"))
    steps: dict[str, Step] = {}
    for index, outer in enumerate(listed):
        own = outer.browser or outer
        if outer.is_prose and not keys.browser.steps:
            continue
        here = (*place, index, *(("browser",) if outer.browser else ()))
        if (verb := _VERBS.get(re.sub(r"[-_\s]", "", own.action or "").lower())) is None:
            message = f"{own.action!r} is not an action" if own.action else "is missing"
            hint = did_you_mean(own.action or "", dict.fromkeys(_VERBS.values()))
            faults.append(Fault((*here, "action"), message, hint))
            continue
        label = outer.name or outer.label or own.label or own.name or f"Step {index + 1}"
        name = _token(str(outer.id or own.id or "")) or _token(f"step-{index + 1:02}-{label}")
        if name in steps:  # An item of a trace replaces an earlier one with its id.
            name = f"{name[: _MAX_ID - 10]}-step-{index + 1}"
        expect = own.expect or own.expectation or outer.expect or Expectation()
        expect = Expectation(text=expect.strip()) if isinstance(expect, str) else expect
        typed = DEFAULT_VALUE if own.value is None else own.value
        chord = _chord(own.key or own.value) if verb == "press" else None
        if own.key and not chord:
            message = f"{own.key!r} is not a key" if verb == "press" else "is for `press`"
            faults.append(Fault((*here, "key"), message, "as in Enter, Tab or Control+A"))
        if verb == "press" and not chord:
            verb = "click"
        steps[name] = step = Step(
            id=name,
            label=label,
            verb=verb,
            url=_resolve(app_url, own.path) if own.path and verb == "goto" else start or app_url,
            selector=own.selector,
            value=typed if verb in ("fill", "click") else chord or expect.text or own.value or "",
            expect=expect,
        )
        faults += (fault.under(*here) for fault in _faults_of(step))
    if not steps and not faults:
        faults.append(Fault((), "has no step to execute", "list them under `browser.steps`"))
    document.refuse(faults)
    return tuple(steps.values())


def _faults_of(step: Step) -> Iterator[Fault]:
    if step.verb in ("fill", "waitForSelector") and not step.selector:
        yield Fault((), f"{step.verb} needs a `selector`", "quote one that starts with #")
    if step.verb in ("assertText", "waitForText") and not step.value:
        yield Fault((), f"{step.verb} needs `expect.text` or `value`")
    if not step.url:
        yield Fault(("path",), f"must lead to {ON_LOOPBACK}")


def _chord(name: str | None) -> str | None:
    try:
        return "+".join(playwright_keys([name])) if name else None
    except ValueError:
        return None


def _resolve(app_url: str, path: str) -> str:
    """The address of a path, or nothing if it is not on loopback."""
    try:
        url = urljoin(app_url, path.replace("\\", "/"))
    except ValueError:
        return ""
    return url if is_loopback(url) else ""


def _token(text: str) -> str:
    return re.sub(r"[^a-z0-9_.-]+", "-", text.lower()).strip("-")[:_MAX_ID]


def _in_camel_case(data: Any) -> Any:
    if isinstance(data, list):
        return [_in_camel_case(item) for item in data]
    if isinstance(data, dict):
        return {camel_case(str(key)): _in_camel_case(value) for key, value in data.items()}
    return data
