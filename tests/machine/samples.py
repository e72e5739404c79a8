from tests.support.docs import ROOT

FIX = ROOT / "examples" / "fix.yaml"

EVERY_KIND = """\
schema: 1
id: ship
roles: [coder, reviewer]
input: task
context: {notes: ""}
options: {rounds: 3, target: staging}
visible: [notes]
jumps: [build]
start: plan
states:
  plan:
    captain: true
    tools: false
    prompt: "Plan {{ task }}"
    next: build
  build:
    role: coder
    description: Building
    prompt: |
      You are {{ identity.coder }}.
      Build {{ task }} with {{ notes }}
    timeout: 60
    restart: {attempts: 2, backoff: 0.5}
    max_visits: 5
    on_limit: lost
    next: verify
  verify:
    parallel:
      tests:
        run: make test
        env: {TARGET: "{{ options.target }}"}
        capture: log
      review:
        role: reviewer
        prompt: Review it.
        outcomes:
          judged: {fields: {score: From 1 to 10}, verbatim: [remarks]}
    on_error: lost
    next:
      - {when: score > 7, to: confirm}
      - {when: visits.build < options.rounds, to: build}
      - {to: lost}
  confirm:
    ask: "Ship it? {{ remarks }}"
    outcomes:
      yes: {next: release}
      no: {next: lost}
  release:
    call: deploy
    text: "{{ log }}"
    into: receipt
    next: done
  done: {final: success, output: {receipt: "{{ receipt }}"}}
  lost: {final: failure, output: "{{ lastError.message }}"}
"""
