schema: 1
id: notes
description: Draft release notes, and have a person approve them.
roles: [writer]
input: topic
start: draft
states:
  draft:
    role: writer
    description: Drafting the notes
    idempotent: true
    prompt: "Write release notes about: {{ topic }}"
    outcomes:
      drafted: {description: The notes are written., verbatim: [notes], next: confirm}
  confirm:
    ask: "{{ notes }} Publish them?"
    outcomes:
      yes: {next: published}
      no: {next: dropped}
  published: {final: success, output: {notes: "{{ notes }}"}}
  dropped: {final: failure}
