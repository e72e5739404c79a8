"""One module for each kind of invocation: player, Captain, judge, script and nested call."""
