"""What `playcall.aio` and `playcall.sync` share.

The engine runs on one background thread. A host's call becomes a Trio task there, and each port
that the task reaches is sent back to whoever made the call.

A crossing between threads costs more than a step does, so emissions do not cross one by one: they
travel with the next call of an agent (`host_ports`).

Trio's guest mode would spare no crossing: a guest that waits for an asyncio port polls for I/O on
another thread, and has to be woken through it. It would also put Trio's SIGINT handler and async
generator hooks on the host's thread, stop timeouts and teardown whenever the host's loop is
blocked, and do nothing for hosts that have no loop.
"""
