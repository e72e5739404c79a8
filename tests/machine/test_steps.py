from msgspec.structs import replace

from playcall.machine import events
from playcall.machine.load import loads
from playcall.machine.position import Step, initial, pending_questions
from playcall.machine.transition import transition
from playcall.ports.values import ErrorInfo

PORT = loads("""
schema: 1
id: port
roles: [coder]
start: port
states:
  port: {role: coder, prompt: Port it., restart: {attempts: 2}, next: done}
  done: {final: success}
""")


def test_the_live_steps_of_one_state_move_independently():
    first, second, third = steps = [Step("port", item + 1, item=item) for item in range(3)]
    position = replace(
        initial(PORT, {}), at="port", phase="busy", steps={it.key: it for it in steps}, serial=3
    )

    def send(event):
        nonlocal position
        position, effect = transition(PORT, position, event)
        return effect

    send(events.Chose(third.key, "done"))
    send(events.Asked(first.key, "Which file?"))
    retry = send(events.Failed(second.key, ErrorInfo("WorkflowError", "no")))
    assert (retry.step.key, retry.step.attempt) == ("port[1]", 2)
    send(events.Chose(second.key, "done"))
    send(events.Joined("port"))
    assert position.phase == "waiting"
    assert [it.question_id for it in pending_questions(PORT, position)] == ["port[0]"]

    fork = send(events.Answer(first.key, "a.py"))
    assert [(it.key, it.answer) for it in fork.steps] == [("port[0]", "a.py")]
    send(events.Chose(first.key, "done"))
    send(events.Joined("port"))
    assert (position.at, position.phase) == ("done", "done")
