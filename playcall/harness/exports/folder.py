"""Where an export goes."""

import contextlib
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from playcall.harness.evidence.outcomes import HarnessError


@contextlib.contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield a private folder, which becomes ``path`` if the block ends well."""
    try:
        if path.exists() and any(path.iterdir()):
            raise HarnessError(f"{path} is not empty; name a new folder")
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as parent:
            (folder := Path(parent, "export")).mkdir(0o700)
            yield folder
            folder.rename(path)
    except OSError as error:
        raise HarnessError(f"{path} cannot be written: {error.strerror}") from None


def file_name(text: str) -> str:
    """The names in a run directory may be a stranger's."""
    return re.sub(r"[^\w.+-]", "-", text, flags=re.ASCII)[:200]
