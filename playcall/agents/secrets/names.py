"""Finds the secrets that their name gives away: in the environment, and in text that sets one.

Source code uses the same names, as in ``token = next(tokens)``. So the surer a name is, and the
more its line looks like a settings file, the less its value must look like a secret.
"""

import functools
import re
from collections.abc import Iterator, Mapping
from typing import Literal
from urllib.parse import unquote

from playcall.agents.secrets.formats import URL_PASSWORD, Span

MIN_SECRET_LENGTH = 4

_CLUE = re.compile("key|token|secret|pass|pw|cred|auth|cookie|sig|pat(?![ht])")
_SECRET_WORDS = r"pass(?:word|wd|phrase|code)|secret|credential|creds"
_KINDS = (
    "api|access|auth|authorization|secret|private|signing|encryption|master|account|licen[cs]e"
    "|subscription|refresh|bearer|session|deploy|bot|client|admin"
)
_SUFFIXES = r"s?(?:_?\d+|_(?:prod|production|staging|dev|test|live|old|new|b64|base64|value))*$"
_SURE_NAME = re.compile(
    rf"(?:{_SECRET_WORDS}|(?:{_KINDS})_?(?:key|token)|secret_key_base|^_auth"
    rf"|(?:db|sql|smtp|mail|ftp|ssh|redis|user|admin|root|proxy)_?(?:pass|pwd?)){_SUFFIXES}"
)
_LIKELY_NAME = re.compile(
    r"(?:token|(?:^|_)(?:key|key_data|pass|pwd?|pat|auth|authorization|cookie|sig|signature))"
    + _SUFFIXES
)
_SECRET_VARIABLE = re.compile(
    rf"(?:key|token|{_SECRET_WORDS}|_pass|_pwd?|_pat|cookie|authorization)s?\d*(?:_|$)|_auth$"
)
_SETTING_VARIABLE = re.compile(r"PATH|HOME|SHELL|TERM|TMPDIR|TZ|USER|LANG|LC_\w+|XDG_\w+|\w+_HOME")
_SWITCHES = ("true", "false", "none", "null")

_QUOTED = r""""(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'"""
_VALUE_ENDS = r"""[\s#&"']|[\w -]{1,40}=|(?:amp|lt|gt|quot);|$"""
_BARE = rf"""(?:[^\s"'`<>\\&;,]++|\\(?![nrt"'\\])|[&;,](?!{_VALUE_ENDS}))++"""
_JUDGED_LENGTH = 80
_NAME_SO_FAR = re.compile(r"[\w.-]+")
# What may stand between a name and its value, in the syntax of each kind of file.
_SETTING = re.compile(
    r"""(?<![\w.-])(?P<docker>(?<=\bENV[ ]))?(?P<name>(?P<flag>--)?[\w.-]{1,100}+)(?:
        (?:["']\]?)?[ \t]{0,40}+(?:
            (?P<sign>:[ ]?\w+[ ]=|=>|:=|=(?![=~])|:(?!:))[ \t]{0,40}+
          | \r?\n[ \t+-]{0,40}+(?P<entry>value:[ ])          # a list of names and values
        )
      | (?P<tag>>)(?=[^<\n]{1,512}+</(?P=name)>)
      | (?(flag)|(?(docker)|(?<=password)))(?P<space>[ \t]{1,40}+)(?!-)   # a flag, ENV or a netrc
    )""",
    re.VERBOSE | re.ASCII,
)
_VALUE = re.compile(rf"[bfr]?(?P<quoted>{_QUOTED})|(?P<bare>{_BARE})")
_LIST_ITEM = re.compile(
    r"""\s{0,80}+[\[,]\s{0,80}+(?=["']|(?=[\w-]{0,40}\d[A-Za-z])[\w-]{12,200}+[,\]])"""
    r"|\r?\n[ \t+]{0,40}+- (?![\w.-]++:)"
)
_BLOCK_START = re.compile(r"[|>][-+]?\r?\n(?=[ \t+]++(?P<line>.{1,200}))")
_BLOCK = re.compile(r"(?P<indent>[ \t+]++)(?P<text>.+(?:\n(?P=indent).+)*+)")
_LINE_END = re.compile(r"[ \t]{0,40}+(?:#|\r?$)", re.MULTILINE)
_NETRC = re.compile(r"(?:machine|login) \S+$")

