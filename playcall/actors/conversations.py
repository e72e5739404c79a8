"""Which conversation each role continues."""

from collections.abc import Mapping

from playcall.ports.errors import PortError, SnapshotError
from playcall.ports.ports import PlayerSessions
from playcall.ports.wire import checked_text


class Conversations:
    """Resume tokens by role. Roles that are bound to one player share a token."""

    __slots__ = ("_busy", "_keys", "_tokens", "bound")

    def __init__(self, keys: Mapping[str, str], bound: bool, tokens: PlayerSessions | None) -> None:
        self._keys = keys
        self.bound = bound
        self._tokens = _PrivateTokens(keys) if tokens is None else tokens
        self._busy: list[str] = []

    def apart(self, tokens: PlayerSessions) -> "Conversations":
        """The same players, in other conversations that may go on beside these."""
        return Conversations(self._keys, self.bound, tokens)

    def claim(self, role: str) -> str:
        """Hold the role's player until ``release``, and return the player's key."""
        key = self._keys[role]
        if key in self._busy:
            raise PortError(f"role {role} cannot call player {key}, which is already in a call")
        self._busy.append(key)
        return key

    def release(self, key: str) -> None:
        self._busy.remove(key)

    def select(self, role: str) -> str | None:
        token = self._tokens.select(role)
        return checked_text(token, "a resume token") if token else None

    def update(self, role: str, token: str | None) -> None:
        self._tokens.update(role, token)

    def snapshot(self) -> Mapping[str, str]:
        tokens = self._tokens.snapshot()
        return tokens if type(self._tokens) is _PrivateTokens else _checked(tokens)

    def restore(self, tokens: Mapping[str, str]) -> None:
        """Replace every token, or none."""
        before = self.snapshot()
        try:
            self._tokens.restore(dict(tokens))
        except BaseException:
            self._tokens.restore(before)
            raise

    def forget(self) -> None:
        """Drop the tokens, unless they are the host's."""
        self._tokens = _PrivateTokens(self._keys)


class _PrivateTokens:
    __slots__ = ("_keys", "_tokens")

    def __init__(self, keys: Mapping[str, str]) -> None:
        self._keys = keys
        self._tokens: Mapping[str, str] = {}
        """By role. It is replaced and never changed, so that a checkpoint need not copy it."""

    def select(self, role: str) -> str | None:
        return self._tokens.get(role)

    def update(self, role: str, token: str | None) -> None:
        if token != self._tokens.get(role):
            by_key = {self._keys[each]: kept for each, kept in self._tokens.items()}
            self._spread({**by_key, self._keys[role]: token})

    def snapshot(self) -> Mapping[str, str]:
        return self._tokens

    def restore(self, tokens: Mapping[str, str]) -> None:
        by_key: dict[str, str] = {}
        for role, token in _checked(tokens).items():
            if by_key.setdefault(key := self._keys[role], token) != token:
                raise SnapshotError(f"the roles now bound to {key} had different conversations")
        self._spread(by_key)

    def _spread(self, by_key: Mapping[str, str | None]) -> None:
        self._tokens = {role: it for role, key in self._keys.items() if (it := by_key.get(key))}


def _checked(tokens: Mapping[str, str]) -> dict[str, str]:
    return {role: checked_text(token, "a resume token") for role, token in tokens.items()}
