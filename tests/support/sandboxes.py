"""Machines that differ from this one in what their sandboxes can do."""

import os
import shutil
import sys
from pathlib import Path

from tests.support.docs import ROOT

STRANGER = 4242


def old_bubblewrap(folder):
    """A folder for the search path, whose `bwrap` refuses overlays as those before 0.11 do."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "bwrap").unlink(missing_ok=True)
    (folder / "bwrap").write_text(
        '#!/bin/sh\nfor word; do test "$word" != --overlay-src || '
        '{ echo "bwrap: Unknown option $word" >&2; exit 1; }; done\n'
        f'exec {shutil.which("bwrap")} "$@"\n'
    )
    (folder / "bwrap").chmod(0o755)
    return folder


def unprivileged(folder):
    """The words before a command that make it run without root, as the owner of ``folder``."""
    if os.getuid():
        return []
    for path in folder, *folder.rglob("*"):
        os.lchown(path, STRANGER, STRANGER)
    # Python and the project may lie below folders that only root can enter.
    words, opened = [shutil.which("bwrap"), "--dev-bind", "/", "/"], set()
    for needed in sorted(Path(it).resolve() for it in (sys.base_prefix, ROOT, folder)):
        closed = [it for it in needed.parents if not it.stat().st_mode & 0o001]
        if closed and closed[-1] not in opened:
            opened.add(closed[-1])
            words += ["--tmpfs", closed[-1]]
        if closed:
            words += ["--perms", "755", "--dir", needed.parent, "--bind", needed, needed]
    ids = f"--reuid={STRANGER}", f"--regid={STRANGER}", "--clear-groups", "--inh-caps=-all"
    return [*words, "--cap-add", "ALL", shutil.which("setpriv"), *ids]
