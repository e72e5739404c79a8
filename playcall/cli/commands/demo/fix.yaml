schema: 1
id: fix
description: Change the code until the tests pass and a reviewer approves.
roles: [coder, reviewer]
input: task
context: {test_log: "", findings: ""}
adjudicate: marker               # a player names its own outcome, so no judge is called
start: reproduce
states:
  reproduce:
    run: &tests |                # in a clone, no uncommitted file can make the tests pass
      copy=$(mktemp -d); trap 'rm -rf "$copy"' EXIT
      git clone -q "$(git rev-parse --git-dir)" "$copy"; cd "$copy"
      python3 test_stats.py
    description: Seeing the bug
    capture: test_log
    outcomes:                    # a script's first outcome is exit 0
      passed: {next: implement}
      broken: {next: implement}
  implement:
    role: coder
    description: Writing the change
    prompt: |
      Make this change and commit it. The tests are run for you afterwards.
      Change: {{ task }}
      Last test run: {{ test_log }}
      Review findings: {{ findings }}
    changes: commit              # Git must show all of the work in new commits
    max_visits: 3
    on_limit: unsettled
    next: test
  test:
    run: *tests
    description: Running the tests
    capture: test_log
    outcomes:
      passed: {next: review}
      broken: {next: implement}
  review:
    role: reviewer
    description: Reviewing the commit
    prompt: "Review the latest commit, and edit nothing. The request was: {{ task }}"
    changes: none
    outcomes:
      approved: {description: The reviewer has no findings., next: done}
      changes:
        description: The reviewer asks for changes.
        verbatim: [findings]
        next: implement
  done: {final: success, description: The tests pass and the change is approved.}
  unsettled: {final: failure, description: No agreement after three rounds.}
