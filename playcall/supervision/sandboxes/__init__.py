"""The kinds of sandbox, behind one interface: `playcall.supervision.sandboxes.backend`."""
