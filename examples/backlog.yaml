# playcall run backlog.yaml --worktree --max-usd 50
# In the morning, merge the run's branch. Tasks that failed have branches of their own.
schema: 1
id: backlog
description: Work through the open items of BACKLOG.md, and land those that pass the tests.
roles: [coder]
options: {check: make test, jobs: 3}
start: read
states:
  read:
    description: Reading the backlog
    run: tr -d '\r' < BACKLOG.md | sed -n 's/^ *[-*] \[ \] //p'
    capture: open
    idempotent: true
    next: work
  work:
    each: open.splitlines()
    call: code                   # a coder and a reviewer; a question parks that task alone
    text: "Do this item of BACKLOG.md, and leave that file as it is: {{ item }}"
    concurrency: options.jobs
    timeout: 7200
    worktree: true
    join: settled                # one bad task does not spoil the night
    land:
      check: |
        set -o pipefail
        trap 'echo "That was the output of $CHECK"' EXIT
        eval "$CHECK"
      env: {CHECK: "{{ options.check }}"}
      role: coder
      timeout: 1800
    into: results
    next:
      - {when: "results | rejectattr('status', 'eq', 'succeeded') | list", to: partly}
      - {to: done}
  done: {final: success, description: Every item has landed.}
  partly: {final: failure, description: Some items did not land., output: "{{ results }}"}
