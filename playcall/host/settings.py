"""How one process hosts a run: who watches, who approves, and when to stop."""

from collections.abc import Awaitable, Callable
from typing import TypeAlias

import attrs
from attrs.validators import ge, optional

from playcall.agents.contract import Agent, ApprovalRequest, Decision
from playcall.agents.limits import MAX_WAIT
from playcall.agents.registry import make_agent
from playcall.agents.spec import AgentSpec
from playcall.git.runner import LOCAL_GIT, GitRunner
from playcall.host.observer import AgentCall, Observer
from playcall.ports.ports import ScriptRunner
from playcall.supervision.script import run_script

MAX_VISITS = 100

CallApprover: TypeAlias = Callable[[AgentCall, ApprovalRequest], Awaitable[Decision]]


@attrs.frozen(kw_only=True)
class Settings:
    """Who watches a run, who approves its requests, and when it is stopped."""

    observer: Observer = attrs.Factory(Observer)
    approve: CallApprover | None = None
    """Answers what an agent's ``permissions`` leave open, while the step's timeout waits.
    Without it, such a request is declined."""
    store_approvals: bool = False
    """Have such a request also wait in the store for `answer_approval`."""
    notify: str | None = None
    """A shell command to run when the run needs a person or ends. The session keeps it."""
    ask_always: bool = False
    """Put every request that an agent can raise to ``approve``."""
    max_usd: float | None = attrs.field(default=None, validator=optional(ge(0)))
    """Stop the agents once the session has spent this much. The session keeps its cap, so ``None``
    leaves it as it was and ``math.inf`` lifts it."""
    max_visits: int = attrs.field(default=MAX_VISITS, validator=ge(1))
    """The visits to an agent state after which a loop with no ``max_visits`` is stopped."""
    max_wait: float = attrs.field(default=MAX_WAIT, validator=ge(0))
    """The most seconds that one call waits for rate limits to reset."""
    park_after: float | None = attrs.field(default=None, validator=optional(ge(0)))
    """A ``wait`` with more seconds than this to go leaves the run ``sleeping``. By default each is
    waited out, except by a worker."""
    run_script: ScriptRunner = run_script
    git: GitRunner | None = LOCAL_GIT
    """Runs the checks of ``changes``. ``None`` skips them, for a test with canned agents."""
    keep_files: bool = True
    """In a Git repository, keep the files of each stored step, for its diff and for a fork."""
    make_agent: Callable[[AgentSpec], Agent] = make_agent
