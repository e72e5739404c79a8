"""The demo's two agents, as a program for the ``command`` adapter.

They have no model, and know this one bug. What they do to the repository is real.
"""

import runpy
import subprocess
import sys
from pathlib import Path

CODE, TESTS = Path("stats.py"), Path("test_stats.py")

EVEN_CASE = """\
    if len(values) % 2 == 0:
        return (values[middle - 1] + values[middle]) / 2
    return values[middle]
"""
NEW_TEST = """
values = [3, 1, 2]
median(values)
check("the list after median()", values, [3, 1, 2])
"""


def coder(prompt: str) -> str:
    code = CODE.read_text()
    if "caller's list" in prompt:
        CODE.write_text(code.replace("values.sort()", "values = sorted(values)"))
        TESTS.write_text(TESTS.read_text() + NEW_TEST)
        _commit("Leave the caller's list in its order")
        return _reply("It now sorts a copy, and a new test holds it to that.", "done")
    CODE.write_text(code.replace("    return values[middle]\n", EVEN_CASE))
    _commit("Average the middle pair in median()")
    return _reply("A list of even length has two middle values. It now averages them.", "done")


def reviewer(prompt: str) -> str:
    values = [3, 1, 2]
    runpy.run_path(str(CODE))["median"](values)
    if values != [3, 1, 2]:
        return _reply("The result is right, but median() reorders the caller's list.", "changes")
    return _reply("The result is right, and the list is left alone.", "approved")


def _commit(message: str) -> None:
    subprocess.run(["git", "commit", "--quiet", "--all", "--message", message], check=True)


def _reply(text: str, outcome: str) -> str:
    return f'{text}\nFSM-RESULT: {{"guard": "{outcome}"}}'


if __name__ == "__main__":
    print({"coder": coder, "reviewer": reviewer}[sys.argv[1]](sys.stdin.read()))
