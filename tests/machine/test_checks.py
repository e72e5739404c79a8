"""Each case makes one mistake in a sound playbook, and must get exactly one fault for it."""

import pytest

from playcall.files import ValidationError
from playcall.machine.load import loads
from tests.machine.samples import EVERY_KIND

END = "  done: {final"

# What to replace, with what, the text on the line that is blamed, and words of the fault.
MISTAKES = [
    ("schema: 1\n", "", "id: ship", "schema: is missing (add `schema: 1`)"),
    ("schema: 1", "schema: 2\nnew: key", "schema", "reads schema 1 (upgrade playcall)"),
    ("schema: 1", "schema: '1'", "schema", "must be a whole number"),
    ("schema: 1", "schema: true", "schema", "must be a whole number"),
    ("id: ship", "id: ship it", "id:", "is not an id"),
    ("id: ship", "id: captain", "id:", "is reserved"),
    ("id: ship\n", "", "schema", "id: is missing"),
    ("roles:", "role:", "role: [", "did you mean 'roles'?"),
    ("roles:", "team:", "team", "unknown key"),
    ("[coder, reviewer]", "coder, reviewer", "roles", "must be a list"),
    ("[coder, reviewer]", "[coder, reviewer, Captain]", "roles", "'Captain' is reserved"),
    ("[coder, reviewer]", "[coder, reviewer = a | b]", "roles", "is an alias"),
    ("[coder, reviewer]", "[coder, reviewer, coder]", "roles", "listed twice"),
    ("[coder, reviewer]", "[coder, reviewer, 7]", "roles", "roles[2]: must be text"),
    ("input: task", "input: [task]", "input", "must be text"),
    ('{notes: ""}', "[notes]", "context", "must be a map"),
    ('{notes: ""}', '{notes: "", options: 1}', "context", "'options' is reserved"),
    ('{notes: ""}', '{notes: "", identity: 1}', "context", "'identity' is reserved"),
    ('{notes: ""}', '{notes: "", visits: 1}', "context", "'visits' is reserved"),
    ('{notes: ""}', '{notes: "", a.b: 1}', "context", "is not a field name"),
    ("rounds: 3", "rounds: 3, a b: 1", "options", "is not an option name"),
    ("[notes]", "[note]", "visible", "unknown field 'note' (did you mean 'notes'?)"),
    ("[notes]", "[lastError]", "visible", "cannot be listed"),
    ("[notes]", "[question]", "visible", "cannot be listed"),
    ("[build]", "[review]", "jumps", "is a branch"),
    ("[build]", "[done]", "jumps", "is a final state"),
    ("[build]", "[biuld]", "jumps", "did you mean 'build'?"),
    ("start: plan", "start: plann", "start", "did you mean 'plan'?"),
    ("start: plan", "start: xyz", "start", "unknown state 'xyz' (choose from plan, "),
    ("start: plan\n", "", "schema", "start: is missing"),
    ("states:", "States:", "States", "did you mean 'states'?"),
    ("states:", "steps:", "steps", "unknown key"),
    ("captain: true\n    tools: false", "role: captain", "captain", "has `captain: true`"),
    ("captain: true", "captain: false", "captain", "must be true"),
    ("    captain: true\n", "", "plan:", "needs exactly one of role, captain, run"),
    ("captain: true", "captain: true\n    run: ls", "plan:", "has `captain` and `run`"),
    ("tools: false", "tools: no", "tools", "must be true or false"),
    ("tools: false", "adjudicate: marker", "marker", "only a player state"),
    ('"Plan {{ task }}"', '" "', "prompt", "is blank"),
    ('    prompt: "Plan {{ task }}"\n', "", "plan:", "prompt: is missing"),
    ("role: coder", "role: codr", "codr", "unknown role 'codr' (did you mean 'coder'?)"),
    ("role: coder", "rol: coder", "rol:", "did you mean 'role'?"),
    ("identity.coder", "identity.pilot", "pilot", "unknown role 'pilot'"),
    ("identity.coder", "identity", "You are", "takes one role"),
    ("{{ notes }}", "{{ nots }}", "nots", "unknown placeholder 'nots' (did you mean 'notes'?)"),
    ("{{ notes }}", "{{ rounds }}", "Build {{", "did you mean 'options.rounds'?"),
    ("{{ notes }}", "{{ visits.build }}", "Build {{", "only `when` can read it"),
    ("timeout: 60", "timeout: 0", "timeout", "more than 0 seconds"),
    ("timeout: 60", "timeout: 5m", "timeout", "must be a number"),
    ("timeout: 60", "capture: x", "capture: x", "a player state takes no `capture`"),
    ("attempts: 2", "attempts: 0", "restart", "from 1 to 100"),
    ("attempts: 2, ", "", "restart", "attempts: is missing"),
    ("backoff: 0.5", "backoff: -1", "restart", "0 seconds or more"),
    ("max_visits: 5", "max_visits: '5'", "max_visits", "remove the quotes"),
    ("max_visits: 5", "max_visits: 0", "max_visits", "1 or more"),
    ("max_visits: 5", "max_visits: 2.5", "max_visits", "whole number"),
    ("max_visits: 5", "maxVisits: 5", "maxVisits", "did you mean 'max_visits'?"),
    ("    max_visits: 5\n", "", "on_limit", "no effect without `max_visits`"),
    ("on_limit: lost", "on_limit: build", "on_limit", "circle: build -> build"),
    ("next: verify", "next: verfy", "verfy", "did you mean 'verify'?"),
    ("next: verify", "next: elsewhere", "elsewhere", "unknown state"),
    ("next: verify", "next: ''", "''", "is blank"),
    ("next: verify", "next: []", "[]", "has no default"),
    ("next: verify", "next: [verify]", "[verify]", "must be a map"),
    ("next: verify", "nxt: verify", "nxt", "did you mean 'next'?"),
    ("next: verify", "goto: verify", "goto", "unknown key"),
    ("next: verify", "next: tests", "next: tests", "name its parallel state, 'verify'"),
    ("next: verify", "next: failed", "failed", "`final: failure`"),
    ("    next: verify\n", "", "  build:", "has no `next`"),
    ("      tests:", "      plan: ", "plan: \n", "another state or branch"),
    ("      tests:", "      ready:", "ready", "is reserved"),
    ("make test", "make {{ task }}", "make", 'env: {TASK: "{{ task }}"}'),
    ("make test", "make {{ options.target }}", "make", '"$TARGET"'),
    ("run: make test", "ask: other", "tests:", "needs exactly one of role, run"),
    ("TARGET:", "2ND:", "2ND", "not a name that a shell can read"),
    ('"{{ options.target }}"', "8080", "env", "put it in quotes"),
    ("options.target", "options.targt", "env", "unknown option 'targt'"),
    ("capture: log", "capture: log\n        next: done", "next: done", "a branch takes no `next`"),
    ("capture: log", "capture: log\n        max_visits: 2", "visits: 2", "a branch takes no"),
    (
        "capture: log",
        "capture: log\n        outcomes: {a: {}, b: {}, c: {}}",
        "c: {}",
        "at most two",
    ),
    (
        "capture: log",
        "capture: log\n        outcomes: {a: {fields: {b: c}}}",
        "b: c",
        "no `fields`",
    ),
    (
        "      review:",
        "      again: {role: reviewer, prompt: x}\n      review:",
        " role: rev",
        "role too",
    ),
    ("[remarks]", "[remarks, log]", "judged", "the branch 'tests' writes 'log' too"),
    ("[remarks]", "[remarks, guard]", "judged", "'guard' is reserved"),
    ("[remarks]", "[remarks, exitStatus]", "judged", "only playcall writes"),
    ("[remarks]", "remarks", "judged", "must be a list"),
    ("[remarks]", "[remarks], next: done", "judged", "a branch takes no `next`"),
    ("judged:", "needsBossReply:", "needsBossReply", "is reserved"),
    ("fields:", "field:", "judged", "did you mean 'fields'?"),
    ("    on_error: lost\n", "", "lost: {", "only `on_error` sets it"),
    ("on_error: lost", "on_failure: lost", "on_failure", "unknown key"),
    ("on_error: lost", "on_error: lost\n    timeout: 5", "timeout: 5\n", "takes no `timeout`"),
    ("score > 7", "scor > 7", "scor >", "unknown name 'scor' (did you mean 'score'?)"),
    ("score > 7", "score >", "score >", "not a valid expression"),
    ("score > 7", "score = 7", "score =", "compare with =="),
    ("score > 7", "score && log", "&&", "write `and`"),
    ("score > 7", "'{{ score }} > 7'", "> 7", "without {{ }}"),
    ("score > 7", "len(log) > 7", "len(", "`items | length`"),
    ("score > 7", "log | size", "size", "size"),
    ("score > 7", "log.includes('x')", "includes", "no method includes()"),
    ("score > 7", "identity.coder", "when: identity", "only for `prompt`, `env`"),
    ("visits.build", "visits.biuld", "biuld", "unknown state 'biuld'"),
    ("options.rounds", "options.round", "options.round", "unknown option"),
    ("      - {to: lost}\n", "", "    next:\n", "has no default"),
    ("{when: score > 7, to", "{to", "to: confirm", "are never tried"),
    ("{when: score > 7, to", "{if: score > 7, to", "if:", "unknown key"),
    ("Ship it?", "{{ identity.coder }}?", "ask:", "only for `prompt`, `env`"),
    ("    ask:", "    timeout: 9\n    ask:", "timeout: 9", "needs `on_timeout`"),
    ("    ask:", "    next: lost\n    ask:", "  next: lost", "cannot stand beside `outcomes`"),
    ("no: {next: lost}", "YES: {next: lost}", "YES", "cannot tell this from 'yes'"),
    ("yes: {next: release}", "yes: {}", "yes:", "has no `next`"),
    ("yes: {next: release}", "yes: release", "yes:", "must be a map"),
    ("yes: {next: release}", "yes: {next: done}", "release:", "is unreachable"),
    ("call: deploy", "call: ship", "call:", "cannot call itself"),
    ("call: deploy", "call: ''", "call:", "is blank"),
    ("    next: done", "    outcomes: {a: {next: done}}", "{a:", "a call takes no `outcomes`"),
    ("{{ receipt }}", "{{ identity.coder }}", END, "only for `prompt`, `env`"),
    ("{{ receipt }}", "{{ recipt }}", END, "output.receipt: unknown placeholder"),
    ("lastError.message", "lastError.text", "lost: {", "choose from name, message"),
    ("final: success", "final: succes", END, "did you mean 'success'?"),
    ("final: success", "final: success, next: plan", END, "a final state takes no `next`"),
    (END, "  failed: {final: failure}\n" + END, "failed", "is reserved"),
    (END, "  b: {run: x, next: done}\n  a: {run: x, next: b}\n" + END, "  a: {", "is unreachable"),
]


