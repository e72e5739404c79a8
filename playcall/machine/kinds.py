"""Every kind of state, by the key that selects it."""

from collections.abc import Mapping
from typing import Any, TypeAlias, get_args

from playcall.machine.each import EachState
from playcall.machine.parallel import ParallelState
from playcall.machine.states import (
    AskState,
    CallState,
    CaptainState,
    FinalState,
    FunctionState,
    PlayerState,
    ScriptState,
)
from playcall.machine.wait import WaitState

State: TypeAlias = (
    PlayerState
    | CaptainState
    | ScriptState
    | FunctionState
    | CallState
    | AskState
    | WaitState
    | ParallelState
    | EachState
    | FinalState
)
KINDS: Mapping[str, Any] = {it.kind: it for it in get_args(State)}
