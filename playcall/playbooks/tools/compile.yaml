# What `playcall compile` runs. That command gives the author no tools, and does the work of
# `check` in its own process.
schema: 1
id: compile
description: Turn a workflow that is described in prose into a playbook.
roles: [author]
input: prose
adjudicate: marker
options:
  name: workflow # The id for the new playbook.
  rounds: 3 # The most drafts.
start: write

states:
  write:
    role: author
    description: Writing the playbook
    prompt: |
      Turn the workflow below into a playbook with the id {{ options.name }}.

      {{ format }}
      The workflow:
      {{ prose }}
    outcomes: &drafted
      drafted:
        description: The reply holds the whole playbook.
        verbatim: [draft]
        next: check

  check:
    description: Checking the draft
    run: printf %s "$DRAFT" | playcall check /dev/stdin
    env: {DRAFT: "{{ draft }}"}
    capture: faults
    outcomes:
      sound: {next: done}
      faulty:
        next:
          - {when: visits.check >= options.rounds, to: unsound}
          - {to: mend}

  # This repeats all that `write` said, since some agents remember nothing.
  mend:
    role: author
    description: Mending the faults
    prompt: |
      You are turning a workflow into a playbook with the id {{ options.name }}. The checker found
      faults in your draft. Mend them all, and keep to the workflow.

      {{ format }}
      The workflow:
      {{ prose }}

      Your draft:
      {{ draft }}

      Its faults:
      {{ faults }}
    outcomes: *drafted

  done: {final: success, description: The draft has no faults.}
  unsound: {final: failure, description: The last draft still has faults., output: "{{ faults }}"}

context:
  format: |
    A playbook is a state machine that directs coding agents. The Boss is the person who runs it.
    Reply with the whole playbook in one fenced yaml block. Use no tools, and do none of the work.
    Keep every step, condition and limit of the workflow, and add no work that it does not ask for.
    Copy its shell commands exactly. Give each loop a limit. Write each prompt so that an agent who
    has seen nothing else can act on it. Ask the Boss only if no sensible reading is possible.

    This example has every kind of state:

    ```yaml
    schema: 1
    id: example
    description: Change the code until it passes, then release it if the Boss agrees.
    roles: [coder, reviewer]
    input: task                # the field that takes the Boss's text
    options: {score: 8}        # settings that the Boss may change
    adjudicate: marker         # always write this
    start: implement
    states:
      implement:
        role: coder            # an agent works, in one conversation for each role
        description: Writing the change
        prompt: |
          Make this change and commit it: {{ task }}
          Last test run: {{ log }}
          Findings: {{ findings }}
        changes: commit        # Git must show the work committed; only for a step that commits
        max_visits: 3
        on_limit: gaveUp
        next: test
      test:
        run: |                 # exit 0 takes the first outcome, any other status the second
          copy=$(mktemp -d); trap 'rm -rf "$copy"' EXIT
          git clone -q "$(git rev-parse --git-dir)" "$copy"  # test only what is committed
          cd "$copy/$(git rev-parse --show-prefix)"
          PYTHONPATH=src:$PYTHONPATH pytest -q
        capture: log           # the field for the end of its output
        timeout: 600
        outcomes:
          passed: {next: grade}
          broken: {next: implement}
      grade:
        role: reviewer
        prompt: "Review the latest commit against this request: {{ task }}"
        changes: none          # it may change nothing; only for work in a Git repository
        outcomes:
          graded:
            description: The review is done.
            fields: {score: A number from 1 to 10}   # filled from the reply
            verbatim: [findings]                     # takes the whole reply
            next:
              - {when: score | int >= options.score, to: verify}
              - {to: implement}
      verify:
        parallel:              # agents with different roles, and scripts; a branch has no `next`
          lint: {run: make lint}
          audit:
            role: reviewer
            prompt: Look for security faults in the latest commit.
            outcomes:
              audited: {verbatim: [report]}
        on_error: gaveUp
        next: confirm
      confirm:
        ask: "{{ report }} Release it?"   # a question for the Boss
        outcomes:
          release: {next: announce}
          drop: {next: gaveUp}
      announce:
        captain: true          # the host's own agent, whose reply the Boss sees
        prompt: "Sum up this change: {{ task }}"
        next: tag
      tag:
        run: git tag -a release -m "$NOTE"
        env: {NOTE: "{{ task }}"}
        restart: {attempts: 2}
        next: notes
      notes:
        call: code             # another playbook: code, review, decide, or one the workflow names
        text: "Write release notes for: {{ task }}"
        into: notesResult
        next: done
      done: {final: success, description: Released., output: {score: "{{ score }}"}}
      gaveUp: {final: failure, description: Not released.}
    ```

    Rules:
    - Use only the keys above. A state that is not final has `next` or `outcomes`, never both.
    - A placeholder is only a dotted name, of `options` or of a field that `input`, `fields`,
      `verbatim`, `capture`, `capture_json` or `into` fills. One that is not set yet is empty.
      There are no filters.
    - `run` takes no placeholders: pass values through `env`, and quote them in the command.
      `stdin` feeds it a long text. `capture_json` names a field for its stdout, parsed as JSON.
    - `when` is a Jinja expression without braces. It also sees `visits.STATE`. The last route of a
      list has no `when`.
    - Every state must be reachable, and have a way to a final state.
    - These names are reserved: `ready`, `failed` and `awaitBossReply` for states, `needsBossReply`
      for outcomes, and `captain` for roles.
    - Quote text that starts with `{{`, or that holds `: ` or ` #`, or write it as a `|` block.