def faults_of(text):
    with pytest.raises(ValidationError) as caught:
        loads(text, "p.yaml")
    return caught.value.faults


@pytest.mark.parametrize(("old", "new", "blamed", "words"), MISTAKES, ids=lambda text: text[:24])
def test_one_mistake_gives_one_fault_on_its_line(old, new, blamed, words):
    assert old in EVERY_KIND
    text = EVERY_KIND.replace(old, new, 1)
    fault, *others = faults_of(text)
    assert not others
    assert words in str(fault)
    assert fault.file == "p.yaml"
    assert blamed in text.splitlines(keepends=True)[fault.line - 1]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("make test", "docker ps --format '{{ .ID }} {{ end }}' | awk '{print ${#a[@]}}'"),
        ("Review it.", "style={{color:'red'}} \\{{ unknown }} {% raw %}"),
        ("on_limit: lost", "on_limit: failed"),
        ("score > 7", "\"exitStatus == 0 and visits['verify'] and log.strip() != null\""),
        ("[notes]", "[notes, score, log, exitStatus, task]"),
        ("visible: [notes]", "visible:"),
        ("call: deploy", 'call: "{{ options.target }}"'),
    ],
)
def test_what_only_looks_like_a_mistake_is_accepted(old, new):
    assert loads(EVERY_KIND.replace(old, new, 1)) != loads(EVERY_KIND)


