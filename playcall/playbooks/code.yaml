schema: 1
id: code
description: Implement a change in the Git repository, commit it, and have it reviewed.
roles: [coder]
input: callerInput
adjudicate: marker
options:
  tasks: 30 # The most tasks that one plan may take.
context:
  irPath: ""
  irTask: ""
  lastError: {name: WorkflowError, message: The review did not approve the work.}
visible: [callerInput, irTask, commits]
start: runFirstPhase

states:
  runFirstPhase:
    role: coder
    description: Making the change, or planning it
    prompt: |
      You are the coder. Carry out the request below in this Git repository.

      Read the project's own specs and contributor notes first, and follow them.
      If the request fits in one commit, make the change, check it, and commit it.
      If it does not, change no code yet. Commit a plan file instead, where the project keeps its
      plans or else under docs/plans/, with a checklist of tasks that fit in one commit each.

      Add new commits only: never amend, rebase or push. Do not run a check again when nothing that
      it reads has changed.

      Finish with a short report for the reviewer: what you did, how you checked it, and any
      answer that the Boss gave you.

      Your model, if the project credits it in commits: {{ identity.coder }}

      Request:
      {{ callerInput }}
    changes: commit
    commits: commits
    outcomes:
      directCommit:
        description: The whole request is carried out and committed.
        verbatim: [coderOutput]
        next: noteLatestCommit
      irCommit:
        description: Only a plan is committed, and its tasks are still to do.
        fields: {irPath: The path of the plan file, irTask: The first task of the plan}
        verbatim: [coderOutput]
        next: runIrTask
      alreadyDone:
        description: An earlier commit already does all that was asked, and you changed nothing.
        changes: none
        verbatim: [coderOutput]
        next: noteLatestCommit

  runIrTask:
    role: coder
    description: Doing the next task of the plan
    prompt: |
      You are the coder. Do the one task named below, and no later one. Check it, tick it off in
      the plan file, and commit both.

      Add new commits only: never amend, rebase or push. Do not run a check again when nothing that
      it reads has changed.

      Finish with a short report. After the last task, make it a report on the whole plan for the
      reviewer, with any answer that the Boss gave you.

      Your model, if the project credits it in commits: {{ identity.coder }}

      Request:
      {{ callerInput }}

      Plan file: {{ irPath }}
      Task: {{ irTask }}
    changes: commit
    commits: commits
    outcomes:
      moreTasks:
        description: The task is committed, and the plan has another open task.
        fields: {irTask: The next open task}
        verbatim: [coderOutput]
        next:
          - {when: visits.runIrTask >= options.tasks, to: tooManyTasks}
          - {to: runIrTask}
      finalTask:
        description: The task is committed, and it was the plan's last.
        verbatim: [coderOutput]
        next: noteLatestCommit

  noteLatestCommit:
    description: Asking Git for the latest commit
    # In a repository with no commit yet, this is empty. Git's warnings must stay out of it.
    run: printf %s "$(git rev-parse --quiet --verify HEAD 2>/dev/null)"
    capture: latestCommit
    idempotent: true
    next: reviewWork

  reviewWork:
    description: Having the work reviewed
    call: review
    text: |
      Review these commits, taken together, against the request. If there are none, the coder says
      that an earlier commit already does it all: check that. Uncommitted files do not count.

      Commits, the newest first: {{ commits }}

      Request:
      {{ callerInput }}

      The coder's report:
      {{ coderOutput }}
    into: review
    on_error: reportedReviewFailure
    next:
      - {when: review is mapping and review.noUnsettledFindings is true, to: done}
      - {to: reportedReviewFailure}

  done:
    final: success
    description: The change is committed, and the review approved it.
    output:
      status: complete
      lastCodeCommit: "{{ latestCommit }}"
      lastCodeOutput: "{{ coderOutput }}"
      approvedCommit: "{{ review.approvedCommit }}"

  reportedReviewFailure:
    final: failure
    description: The change is committed, but the review did not approve it.
    output:
      status: review-failed
      lastCodeCommit: "{{ latestCommit }}"
      lastCodeOutput: "{{ coderOutput }}"
      error: "{{ lastError }}"
      findings: "{{ review.findings }}"

  tooManyTasks:
    final: failure
    description: The plan still has open tasks at the limit. What is done is committed, unreviewed.
    output:
      status: plan-unfinished
      lastCodeOutput: "{{ coderOutput }}"
      plan: "{{ irPath }}"
      nextTask: "{{ irTask }}"
