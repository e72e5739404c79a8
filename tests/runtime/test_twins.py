"""A session that is restored at every chance must be indistinguishable from one that never is."""

import contextlib
import zlib

import trio
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

import playcall
from playcall import Abort, Outcome, PlaybookResult, PlayerResult
from playcall.testing import Recorder, check_trace
from tests.runtime.kit import through_json


@st.composite
def playbooks(draw):
    names = [f"s{index}" for index in range(draw(st.integers(1, 5)))]
    states = {"end": playcall.FinalState(final="success", output="{{ note }}")}
    for name, onward in zip(names, [*names[1:], "end"], strict=True):
        anywhere = st.sampled_from([*names, "end"])
        common = {
            "description": f"Doing {name}",
            "max_visits": draw(st.integers(1, 3)),
            "on_error": draw(st.none() | anywhere),
        }
        outcomes = {"done": Outcome(next=onward), "other": Outcome(next=draw(anywhere))}
        spoken = outcomes | {"done": Outcome(verbatim=["note"], next=onward)}
        prompt = f"{name} {{{{ task }}}} {{{{ note }}}}"
        branches = {
            f"{name}a": playcall.PlayerState(role="coder", prompt=prompt),
            f"{name}b": playcall.ScriptState(run="x", capture="note"),
            f"{name}c": playcall.CallState(call="child"),
        }
        work = [{"role": "coder", "prompt": prompt + "{{ item }}"}, {"run": "x"}, {"call": "child"}]
        each = {
            "each": draw(st.sampled_from([[], [1, 2, 3], [1, 2, 3], "note"])),
            "join": draw(st.sampled_from(["all", "all_or_cancel", "any", "settled"])),
            "concurrency": draw(st.integers(1, 3)),
            **draw(st.sampled_from(work)),
        }
        kinds = [
            playcall.PlayerState(role="coder", prompt=prompt, outcomes=spoken, **common),
            playcall.CaptainState(prompt=prompt, outcomes=spoken, **common),
            playcall.ScriptState(run="x", outcomes=outcomes, **common),
            playcall.CallState(call="child", into="note", next=onward, **common),
            playcall.AskState(ask=prompt, outcomes=spoken, **common),
            playcall.ParallelState(parallel=branches, next=onward, **common),
        ]
        fan_out = playcall.EachState(into="results", next=onward, **each, **common)
        states[name] = draw(st.sampled_from(kinds) | st.just(fan_out))
    return playcall.Playbook(
        id="book",
        roles=["coder"],
        input="task",
        context={"note": [1, 0.5], "results": []},
        visible=["note", "task", "results"],
        jumps=draw(st.lists(st.sampled_from(names), unique=True)),
        start="s0",
        states=states,
    )


class Dice(Recorder):
    """Ports whose answers are arbitrary, yet follow from the seed and what they were asked."""

    def __init__(self):
        super().__init__()
        self.seed, self.abort, self.fuse = 0, Abort(), -1

    def pick(self, asked, *choices):
        return choices[zlib.crc32(f"{self.seed} {asked}".encode()) % len(choices)]

    async def emit_telemetry(self, topic, payload):
        await super().emit_telemetry(topic, payload)
        self.fuse -= 1
        if self.fuse == 0:
            self.abort.abort()

    async def call_player(self, role, prompt, *, resume):
        token = self.pick(resume, None, f"after {resume}")
        return PlayerResult(self.pick(prompt, "ok", "ok", "ok", "error"), f"by {resume}", token)

    async def call_captain(self, prompt, **options):
        return playcall.CaptainResult(self.pick(prompt, "ok", "ok", "error"), "Said")

    async def call_judge(self, prompt):
        offered = [line[2:] for line in prompt.splitlines() if line.startswith("- {")]
        return self.pick(prompt, *offered, *offered, "unusable")

    async def call_playbook(self, request):
        result = PlaybookResult(self.pick(request, "ok", "error"), "child", "kid", output=[2])
        return self.pick(request.call_id, playcall.Suspended("kid"), playcall.Settled(result))

    async def run_script(self, request):
        return playcall.ScriptResult(self.pick(playcall.current_call().key, 0, 0, 1), "log")


