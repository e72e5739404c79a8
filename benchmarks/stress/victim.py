"""A ``playcall`` command that is killed at a random moment, and started again."""

import contextlib
import random
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil

from benchmarks.runner import PLAYCALL, environment
from benchmarks.stress.counters import Counts, count_leaks

PATIENCE = 15
"""Seconds for the processes of a killed command to go."""
KILLS_EACH = 10

_TIMEOUT = 120
_AT_START_UP = 0.2
_LATEST_KILL = 0.15


def _wait(process: subprocess.Popen[bytes], until: Callable[[], bool]) -> None:
    deadline = time.monotonic() + _TIMEOUT
    while process.poll() is None and not until():
        if time.monotonic() > deadline:
            raise TimeoutError(f"{process.args!r} does nothing")
        time.sleep(0.005)


class Victim:
    """Its agents and scripts append a line to ``effects`` for all that they do."""

    def __init__(self, folder: Path, chance: random.Random, counts: Counts) -> None:
        (folder / "tmp").mkdir(parents=True)
        self.folder, self.counts = folder, counts
        self.effects = folder / "effects"
        self.effects.touch()
        self._chance = chance
        self._start_up = 0.0
        self._descendants: list[psutil.Process] = []

    def kill(
        self, *words: str, due: Callable[[], bool] = lambda: True, within: float | None = None
    ) -> bool:
        """Run a command, and kill it ``within`` some seconds of its first effect and of ``due``.

        Return false if it ended first.
        """
        size, started = self.effects.stat().st_size, time.monotonic()
        with self._started(words) as process:
            if early := self._start_up and self._chance.random() < _AT_START_UP:
                # The later half of start-up, where it takes the lock and recovers.
                time.sleep(self._start_up * self._chance.uniform(0.5, 1))
            else:
                _wait(process, lambda: self.effects.stat().st_size > size)
                self._start_up = time.monotonic() - started
                _wait(process, due)
                time.sleep(self._chance.uniform(0, within or _LATEST_KILL))
            with contextlib.suppress(psutil.NoSuchProcess):
                self._descendants += psutil.Process(process.pid).children(recursive=True)
        if process.returncode >= 0:
            self._check_exit(words, process.returncode)
            return False
        self.counts.faults["kills at start-up" if early else "kills at work"] += 1
        # Either the watchdog must tidy up alone, or the next owner races with it.
        if self._chance.random() < 0.3:
            self._count_leaks()
        return True

    def finish(self, *words: str) -> None:
        with self._started(words) as process:
            self._check_exit(words, process.wait(_TIMEOUT))
        self._count_leaks()

    def _count_leaks(self) -> None:
        self.counts.leaked += count_leaks(self.folder, self._descendants, PATIENCE)

    def _check_exit(self, words: tuple[str, ...], code: int) -> None:
        said = (self.folder / "output").read_text()[-300:]
        self.counts.check(code == 0, f"playcall {words[0]} exited with {code}: {said}")

    @contextlib.contextmanager
    def _started(self, words: tuple[str, ...]) -> Iterator[subprocess.Popen[bytes]]:
        folder = self.folder
        own = {
            "TMPDIR": f"{folder}/tmp",
            "XDG_STATE_HOME": str(folder),
            "EFFECTS": str(self.effects),
        }
        with (folder / "output").open("w") as output:
            process = subprocess.Popen(
                [PLAYCALL, *words],
                cwd=folder,
                env={**environment(folder), **own},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        try:
            yield process
        finally:
            process.kill()
            process.wait()
