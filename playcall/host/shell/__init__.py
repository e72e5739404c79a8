"""The Captain shell: a conversation in which the Captain starts and steers playbooks."""

from playcall.host.shell.chat import Chat, ChatTurn, latest_chat, open_chat, reopen_chat
from playcall.host.shell.settlement import Settlement

__all__ = ["Chat", "ChatTurn", "Settlement", "latest_chat", "open_chat", "reopen_chat"]
