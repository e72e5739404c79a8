schema: 1
id: solo
description: The coder fixes the bug alone.
roles: [coder]
adjudicate: marker
input: task
start: fix
states:
  fix:
    role: coder
    description: Fixing the bug
    prompt: "Fix this bug in toolbox.py: {{ task }}"
    next: done
  done: {final: success, description: The coder has made a fix.}
