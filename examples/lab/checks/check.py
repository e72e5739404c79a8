"""The hidden tests. No agent sees this file: it is copied in once the work is over.

The agent's code runs in another process, so that it cannot pass by exiting with 0.
"""

import json
import subprocess
import sys

EXAMPLES = {
    "mean": [([[1, 2]], 1.5), ([[-1, -2]], -1.5)],
    "median": [([[9, 1, 5]], 5), ([[4, 1, 3, 2]], 2.5)],
    "clamp": [([12, 0, 10], 10), ([-3, 0, 10], 0), ([4, 0, 10], 4)],
    "is_leap": [([1900], False), ([2000], True), ([2024], True)],
    "initials": [(["a  b c"], "ABC"), ([""], "")],
    "chunks": [([[1, 2, 3], 2], [[1, 2], [3]]), ([[], 2], [])],
    "escape": [(["<b>"], "&lt;b&gt;"), (["a & b"], "a &amp; b")],
    "unique": [([[3, 1, 3, 2]], [3, 1, 2])],
}

name = sys.argv[1]
for arguments, wanted in EXAMPLES[name]:
    call = f"{name}({repr(arguments)[1:-1]})"
    program = f"import json, toolbox; print(json.dumps(toolbox.{call}))"
    output = subprocess.run([sys.executable, "-B", "-c", program], stdout=subprocess.PIPE).stdout
    if (got := json.loads(output.splitlines()[-1]) if output else None) != wanted:
        sys.exit(f"{call} gives {got!r}, not {wanted!r}")
print(f"{name} is right")
