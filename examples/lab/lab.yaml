schema: playcall.lab.v1
id: solo-or-reviewed
title: Does a reviewer make the coder better?
subject: {source: workspace, path: repo}
actors:
  - {id: solo, type: playbook, playbook: solo.yaml, config: team.yaml}
  - {id: reviewed, type: playbook, playbook: reviewed.yaml, config: team.yaml}
scenario:
  mode: live
  cases: cases.csv
  checkFiles: checks
  check: python3 -I check.py "$PLAYCALL_CASE"   # -I: it imports nothing that an agent wrote
execution:
  sandbox: auto   # needs bubblewrap; `none` runs the agents and the check with your own rights
  concurrency: 4
  timeoutMs: 300000
