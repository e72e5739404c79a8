"""Ending the calls of nested playbooks that had parked."""

from playcall.actors.nested import call_details
from playcall.machine.events import ChildEnded
from playcall.machine.position import ParkedChild, Step, parked_calls
from playcall.ports.wire import JsonObject
from playcall.runtime.boundary import Boundary
from playcall.runtime.engine import Engine
from playcall.runtime.payloads import error_ending


async def dismiss_children(boundary: Boundary) -> None:
    engine = boundary.engine
    for step, child in parked_calls(engine.position):
        finish = {"status": "aborted", "childSessionId": child.child_session_id}
        try:
            await engine.setup.ports.dismiss_playbook(child.call)
        except BaseException as failure:
            if boundary.absorb(failure):
                finish |= error_ending(failure)
        finish_call(engine, step, child, finish)
        await boundary.drain()


def finish_call(engine: Engine, step: Step, child: ParkedChild, finish: JsonObject) -> None:
    payload = call_details(step.state_id, child.playbook_id, child.text) | finish
    if step.item is not None:
        payload["item"] = step.item
    engine.emitter.trace_in_turn(child.turn_id, "playbook.call.finished", payload, child.call_id)
    engine.send(ChildEnded(step.key))
