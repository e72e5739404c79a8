import threading

import playcall

DONE = '{"guard": "done"}'
OK = playcall.PlayerResult("ok", "secret reply")


def book(state, name="one"):
    return playcall.loads(
        f"schema: 1\nid: {name}\nroles: [a, b]\ninput: task\nstart: work\nstates:\n"
        f"  work: {{{state}, next: done}}\n  done: {{final: success}}\n"
    )


ONE = book("role: a, prompt: '{{ task }}'")
CALLER = book("call: one", "caller")
PAIR = book("parallel: {x: {role: a, prompt: secret}, y: {role: b, prompt: secret}}", "pair")
SLEEPER = book("run: 'echo $$ >> pids; sleep 600'")


def our_threads():
    return [each for each in threading.enumerate() if each.name.startswith("playcall")]