_STAND_IN = re.compile(
    r"[$\[{(<]\D.*|%[(s{].*|%\w+%|[*x.…•#_-]+|.*(?:…|\.\.\.|\[REDACTED_.*|\$?\{[\w .]+\}.*)"
    r"|[A-Z]+(?:_[A-Z]+)+|(?:[.~]{0,2}/|\w+://)(?:[a-z._/-]|\b\d)*|(?i:your[ _-].*)"
    r"|(?i:true|false|none|null|undefined|string|number|boolean|object|unknown|required|optional"
    r"|hidden|include|omit|same-origin|inherit|(?:api_?)?key|token|secret|password)",
    re.DOTALL,
)
_EXPRESSION = re.compile(
    r"[-*&!@:]*[A-Za-z_]\w*(?:(?:\??\.|->|::)[A-Za-z_]\w*)*(?:[(\[{].*)?[:?!]?"
)
_SENTENCE = re.compile(r"[A-Z][a-z]* .*|.*\b(?:password|secret|key|token)s?\b.* .*|.* password")
_LETTER_BY_DIGIT = re.compile(r"(?=[A-Za-z]\d|\d[A-Za-z])")


def secrets_in(environment: Mapping[str, str], *, provisioned: bool = False) -> list[str]:
    """The values to hide: those named like a key or, if ``provisioned``, all but plain settings.

    Each entry of a list of keys is one too, and so is the password in any URL.
    """
    found = []
    for name, value in environment.items():
        words = _snake_case(name)
        is_count = value.isdecimal() and re.search("tokens|keys", words)
        if _SECRET_VARIABLE.search(words) and not is_count:
            entries = re.findall(r"""[^\s,;|:="'\[\]{}]{6,}""", value)
            plural = re.search(r"s\d*(?:_|$)", words.removeprefix("aws"))
            found += [value, *(it for it in entries if _is_random(it) or (plural and _is_odd(it)))]
        elif provisioned and not _SETTING_VARIABLE.fullmatch(name):
            found.append(value)
        for login in URL_PASSWORD.finditer(value):
            found += login["secret"], unquote(login["secret"])
    return [value for value in dict.fromkeys(found) if value.lower() not in _SWITCHES]


def is_named_secret(name: str, value: str) -> bool:
    """Whether a string that some data holds under this name is a secret."""
    if not (sureness := _sureness(name)) or len(value) < MIN_SECRET_LENGTH:
        return False
    if _STAND_IN.fullmatch(value := value[:_JUDGED_LENGTH]):
        return False
    return not _SENTENCE.fullmatch(value) if sureness == "sure" else _is_random(value)


def named_secrets(text: str) -> Iterator[Span]:
    """Where the text gives a secret's name a value, as settings, flags, JSON, YAML or code do."""
    done = 0
    for setting in _settings(text):
        if setting.start() < done or not _sureness(name := setting["name"]):
            continue
        if items := list(_list_items(text, setting.end())):
            done = items[-1][1]
            odd = (it for it in items if _is_odd(text[slice(*it)]))
            yield from (it for it in odd if is_named_secret(name, text[slice(*it)]))
        elif span := _secret_after(setting):
            done = span[1]
            yield span


def _settings(text: str) -> Iterator[re.Match[str]]:
    """Each name that has a clue in it, and is given a value."""
    lowered, at = text.encode("ascii", "replace").lower().decode(), 0  # It keeps its length.
    while clue := _CLUE.search(lowered, at):
        name = _NAME_SO_FAR.match(lowered[max(at, clue.start() - 100) : clue.start()][::-1])
        if setting := _SETTING.match(text, clue.start() - (name.end() if name else 0)):
            yield setting
        at = setting.end() if setting else clue.end()


def _list_items(text: str, at: int) -> Iterator[Span]:
    while (item := _LIST_ITEM.match(text, at)) and (value := _VALUE.match(text, item.end())):
        at = value.end()
        yield _inside(value)


