schema: 1
id: reviewed
description: The coder fixes the bug until a reviewer has no findings.
roles: [coder, reviewer]
input: task
context: {findings: ""}
adjudicate: marker
start: fix
states:
  fix:
    role: coder
    description: Fixing the bug
    prompt: |
      Fix this bug in toolbox.py: {{ task }}
      Review findings: {{ findings }}
    max_visits: 3
    on_limit: unsettled
    next: review
  review:
    role: reviewer
    description: Reviewing the fix
    prompt: "Review toolbox.py against its docstrings and this bug report: {{ task }}"
    outcomes:
      approved: {description: The reviewer has no findings., next: done}
      changes:
        description: The reviewer asks for changes.
        verbatim: [findings]
        next: fix
  done: {final: success, description: The reviewer approves of the fix.}
  unsettled: {final: failure, description: No agreement after three rounds.}
