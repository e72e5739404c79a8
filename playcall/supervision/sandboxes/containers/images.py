"""Images: each is built or pulled once, and the engine keeps it for later runs."""

import collections
import contextlib
import fcntl
import hashlib
import json
import os
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

import attrs
import trio

from playcall.supervision import clock
from playcall.supervision.sandboxes.backend import ImageSource, SandboxError
from playcall.supervision.sandboxes.containers.engine import Engine

_POLL_SECONDS = 0.2


@attrs.frozen
class Image:
    id: str
    workdir: str
    entrypoint: tuple[str, ...]


class Images:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._locks = collections.defaultdict[str, trio.Lock](trio.Lock)
        self._known: dict[str, Image | str] = {}
        """Each image, or why it cannot be had, so that a broken build is not tried for all."""

    async def get(self, source: ImageSource) -> Image:
        """Return the image, or raise SandboxError."""
        async with self._locks[name := source.name]:
            if name not in self._known:
                try:
                    self._known[name] = await self._obtain(source)
                except SandboxError as error:
                    self._known[name] = f"there is no image {name}: {error}"
        if isinstance(image := self._known[name], str):
            raise SandboxError(image)
        return image

    async def _obtain(self, source: ImageSource) -> Image:
        async with _one_process_at_a_time(name := source.name):
            with contextlib.suppress(SandboxError):
                return await self._inspect(name)
            with clock.move_on_after(source.seconds):
                if source.folder:
                    await self._engine.run("build", "--force-rm", f"--tag={name}", source.folder)
                else:
                    await self._engine.run("pull", "--quiet", "--", name)
                return await self._inspect(name)
        raise SandboxError(f"it was not ready in {source.seconds:g} s")

    async def _inspect(self, name: str) -> Image:
        found = json.loads(await self._engine.run("image", "inspect", "--", name))[0]
        config = found.get("Config") or {}
        entrypoint = tuple(config.get("Entrypoint") or ())
        return Image(found["Id"], config.get("WorkingDir") or "/", entrypoint)


@contextlib.asynccontextmanager
async def _one_process_at_a_time(name: str) -> AsyncIterator[None]:
    """The workers of one machine share its engine, and all come to a task at about one time."""
    key = hashlib.sha256(f"{os.getuid()} {name}".encode()).hexdigest()[:16]
    with Path(tempfile.gettempdir(), f"playcall-image-{key}.lock").open("a") as file:  # noqa: ASYNC230
        while True:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                await trio.sleep(_POLL_SECONDS)
        yield
