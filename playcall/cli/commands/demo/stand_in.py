"""The demo's two agents, as a program for the ``command`` adapter.

They have no model, and know only this library. What they do to the repository is real.
"""

import re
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
# Each function's file, its body, and its value for [1, 1, 4]. Two share a file, and so conflict.
FUNCTIONS = {
    "mean": ("average", "sum(values) / len(values)", 2),
    "mode": ("stats", "max(values, key=values.count)", 1),
    "spread": ("stats", "max(values) - min(values)", 3),
}


def coder(prompt: str) -> str:
    if "it conflicts with" in prompt:
        return _keep_both()
    if wanted := re.match(r"Add (\w+)\(\)", prompt):
        return _add(wanted[1])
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


def _add(name: str) -> str:
    module, body, value = FUNCTIONS[name]
    with Path(f"{module}.py").open("a") as code:
        code.write("\n\n" * bool(code.tell()) + f"def {name}(values):\n    return {body}\n")
    test = f"from {module} import {name}\n\nassert {name}([1, 1, 4]) == {value}\n"
    Path(f"test_{name}.py").write_text(test)
    _commit(f"Add {name}()")
    return _reply(f"{name}() is in {module}.py, with a test.", "done")


def _keep_both() -> str:
    unmarked = re.sub(r"(?m)^[<>]{7} .*\n", "", CODE.read_text())
    CODE.write_text(unmarked.replace("=======\n", "\n\n"))
    _commit("Keep both functions")
    return "Both sides added a function at the end of stats.py. I kept the two."


def _commit(message: str) -> None:
    subprocess.run(["git", "add", "--all"], check=True)
    subprocess.run(["git", "commit", "--quiet", "--message", message], check=True)


def _reply(text: str, outcome: str) -> str:
    return f'{text}\nFSM-RESULT: {{"guard": "{outcome}"}}'


if __name__ == "__main__":
    print({"coder": coder, "reviewer": reviewer}[sys.argv[1]](sys.stdin.read()))
