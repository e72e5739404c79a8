"""humanish's keys that playcall has not: those that change no result, and those that would."""

import re
from collections.abc import Iterator

from playcall.files import Document, Fault, KeyPath
from playcall.ports.wire import Json

HOSTED = ("e2b-", "modal-")
"""How the names of humanish's hosted targets start."""

_ACTOR, _LANE = "actors.*", "actors.*.lanes.*"
_WITHOUT_EFFECT = (
    *("defaults", "review.analysis", "review.scoring", "review.milestones", "review.vocabulary"),
    *("execution.runtimeAuth", "execution.terminal", "execution.completionTimeoutMs"),
    *("execution.desktop", "execution.caps.maxJobs", "scenario.caps.maxJobs"),
    "policies.allow(?!PublicTargets$)[A-Z][A-Za-z]+",
    *("subject.topology", "subject.exposure", "subject.publicTarget", "subject.clone.keep"),
    *("subject.clone.fanout", "subject.localTree", "subject.state.checkpoint"),
    f"{_LANE}.actorType|surface|caseGroup|entry|host",
)
_SHARED_WORLD = "a shared world, where participants meet in one running app"
_PREVIEW = "humanish's preview, whose participants are made up"
_BY_VALUE = {
    ("subject.topology", "shared-world"): (_SHARED_WORLD, None),
    ("subject.source", "desktop-cli"): ("a terminal on a desktop", "see `terminal-product`"),
    (f"{_ACTOR}.type", "synthetic-persona"): (_PREVIEW, "see `eval --dry-run`"),
    (f"{_ACTOR}.type", "computer-use"): (
        "one actor for all vendors",
        "use openai-computer-use or anthropic-computer-use",
    ),
    (f"{_ACTOR}.type", "humanish-setup"): ("a trial of humanish's own set-up", None),
}
_BY_KEY = {
    "comms": ("an inbox that catches the app's email", None),
    f"{_ACTOR}.roster": ("groups of lanes in this format", "list them under `lanes`"),
    "personas": ("a persona inside the lab", "put it in personas/"),
    "scenario.inline": ("a scenario inside the lab", "put it in scenarios/"),
    "subject.repos.1": ("more than one repository in a lab", "write a lab for each"),
    "subject.localTree.exclude": ("leaving files out of the app's copy", None),
    "subject.state.external": ("app state that lies outside the sandbox", None),
    "subject.product.install|upload|workdir": (
        "installing the product on a hosted machine",
        "see `scenario.setup`",
    ),
    "execution.desktop.device|resolution": ("one screen for all lanes", "give each a `device`"),
    "execution.desktop.browser": ("a choice of browser", "set PLAYCALL_CHROMIUM"),
    "execution.desktop.fidelity": ("emulating a phone for computer use", None),
    "execution.desktop.media": ("a camera or a microphone", None),
    "policies.mediaPermission": ("a camera or a microphone", None),
    "execution.desktop.recording": ("a video of the session", None),
    "execution.desktop.codexAppServer": ("Codex on a hosted desktop", None),
    "execution.remote|runtime": ("a hosted runtime", None),
    "execution.egressAllow": ("a hosted sandbox's allow-list", "see `policies.network`"),
    "execution.network": ("a record of the browser's requests", None),
    "policies.redactRepos": ("hiding the names of repositories", None),
    f"{_ACTOR}.tasks": ("a funnel of tasks", "see `stopWhen`"),
    f"{_ACTOR}.provider|serviceTier": ("this choice of provider or tier", "see the actor's `type`"),
    f"{_LANE}.target": ("an address for each lane", None),
    f"{_LANE}.files": ("files for a participant to upload", None),
    f"{_LANE}.startAfterMs|startEveryMs|endAfterMs|maxSessionMs|windDownMs": (
        "a timetable of participants",
        None,
    ),
    **{
        f"{holder}.{key}": (feature, None)
        for holder in (_ACTOR, _LANE)
        for key, feature in {
            "dwell": "a window in which the participant only watches",
            "clock": "a time zone for the browser",
            "maxWaitMs|idleWaitMs": "setting how long a participant waits",
        }.items()
    },
}


def unsupported(document: Document) -> Iterator[Fault]:
    """Name each feature that a lab asks for and playcall lacks."""
    for (pattern, wanted), (feature, hint) in _BY_VALUE.items():
        for path, value in _matches(document.data, pattern):
            if value == wanted:
                yield Fault(path, f"unsupported: {feature}", hint)
    for pattern, (feature, hint) in _BY_KEY.items():
        for path, value in _matches(document.data, pattern):
            if value:
                yield Fault(path, f"unsupported: {feature}", hint)


def without_effect(document: Document) -> list[KeyPath]:
    """The keys to pass over. Where nothing is `unsupported`, they include what is switched off."""
    patterns = *_WITHOUT_EFFECT, *_BY_KEY
    found = [path for pattern in patterns for path, _ in _matches(document.data, pattern)]
    return [path for path in found if not any(path[:n] in found for n in range(len(path)))]


def _matches(data: Json, pattern: str, at: KeyPath = ()) -> Iterator[tuple[KeyPath, Json]]:
    """Each part of a dotted pattern is ``*``, or a regular expression for a key or an index."""
    first, _, rest = pattern.partition(".")
    if isinstance(data, dict | list):
        for key, value in data.items() if isinstance(data, dict) else enumerate(data):
            if first == "*" or re.fullmatch(first, str(key)):
                yield from _matches(value, rest, (*at, key)) if rest else [((*at, key), value)]
