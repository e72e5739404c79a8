"""A program in a real pseudo-terminal, and the screen that a person would see."""

import contextlib
import os
from pathlib import Path

import pexpect
import pyte

from tests.support.processes import wait_until


class Terminal:
    """Use it in a ``with`` block, which ends the program if it is still running."""

    def __init__(self, command, *, env, cwd=None, rows=60, columns=110):
        self.raw = ""
        self.screen = pyte.Screen(columns, rows)
        self._stream = pyte.Stream(self.screen)
        program, *arguments = map(str, command)
        self.child = pexpect.spawn(
            program,
            arguments,
            env={"TERM": "xterm-256color", **env},
            cwd=cwd and str(cwd),
            dimensions=(rows, columns),
            encoding="utf-8",
        )
        self.screen.write_process_input = self.child.send  # Answers "where is the cursor?".

    def __enter__(self):
        return self

    def __exit__(self, kind, error, traceback):
        if error:
            print(self.text)
        self.child.close(force=True)

    @property
    def text(self):
        """What is on the screen now."""
        with contextlib.suppress(pexpect.TIMEOUT, pexpect.EOF):
            while True:
                chunk = self.child.read_nonblocking(65536, timeout=0)
                self.raw += chunk
                self._stream.feed(chunk)
        return "\n".join(line.rstrip() for line in self.screen.display).rstrip()

    def wait_for(self, *texts):
        """Wait until all the texts are on the screen at once, and return that screen."""

        def showing():
            screen = self.text
            return all(text in screen for text in texts) and screen

        return wait_until(showing, f"{texts} on the screen")

    def wait_for_last_line(self, line):
        wait_until(lambda: self.text.rpartition("\n")[2] == line, f"{line!r} as the last line")

    def type(self, keys):
        self.child.send(keys)

    def enter(self, line):
        self.child.send(f"{line}\r")

    def hang_up(self):
        """Close the window, as it were, and leave the program to notice."""
        with Path(os.devnull).open() as nothing:
            os.dup2(nothing.fileno(), self.child.child_fd)

    def exit_code(self):
        """Wait for the program's end. Afterwards ``text`` is what it left on the screen."""
        wait_until(lambda: self.text is not None and self.child.flag_eof, "the program's end")
        self.child.wait()
        return self.child.exitstatus
