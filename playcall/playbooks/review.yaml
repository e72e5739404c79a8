schema: 1
id: review
description: Review the latest commit, and have the coder fix or refute each finding.
roles: [coder, reviewer]
input: callerInput
adjudicate: marker
options:
  rounds: 3 # The most times that the reviewer looks.
visible: [callerInput, latestCommit, reviewerOutput]
jumps: [noteLatestCommit]
start: noteLatestCommit

states:
  noteLatestCommit:
    description: Reviewing from the start
    # In a repository with no commit yet, this is empty. Git's warnings must stay out of it.
    run: &head printf %s "$(git rev-parse --quiet --verify HEAD 2>/dev/null)"
    capture: latestCommit
    idempotent: true
    next: reviewInitial

  reviewInitial:
    role: reviewer
    description: Reviewing the work
    prompt: |
      You are the reviewer. Review the commits that the request below names, or else the latest
      commit; if there is no commit at all, review the working tree. Edit nothing.

      Judge the work against the request and the project's own specs. Report only what matters:
      wrong behaviour, a part of the request that is missing, a risk to data or security, a change
      that no test covers. Number your findings, and give each its place and its evidence. Take
      the coder's report as a claim to check. Do not run a check again when it has passed and
      nothing that it reads has changed.

      Latest commit: {{ latestCommit }}

      Request:
      {{ callerInput }}
    changes: none
    idempotent: true
    outcomes: &verdicts
      hasFindings:
        description: At least one finding is open.
        verbatim: [reviewerOutput]
        next:
          - {when: visits.addressFindings + 1 >= options.rounds, to: unsettled}
          - {to: noteReviewedCommit}
      noFindings:
        description: No finding is open, so the work is approved.
        next: confirmApproval

  noteReviewedCommit:
    description: Noting the commit that was reviewed
    run: *head
    capture: reviewedCommit
    idempotent: true
    next: addressFindings

  addressFindings:
    role: coder
    description: Fixing or refuting the findings
    prompt: |
      You are the coder. Take each of the reviewer's findings below on its merits: fix it, or
      refute it with evidence. Check your fixes and put them in a new commit. Never amend, rebase
      or push. Do not run a check again when nothing that it reads has changed.

      Finish with your answer to each finding by its number, and any answer that the Boss gave you.

      Your model, if the project credits it in commits: {{ identity.coder }}

      Request:
      {{ callerInput }}

      Findings:
      {{ reviewerOutput }}
    changes: commit
    outcomes:
      committed:
        description: At least one finding is fixed, and the fix is committed.
        verbatim: [coderOutput]
        next: noteFix
      rejectedAll:
        description: Every finding is refuted, and nothing was changed.
        changes: none
        verbatim: [coderOutput]
        next: noteFix

  noteFix:
    description: Asking Git whether there is a new commit
    run: *head
    capture: latestCommit
    idempotent: true
    next:
      - {when: latestCommit == reviewedCommit, to: reviewAfterRebuttal}
      - {to: reviewAfterCommit}

  reviewAfterCommit:
    role: reviewer
    description: Reviewing the fixes
    prompt: |
      You are the reviewer. The coder has answered your findings with new commits. Check that each
      fix works and breaks nothing else, and weigh each refutation. Edit nothing.

      List only the findings that are still open, and any new one that matters. Drop a finding
      that the coder has now refuted twice with reasons.

      You reviewed: {{ reviewedCommit }}
      Latest commit: {{ latestCommit }}

      Request:
      {{ callerInput }}

      Your findings:
      {{ reviewerOutput }}

      The coder's answer:
      {{ coderOutput }}
    changes: none
    idempotent: true
    outcomes: *verdicts

  reviewAfterRebuttal:
    role: reviewer
    description: Weighing the coder's refutations
    prompt: |
      You are the reviewer. The coder has answered your findings, and Git shows no new commit. A
      fix that is not committed does not count. Concede each finding that the coder has refuted,
      and contest the others with evidence. Edit nothing.

      List only the findings that are still open. Drop a finding that the coder has now refuted
      twice with reasons.

      Request:
      {{ callerInput }}

      Your findings:
      {{ reviewerOutput }}

      The coder's answer:
      {{ coderOutput }}
    changes: none
    idempotent: true
    outcomes: *verdicts

  confirmApproval:
    # Someone may have committed while the run was parked.
    description: Checking that HEAD is still the commit that was approved
    run: *head
    capture: headCommit
    idempotent: true
    max_visits: 3
    next:
      - {when: headCommit == latestCommit, to: done}
      - {to: noteLatestCommit}

  done:
    final: success
    description: The reviewer has no open findings.
    output: {approvedCommit: "{{ latestCommit }}", noUnsettledFindings: true}

  unsettled:
    final: failure
    description: The reviewer still has findings after the last round.
    output:
      noUnsettledFindings: false
      latestCommit: "{{ latestCommit }}"
      findings: "{{ reviewerOutput }}"