class Twin:
    def __init__(self, playbook):
        self.playbook, self.ports = playbook, Dice()
        self.open(identity=playcall.Identity("twin", "book"))

    def open(self, **how):
        session = playcall.open_session(
            self.playbook, self.ports, run_script=self.ports.run_script, **how
        )
        self.session = trio.run(session.__aenter__)

    def cross(self, boundary, seed, fuse):
        ports = self.ports
        ports.seed, ports.abort, ports.fuse = seed, Abort(), fuse
        try:
            result = run_in_order(boundary, self.session, ports.abort)
        except playcall.PlaycallError as error:
            result = repr(error)
        check_trace(ports.trace)
        emitted = [(topic, payload | {"timestamp": 0}) for topic, payload in ports.telemetry]
        return (
            result,
            emitted,
            ports.statuses,
            self.session.describe(),
            self.session.export_snapshot(),
        )


def run_in_order(function, *args):
    """Run with the scheduler seeded, so that parallel branches interleave alike in both twins."""
    scheduler = trio._core._run
    with contextlib.ExitStack() as stack:
        stack.callback(
            setattr,
            scheduler,
            "_ALLOW_DETERMINISTIC_SCHEDULING",
            scheduler._ALLOW_DETERMINISTIC_SCHEDULING,
        )
        scheduler._ALLOW_DETERMINISTIC_SCHEDULING = True
        scheduler._r.seed(0)
        return trio.run(function, *args)


LUCK = {"seed": st.integers(0, 1000), "fuse": st.just(-1) | st.integers(1, 25)}


class Twins(RuleBasedStateMachine):
    @initialize(playbook=playbooks())
    def begin(self, playbook):
        self.steady, self.restored = Twin(playbook), Twin(playbook)
        self.keys = 0

    def both(self, boundary, seed, fuse):
        assert self.steady.cross(boundary, seed, fuse) == self.restored.cross(boundary, seed, fuse)

    @rule(text=st.sampled_from(["done", "other", "something else", " "]), **LUCK)
    def say(self, text, **luck):
        self.both(lambda session, abort: session.handle_boss_input(text, abort=abort), **luck)

    @precondition(lambda self: self.steady.session.describe().pending_questions)
    @rule(**LUCK)
    def answer(self, **luck):
        asked = self.steady.session.describe().pending_questions[-1].question_id
        self.both(
            lambda it, abort: it.handle_boss_input("so", abort=abort, question_id=asked), **luck
        )

    @precondition(lambda self: self.steady.session.result.pending_call)
    @rule(status=st.sampled_from(["ok", "aborted", "error"]), **LUCK)
    def return_from_child(self, status, **luck):
        call_id = self.steady.session.result.pending_call.call_id
        result = PlaybookResult(status, "child", "kid", output={"k": None})
        self.both(lambda it, abort: it.resume_playbook_call(call_id, result, abort=abort), **luck)

    @precondition(lambda self: self.steady.session.describe().actions)
    @rule(data=st.data(), **LUCK)
    def apply(self, data, **luck):
        action = data.draw(st.sampled_from(self.steady.session.describe().actions))
        self.keys += 1
        self.both(lambda it, abort: it.apply(action.id, str(self.keys), abort=abort), **luck)

    @precondition(lambda self: self.restored.session.export_snapshot())
    @rule()
    def restore(self):
        self.restored.open(snapshot=through_json(self.restored.session.park()))
        assert self.restored.session.describe() == self.steady.session.describe()


TestTwins = Twins.TestCase
TestTwins.settings = settings(max_examples=150, stateful_step_count=20)