def _secret_after(setting: re.Match[str]) -> Span | None:
    text, name, at = setting.string, setting["name"], setting.end()
    before = text[max(0, setting.start() - 200) : setting.start()]
    in_netrc = bool(setting["space"] and _NETRC.search(" ".join(before.rsplit(None, 2)[-2:])))
    if setting["space"] and not (in_netrc or setting["flag"] or setting["docker"] is not None):
        return None
    if start := _BLOCK_START.match(text, at):
        block = is_named_secret(name, start["line"]) and _BLOCK.match(text, start.end())
        return block.span("text") if block else None
    # Only its start is read, or a line of nothing but names would take quadratic time.
    value = _VALUE.match(text, at, len(text) if text[at : at + 1] in "\"'" else at + _JUDGED_LENGTH)
    if not value:
        return None
    shown = text[slice(*_inside(value))]
    if value["quoted"]:
        # In `print("Password: " + typed + "!")` the quote ends a string.
        secret = shown[:1] not in " ,)" and is_named_secret(name, shown)
    else:
        ends_line = bool(_LINE_END.match(text, value.end()))
        literal = in_netrc or _takes_a_literal(setting, before.rpartition("\n")[2], ends_line)
        secret = _is_bare_secret(name, shown, literal=literal)
    return _inside(_VALUE.match(text, at) or value) if secret else None


def _inside(value: re.Match[str]) -> Span:
    """A value without its quotes, or without the punctuation that follows it."""
    if value["quoted"]:
        return value.start("quoted") + 1, value.end() - 1
    return value.start(), value.start() + len(value[0].rstrip(",.)]}"))


def _takes_a_literal(setting: re.Match[str], indent: str, ends_line: bool) -> bool:
    """Whether a bare word here is the value itself, where in code it would be a variable."""
    name, tight = setting["name"], setting[0] == setting["name"] + "="
    if setting["tag"] or setting["entry"]:
        return True
    if tight and (name.isupper() or setting["flag"] or indent.endswith(("?", "&", ";"))):
        return True
    if name.startswith("_") and indent.endswith("/:"):  # An npmrc's setting for one registry.
        return True
    if setting["sign"] == ":":
        return ends_line and not indent.strip(" \t+-")
    return ends_line and setting["sign"] == "=" and indent in ("", " ", "+")


def _is_bare_secret(name: str, value: str, *, literal: bool) -> bool:
    if len(value) < MIN_SECRET_LENGTH or _STAND_IN.fullmatch(value):
        return False
    is_code = _EXPRESSION.fullmatch(value)
    if is_code and re.search(r"[(\[{]", value):
        return False
    if _is_random(value):
        return True
    if _sureness(name) != "sure":  # Of GITHUB_TOKEN=..., but not of SORT_KEY=name.
        return literal and name.isupper() and len(value) >= 8 and _is_odd(value)
    if value.isdecimal():
        return not _snake_case(name).endswith("s") and (literal or len(value) >= 6)
    if not is_code:
        return literal or any(map(str.isdigit, value)) or len(value) >= 12
    if re.search(r"\.|->|::", value) or (_CLUE.search(value.lower()) and not _is_odd(value)):
        return literal and len(value) >= 16 and "." not in value
    is_type = re.fullmatch(r"(?:[A-Z][a-z]+)+|bytes|float|bool|dict|list", value)
    return (literal and not is_type) or bool(re.fullmatch(r"[A-Za-z]+\d[^\W_]*|[a-z]{20,}", value))


def _is_random(value: str) -> bool:
    """Whether letters and digits alternate as they do in a key, and seldom in a name."""
    if len(value) < 12 or " " in value:
        return False
    return len(_LETTER_BY_DIGIT.findall(value[:_JUDGED_LENGTH])) >= 4


def _is_odd(value: str) -> bool:
    """Whether it is neither a number nor a plain name."""
    return not re.fullmatch(r"[A-Za-z_]+\d?|[\d.]+", value)


@functools.lru_cache(maxsize=4096)
def _sureness(name: str) -> Literal["sure", "likely"] | None:
    if len(name) > 100 or not _CLUE.search(name.lower()):
        return None
    words = _snake_case(name)
    if _SURE_NAME.search(words):
        return "sure"
    return "likely" if _LIKELY_NAME.search(words) else None


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[-. ]", "_", name).lower()
