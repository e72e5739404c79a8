schema: 1
id: decide
description: Settle a design question from two independent proposals, and commit the decision.
roles: [coder, reviewer]
input: callerTopic
adjudicate: marker
context:
  lastError: {name: WorkflowError, message: The review did not approve the decision.}
visible: [callerTopic, commits]
jumps: [independentProposals]
start: independentProposals

states:
  independentProposals:
    description: Getting two independent proposals
    parallel:
      askCoderProposal:
        role: coder
        description: Proposing a design
        prompt: &propose |
          Propose a design for the topic below. Another engineer is doing the same, and neither of
          you sees the other's work. Read the project's own specs and code first. Edit nothing.

          Give your recommendation, the alternatives that you weighed, and what it would cost.

          Topic:
          {{ callerTopic }}
        changes: none
        idempotent: true
        outcomes:
          proposed: {description: The reply is a proposal., verbatim: [coderProposal]}
      askReviewerProposal:
        role: reviewer
        description: Proposing a design
        prompt: *propose
        changes: none
        idempotent: true
        outcomes:
          proposed: {description: The reply is a proposal., verbatim: [reviewerProposal]}
    next: commitCoderProposal

  commitCoderProposal:
    role: coder
    description: Committing the proposal as a decision
    prompt: |
      You are the coder. Write your proposal below into the project's specs or decision records,
      in the form that the project uses, or else as a new file under docs/decisions/. Change no
      code. Commit it as a new commit: never amend, rebase or push.

      Finish with a short report for the reviewer, with any answer that the Boss gave you.

      Your model, if the project credits it in commits: {{ identity.coder }}

      Topic:
      {{ callerTopic }}

      Your proposal:
      {{ coderProposal }}
    changes: commit
    commits: commits
    outcomes:
      committed:
        description: The decision is committed.
        verbatim: [coderOutput]
        next: reviewCommit

  reviewCommit:
    description: Having the decision reviewed
    call: review
    text: |
      Review the decision in these commits. Compare it with the reviewer's own proposal, and make
      a finding of each point where that one is better in a way that matters. The fixes belong in
      the decision, not in code.

      Commits, the newest first: {{ commits }}

      Topic:
      {{ callerTopic }}

      The coder's proposal:
      {{ coderProposal }}

      The reviewer's proposal:
      {{ reviewerProposal }}

      The coder's report:
      {{ coderOutput }}
    into: review
    on_error: reportedReviewFailure
    next:
      - {when: review is mapping and review.noUnsettledFindings is true, to: done}
      - {to: reportedReviewFailure}

  done:
    final: success
    description: The decision is committed, and the review approved it.
    output: "{{ review }}"

  reportedReviewFailure:
    final: failure
    description: The decision is committed, but the review did not approve it.
    output:
      lastDecideCommit: "{{ commits.0 }}"
      noUnsettledFindings: false
      reviewStatus: error
      error: "{{ lastError }}"
      findings: "{{ review.findings }}"
