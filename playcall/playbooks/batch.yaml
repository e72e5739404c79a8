schema: 1
id: batch
description: Split a request into tasks, do each in its own worktree, and land them behind the tests.
roles: [coder]
input: callerInput
adjudicate: marker
options:
  check: "" # The command that runs the tests. Without one, the project's files decide.
  setup: "" # A command that makes a new checkout ready, such as `npm ci`.
  jobs: 4 # How many tasks are worked on at once.
visible: [callerInput, check]
start: findCheck

states:
  findCheck:
    # No agent chooses the command: it runs with the user's rights, and decides what lands.
    description: Finding the project's test command
    run: |
      git rev-parse --quiet --verify HEAD >/dev/null || { echo "there is no commit yet"; exit 1; }
      git symbolic-ref --quiet HEAD >/dev/null || { echo "HEAD is on no branch"; exit 1; }
      has() { [ -n "$(git ls-files -- "$@")" ]; }
      if [ -n "$CHECK" ]; then printf %s "$CHECK"
      elif grep -qs '^test *:' Makefile; then printf 'make test'
      elif grep -qs '"test" *:' package.json; then printf 'npm test'
      elif has Cargo.toml; then printf 'cargo test'
      elif has go.mod; then printf 'go test ./...'
      elif has 'test_*.py' '*/test_*.py' '*_test.py'; then
        printf %s 'PYTHONPATH=src:.:$PYTHONPATH python3 -m pytest -q'
      else echo "no test command was found; name one with --option check=COMMAND"; exit 1
      fi
    env: {CHECK: "{{ options.check }}"}
    capture: check
    idempotent: true
    outcomes: {found: {next: tryCheck}, missing: {next: noCheck}}

  tryCheck:
    # Otherwise every task would be paid for, and none could land.
    description: Running the tests on a new checkout
    run: |
      export PLAYCALL_ORIGIN="$PWD"
      copy=$(mktemp -d); trap 'rm -rf "$copy"' EXIT
      git clone -q --shared "$(git rev-parse --git-dir)" "$copy"
      cd "$copy/$(git rev-parse --show-prefix)"
      sh -ec "$SETUP"
      set -o pipefail
      (eval "$CHECK")
    env: {CHECK: "{{ check }}", SETUP: "{{ options.setup }}"}
    capture: testLog
    timeout: 3600
    idempotent: true
    outcomes: {passed: {next: plan}, broken: {next: redAtStart}}

  plan:
    role: coder
    description: Splitting the request into tasks
    prompt: |
      You are the planner. Split the request below into tasks. Read the project first, and change
      nothing.

      Each task goes to another coder, who works on a separate copy of the repository at the same
      time as the others, and knows only the request and that task. So no task may need the result
      of another, and few should touch the same files. Each must fit in one commit, and leave this
      command passing: {{ check }}

      Work that cannot be split is one task. Together, the tasks must cover the whole request.

      Request:
      {{ callerInput }}
    changes: none
    idempotent: true
    outcomes:
      planned:
        description: The request is split into independent tasks.
        fields:
          tasks:
            type: array
            minItems: 1
            maxItems: 500
            uniqueItems: true
            items:
              type: object
              required: [title, instructions]
              additionalProperties: false
              properties:
                title: {type: string, minLength: 1, description: The task in a few words}
                instructions: {type: string, description: All that its coder needs to know}
        next: work

  work:
    description: Doing, reviewing and landing the tasks
    each: tasks
    as: task
    call: code
    text: |
      Your task: {{ task.title }}
      {{ task.instructions }}

      It is one part of the request below. Others are doing the rest, so do only this part.
      {{ callerInput }}
    concurrency: options.jobs
    worktree: {setup: 'sh -ec "$SETUP"', env: {SETUP: "{{ options.setup }}"}}
    land:
      check: |
        set -o pipefail
        trap 'echo "That was the output of $CHECK"' EXIT
        eval "$CHECK"
      env: {CHECK: "{{ check }}"}
      role: coder
      timeout: 3600
    into: results
    next: listLanded

  listLanded:
    description: Listing the commits that landed
    run: |
      for commit in $(grep -Eo '"commit": ?"[0-9a-f]+"' | sed 's/.*://' | tr -d '"'); do
        git log -1 --no-show-signature --format='%h %s' "$commit" --
      done
    stdin: "{{ results }}"
    capture: landed
    idempotent: true
    next: done

  done:
    final: success
    description: Every task is reviewed, and has landed with the tests passing.
    output: {status: complete, check: "{{ check }}", landed: "{{ landed }}"}

  noCheck:
    final: failure
    description: Nothing could land here, so no agent was called.
    output: {status: no-check, error: "{{ check }}"}

  redAtStart:
    final: failure
    description: >-
      The tests fail on a new checkout, so no agent was called.
      Mend them, or see the options check and setup.
    output: {status: tests-fail, check: "{{ check }}", error: "{{ testLog }}"}
