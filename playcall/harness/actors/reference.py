"""The two actors that test a lab itself: one should pass every case, and the other none."""

import abc

from playcall.harness.actors.contract import Actor, ActorInput, ActorResult, Setup
from playcall.harness.actors.folder import script_item
from playcall.harness.actors.recorder import Driver, Recorder, record
from playcall.harness.evidence.outcomes import Ending, excluded
from playcall.harness.evidence.trace import Capabilities
from playcall.ports.results import ScriptRequest
from playcall.supervision.script import run_script

LAB_VARIABLE = "PLAYCALL_LAB"
NO_SOLUTION = "The case has no `solution`."


class _Reference(Actor):
    uses_model = False
    works_through_programs = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        setup.takes_only()

    @staticmethod
    def capabilities() -> Capabilities:
        return Capabilities(lanes=("code",))

    async def run(self, input: ActorInput) -> ActorResult:
        driver = Driver(self.id, "json-stream", "code", self.capabilities())
        return await record(input, driver, self._work, prompt=input.prompt())

    @abc.abstractmethod
    async def _work(self, recorder: Recorder) -> Ending: ...


class Oracle(_Reference):
    """Runs the case's reference solution. What that prints is its final message."""

    id = "oracle"
    sees_answers = True

    async def _work(self, recorder: Recorder) -> Ending:
        input = recorder.input
        if (solution := input.solution) is None:
            return excluded("setup", NO_SOLUTION)
        env = {LAB_VARIABLE: str(self.setup.lab.folder), **solution.env}
        request = ScriptRequest("", solution.command, str(input.cwd), env, solution.stdin)
        result = await run_script(request, whole_tree=True)
        recorder.put(script_item("solution", f"Solution: {solution.command}", request, result))
        recorder.final_message = result.output
        if result.exit_status:
            return Ending("actor_error", f"The solution exited with status {result.exit_status}.")
        return Ending("turn_completed", "The solution ran.")


class Nop(_Reference):
    """Changes nothing."""

    id = "nop"
    uses_workspace = False

    async def _work(self, recorder: Recorder) -> Ending:
        # A participant that is silent too would fail unchecked, which says nothing of the check.
        recorder.add("message", "Message", "I did nothing.")
        recorder.final_message = ""
        return Ending("turn_completed", "It did nothing.")
