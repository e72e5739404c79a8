# Stand-ins that need no key. For real agents, write `coder: claude` and `reviewer: codex`.
players:
  coder: {adapter: command, command: [python3, stand_in.py, coder]}
  reviewer: {adapter: command, command: [python3, stand_in.py, reviewer]}
