"""The check of a HumanEval problem. It is copied into the workspace, and needs only Python 3.8.

The problem comes on stdin. Its tests run in this process, and ``solution.py`` in another, which
never sees them. So a solution that exits, or that returns an object which equals everything,
fails: this process exits with 0 only once the last test has passed.
"""

import contextlib
import decimal
import fractions
import io
import json
import os
import pickle
import sys
import traceback
import types
from collections.abc import Iterator
from multiprocessing.connection import Pipe
from typing import Any

_BUILT_IN: Any = (bool, int, float, str, bytes, dict, list, tuple, set, frozenset)
_PLAIN = (*_BUILT_IN, complex, range, decimal.Decimal, fractions.Fraction, iter)


class _Writer(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """A `Counter` goes as a dict, a generator as an iterator, NumPy's number as Python's."""
        if any(value is it or type(value) is it for it in _PLAIN):
            return NotImplemented
        if isinstance(value, Iterator):
            return iter, (list(value),)
        if type(value).__module__ == "numpy":
            value = value.tolist()
        for kind in _BUILT_IN:
            if isinstance(value, kind):
                return kind, (kind(value),)
        raise TypeError(f"the result holds a {type(value).__name__}, which is not plain data")


class _Reader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return {(it.__module__, it.__name__): it for it in _PLAIN}[module, name]


def _serve(connection: Any) -> None:
    solution = sys.modules["solution"] = types.ModuleType("solution")
    with open("solution.py", "rb") as source:  # noqa: PTH123
        exec(compile(source.read(), "solution.py", "exec"), vars(solution))
    with contextlib.suppress(EOFError):
        while True:
            name, arguments, keywords = connection.recv()
            result = getattr(solution, name)(*arguments, **keywords)
            _Writer(data := io.BytesIO(), 4).dump(result)
            connection.send_bytes(data.getvalue())


def main() -> None:
    ours, theirs = Pipe()
    if not os.fork():
        try:
            ours.close()
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            theirs.recv()  # By now the problem has left the pipe that it came through.
            _serve(theirs)
        except Exception:
            traceback.print_exc()
        finally:
            os._exit(1)
    theirs.close()
    problem = json.load(sys.stdin)
    ours.send("start")

    def candidate(*arguments: Any, **keywords: Any) -> Any:
        try:
            ours.send((problem["entry_point"], arguments, keywords))
            return _Reader(io.BytesIO(ours.recv_bytes())).load()
        except (EOFError, OSError):
            sys.exit("The solution raised or exited before the tests had ended.")

    names: Any = {}
    exec(problem["helpers"], names)
    names[problem["entry_point"]] = candidate
    exec(problem["test"], names)
    names["check"](candidate)
    print("All tests passed.")


if __name__ == "__main__":
    main()
