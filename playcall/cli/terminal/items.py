"""What a person is told of the items of a fan-out: fewer lines, the more items there are."""

from playcall._wording import counted, duration
from playcall.cli.terminal.output import one_line
from playcall.cli.terminal.screen import Part, Screen
from playcall.ports.wire import JsonObject
from playcall.trace.fan_outs import FanOutStatus

IN_DETAIL = 5
"""The most items whose every step is printed. More would only bury each other's lines."""
ONE_BY_ONE = 200
"""The most items that each get a line. Past that, only failures do, and each twentieth part."""
LABEL_LENGTH = 60


class ItemLines:
    """Prints a line as a fan-out begins, as an item ends, and as the fan-out does."""

    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self._began: dict[str, int] = {}
        self._homes: dict[str, str] = {}

    def entered(self, fan_out: FanOutStatus, about: str) -> None:
        left = fan_out.total - fan_out.succeeded
        count = counted(fan_out.total, "item") + f", {left:,} left" * (left < fan_out.total)
        heading = (one_line(fan_out.key), "bold")
        self._screen.line(("● ", "cyan"), heading, "  ", (count, "cyan"), about and f"  {about}")

    def left(self, fan_out: FanOutStatus) -> None:
        self._screen.line("  ", (f"{one_line(fan_out.key)}: {fan_out}", "bold"))

    def placed(self, fan_out: FanOutStatus, landing: JsonObject) -> bool:
        """Keep where an item's work has gone for its last line, and say if that is the news."""
        homes = {"landed": "landed as {commit:.12}", "kept": "on {branch}"}
        if (home := homes.get(landing["status"])) is None:
            return False
        said = home.format_map(landing) if "commit" in landing else "had nothing to land"
        self._homes[fan_out.item_key(landing["item"])] = f"  {one_line(said)}"
        return True

    def moved(self, fan_out: FanOutStatus, event: JsonObject) -> None:
        payload = event["payload"]
        key, status = fan_out.item_key(payload["item"]), payload.get("status")
        if status is None:
            self._began[key] = event["timestamp"]
            return
        name = f"{one_line(key)} {one_line(payload['label'], LABEL_LENGTH)}"
        error = one_line(payload.get("event", {}).get("error", {}).get("message", ""), 400)
        if status in ("retrying", "landing"):  # These come with notices of their own.
            return
        began, home = self._began.pop(key, None), self._homes.pop(key, "")
        took = "" if began is None else f"  {duration((event['timestamp'] - began) / 1000)}"
        ended, total = fan_out.succeeded + fan_out.failed, fan_out.total
        tail: Part = (f"{took}  {ended:,}/{total:,}", "dim")
        if status == "failed":
            self._screen.line("  ", (f"✗ {name}", "red"), f"  {error}", tail)
        elif status == "waiting":
            self._screen.line("  ", (f"? {name}", "yellow"), "  has a question")
        elif total <= ONE_BY_ONE:
            self._screen.line("  ", ("✓ ", "green"), name, home, tail)
        elif ended < total and ended % (total // 20) == 0:
            self._screen.line("  ", (f"{one_line(fan_out.key)}: {fan_out}", "dim"))
