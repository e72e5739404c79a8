schema: 1
id: extend
description: Add three functions side by side, and land each behind the tests.
roles: [coder]
adjudicate: marker
start: add
states:
  add:
    each: [mean, mode, spread]
    as: name
    role: coder
    description: Adding a function
    prompt: "Add {{ name }}() to the library, with a test, and commit it."
    changes: commit
    worktree: true               # each item has a branch and a checkout of its own
    land:                        # merged, tested, and only then put on the branch
      check: for test in test_*.py; do python3 "$test" || exit; done
      role: coder                # who mends a conflict or a failed check
    next: done
  done: {final: success, description: All three have landed with the tests passing.}
