"""The hidden tests. No agent sees this file: it is copied in once the work is over."""

import sys

import toolbox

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
    if (got := getattr(toolbox, name)(*arguments)) != wanted:
        sys.exit(f"{name}({repr(arguments)[1:-1]}) gives {got!r}, not {wanted!r}")
print(f"{name} is right")
