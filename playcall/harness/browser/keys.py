"""From the names that keys go by (OpenAI's, xdotool's) to those that Playwright knows."""

import re
from collections.abc import Iterable

_NAMES = {
    # Models press Ctrl+A or Cmd+A whatever the system; either must select all.
    "ControlOrMeta": "ctrl control cmd command meta super win",
    "Alt": "alt option",
    "Shift": "shift",
    "Enter": "enter return kpenter",
    "Escape": "esc escape",
    "Tab": "tab",
    "Space": "space spacebar",
    "Backspace": "backspace",
    "Delete": "del delete",
    "Insert": "ins insert",
    "Home": "home",
    "End": "end",
    "PageUp": "pageup pgup prior",
    "PageDown": "pagedown pgdn next",
    "CapsLock": "capslock",
    "ContextMenu": "contextmenu menu",
    "+": "plus",
    "-": "minus",
    "=": "equal",
    ",": "comma",
    ".": "period",
    "/": "slash",
    **{f"Arrow{way}": f"{way} arrow{way}" for way in ("Up", "Down", "Left", "Right")},
    **{f"F{number}": f"f{number}" for number in range(1, 13)},
}
_KEYS = {name.lower(): key for key, names in _NAMES.items() for name in names.split()}


def playwright_keys(names: Iterable[str]) -> list[str]:
    """Translate keys, each of which may be a chord such as ``ctrl+a``, or raise ValueError."""
    keys = [_key(part) for name in names for part in re.split(r"(?<=[^+])\+(?=.)", name)]
    # Upper case is only how models spell a key. Playwright would type the capital.
    spell = str.upper if "Shift" in keys else str.lower
    return [spell(key) if len(key) == 1 else key for key in keys]


def _key(name: str) -> str:
    if len(name) == 1 and " " <= name <= "~":
        return name
    if key := _KEYS.get(re.sub(r"_[lr]$|[\s_-]", "", name.lower())):
        return key
    raise ValueError("that is not the name of a key; to enter text, type it")
