schema: 1
id: fix
description: Change the code until the tests pass and a reviewer approves.
roles: [coder, reviewer]
input: task                      # the context field that takes the Boss's text
context: {test_log: "", findings: ""}
start: implement
states:
  implement:
    role: coder
    description: Writing the change
    prompt: |
      Make this change and commit it: {{ task }}
      Last test run: {{ test_log }}
      Review findings: {{ findings }}
    changes: commit              # Git must show all of the work in new commits
    max_visits: 3
    on_limit: unsettled
    next: test
  test:
    description: Testing a copy of HEAD
    run: |                       # in a clone, no uncommitted file can make the tests pass
      copy=$(mktemp -d); trap 'rm -rf "$copy"' EXIT
      git clone -q "$(git rev-parse --git-dir)" "$copy"; cd "$copy/$(git rev-parse --show-prefix)"
      PYTHONPATH=src:$PYTHONPATH python3 -m pytest -q
    capture: test_log
    outcomes:                    # a script's first outcome is exit 0
      passed: {next: review}
      broken: {next: implement}
  review:
    role: reviewer
    description: Reviewing the commit
    prompt: "Review the latest commit against the request: {{ task }}"
    changes: none
    outcomes:
      approved: {description: The reviewer has no findings., next: done}
      changes:
        description: The reviewer asks for changes.
        fields: {findings: What must change}
        next: implement
  done: {final: success, description: The change is approved., output: {task: "{{ task }}"}}
  unsettled: {final: failure, description: No agreement after three rounds.}
