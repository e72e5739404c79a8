"""Where playcall keeps a user's sessions and worktrees."""

from pathlib import Path

import platformdirs


def state_folder() -> Path:
    folder = platformdirs.user_state_path("playcall")
    return folder if folder.is_absolute() else Path.home() / ".local/state/playcall"
