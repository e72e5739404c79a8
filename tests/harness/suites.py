"""Small tasks of our own, in the format of each public suite."""

import gzip
import json


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def humaneval(folder):
    problem = {
        "task_id": "Own/0",
        "prompt": 'def split(text):\n    return text.split()\n\ndef tally(text):\n    "Count."\n',
        "entry_point": "tally",
        "canonical_solution": "    return {it: split(text).count(it) for it in split(text)}\n",
        "test": (
            "def check(candidate):\n    assert candidate('') == {}\n"
            "    assert list(candidate('a b a').items()) == list(zip(split('a b'), [2, 1]))\n"
        ),
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "problems.jsonl.gz").write_bytes(gzip.compress(json.dumps(problem).encode()))
    return {"format": "humaneval", "path": "problems.jsonl.gz"}


def polyglot(folder):
    named = {"solution": ["twice.py"], "test": ["twice_test.py"], "example": [".meta/example.py"]}
    files = {
        ".meta/config.json": json.dumps({"files": named}),
        ".meta/example.py": "def twice(n):\n    '''It's 100% \\n right.'''\n    return 2 * n\n",
        ".docs/instructions.md": "Double a number.",
        "twice.py": "def twice(n):\n    pass\n",
        "twice_test.py": (
            "from twice import twice\n\ndef test_zero():\n    assert twice(0) == 0\n\n"
            "def test_two():\n    assert twice(2) == 4\n"
        ),
    }
    write_files(folder / "polyglot/python/exercises/practice/twice", files)
    return {"format": "polyglot", "path": "polyglot"}


def _diff(name, before, after):
    old = f"a/{name}" if before else "/dev/null"
    head = f"diff --git a/{name} b/{name}\n" + ("" if before else "new file mode 100644\n")
    span = f"-{min(1, len(before))},{len(before)} +1,{len(after)}"
    lines = [*(f"-{it}\n" for it in before), *(f"+{it}\n" for it in after)]
    return f"{head}--- {old}\n+++ b/{name}\n@@ {span} @@\n{''.join(lines)}"


def swebench(folder, **more):
    """Its source lies in a folder named like tests, and one of its tests always fails."""
    source = ["def half(n):", "    return n // 2"]
    tests = [
        "from test.calc import half",
        "def test_odd(): assert half(3) == 1.5",
        "def test_even(): assert half(4) == 2",
        "def test_hopeless(): assert False",
    ]
    instance = {
        "instance_id": "own__calc-1",
        "repo": "own/calc",
        "problem_statement": "half(3) is 1.",
        "patch": _diff("test/calc.py", source, [source[0], "    return n / 2"]),
        "test_patch": _diff("test_half.py", [], tests),
        "FAIL_TO_PASS": '["test_half.py::test_odd"]',
        "PASS_TO_PASS": ["test_half.py::test_even"],
    }
    files = {
        "instances.json": json.dumps([instance | more], indent=1),
        "checkouts/own__calc-1/test/calc.py": "\n".join(source) + "\n",
        "checkouts/own__calc-1/test/__init__.py": "",
    }
    write_files(folder, files)
    return {"format": "swebench", "path": "instances.json", "checkouts": "checkouts"}


def harbor_task(folder, config="", **more):
    files = {
        "task.toml": config,
        "instruction.md": "<!-- A canary. -->\n\nWrite hi in /app/hi.txt.\n",
        "environment/Dockerfile": "FROM base\nWORKDIR /app\n",
        "solution/solve.sh": "#!/bin/sh\necho hi > /app/hi.txt\n",
        "tests/test.sh": "grep -cx hi /app/hi.txt > /logs/verifier/reward.txt\n",
    }
    return write_files(folder, files | more)