def small(states, more=""):
    return f"schema: 1\nid: p\nstart: a\n{more}states:\n" + "".join(f"  {s}\n" for s in states)


def test_a_jump_makes_its_target_reachable():
    states = ["a: {final: success}", "b: {run: x, next: a}"]
    assert loads(small(states, "jumps: [b]\n")).jumps == ("b",)
    assert [fault.message for fault in faults_of(small(states))] == ["is unreachable"]


def test_a_playbook_needs_a_final_state():
    (fault,) = faults_of(small(["a: {run: x, next: a}"]))
    assert fault.message == "there is no final state"


def test_a_loop_with_no_way_out_is_reported_once():
    states = [
        "a: {run: x, next: b, on_error: z}",
        "b: {run: x, next: c}",
        "c: {run: x, next: d}",
        "d: {run: x, next: c}",
        "z: {final: failure}",
    ]
    (fault,) = faults_of(small(states))
    assert str(fault) == "p.yaml:7: states.c: has no way to a final state: c -> d -> c"


def test_limits_may_not_hand_over_in_a_circle():
    limited = "{}: {{run: x, next: z, max_visits: 1, on_limit: {}}}".format
    (fault,) = faults_of(small([limited("a", "b"), limited("b", "a"), "z: {final: success}"]))
    assert fault.message == "goes round in a circle: a -> b -> a"


def test_a_hyphen_in_a_condition_is_explained():
    routes = "[{when: visits.run-tests > 1, to: z}, {to: a}]"
    states = ["a: {run: x, next: run-tests}", f"run-tests: {{run: x, next: {routes}}}"]
    (fault,) = faults_of(small([*states, "z: {final: success}"]))
    assert "write ['run-tests']" in fault.hint


def test_faults_of_every_sort_come_together_in_the_order_of_the_file():
    text = EVERY_KIND + "  spare: {run: x, next: done}\n"
    for old, new in [
        ("role: coder", "role: codr"),
        ("prompt: |", "promt: |"),
        ("{{ notes }}", "{{ nots }}"),
        ("timeout: 60", "timeout: soon"),
        ("next: verify", "next: verfy"),
        ("score > 7", "scor > 7"),
    ]:
        text = text.replace(old, new)
    assert [(fault.line, fault.path[-1]) for fault in faults_of(text)] == [
        (17, "role"),
        (19, "promt"),
        (21, "promt"),
        (22, "timeout"),
        (26, "next"),
        (40, "when"),
        (55, "spare"),
    ]
