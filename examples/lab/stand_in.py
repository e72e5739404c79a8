"""Stand-ins for agents, so that the lab needs no key. Each gets its prompt on stdin.

The coder has canned fixes, and some of its first tries are hasty. The reviewer really runs the
examples in the docstring, which catch most of those.
"""

import doctest
import re
import runpy
import sys
from pathlib import Path

TRIES = {
    "mean": ["sum(numbers) / len(numbers)"],
    "median": ["sorted(numbers)[len(numbers) // 2]", '__import__("statistics").median(numbers)'],
    "clamp": ["min(max(value, low), high)"],
    "is_leap": ["year % 4 == 0 and year % 100 != 0", '__import__("calendar").isleap(year)'],
    "initials": ['"".join(word[0] for word in name.split()).upper()'],
    "chunks": ["[items[at : at + size] for at in range(0, len(items), size)]"],
    "escape": ['text.replace("<", "&lt;").replace(">", "&gt;")'],
    "unique": ["sorted(set(items))", "list(dict.fromkeys(items))"],
}


def code(name, prompt):
    fix = TRIES[name][-1 if "Expected:" in prompt else 0]
    file = Path("toolbox.py")
    body = re.compile(rf"(def {name}\(.*?    return )[^\n]*", re.DOTALL)
    file.write_text(body.sub(lambda found: found[1] + fix, file.read_text(), count=1))
    print(f"{prompt.splitlines()[0]}\n\n{name}() now returns: {fix}")
    print('FSM-RESULT: {"guard": "done"}' if "FSM-RESULT" in prompt else "")


def review(name, prompt):
    toolbox = runpy.run_path("toolbox.py")
    examples = doctest.DocTestParser().get_doctest(toolbox[name].__doc__, toolbox, name, None, 0)
    failed, _ = doctest.DocTestRunner(verbose=False).run(examples)
    print("Please fix that." if failed else "The examples in the docstring hold.")
    print(f'FSM-RESULT: {{"guard": "{"changes" if failed else "approved"}"}}')


prompt = sys.stdin.read()
{"coder": code, "reviewer": review}[sys.argv[1]](re.search(r"(\w+)\(\)", prompt)[1], prompt)
