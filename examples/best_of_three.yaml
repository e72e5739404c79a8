# playcall run best_of_three.yaml "Make the parser twice as fast" --option check="make test"
schema: 1
id: best_of_three
description: Try a change three ways at once, and keep the first that passes the tests.
roles: [coder]
input: task
options: {check: make test}
adjudicate: marker
start: attempt
states:
  attempt:
    each:
      - Make the smallest change that works.
      - Write a failing test first, and then make it pass.
      - Reshape the code so that the change becomes easy, and then make it.
    as: approach
    role: coder
    prompt: |
      Make this change and commit it: {{ task }}
      {{ approach }}
    changes: commit
    worktree: true
    join: any                    # the first to land wins; the others' branches are kept
    land:                        # with no role, an attempt that fails the check is out
      check: set -eo pipefail; eval "$CHECK"
      env: {CHECK: "{{ options.check }}"}
    next: done
  done: {final: success, description: One attempt passed the tests and has landed.}
