import pickle

import attrs
import pytest

from playcall.files import ValidationError
from playcall.machine.load import loads, to_data
from playcall.machine.parallel import ParallelState
from playcall.machine.playbook import Playbook, checked_options
from playcall.machine.states import (
    FinalState,
    PlayerState,
    Route,
    ScriptState,
)
from playcall.ports.errors import NotJsonError
from tests.machine.samples import EVERY_KIND

SHIP = loads(EVERY_KIND)


def build(state=None, **parts):
    states = {"a": state or ScriptState(run="true", next="z"), "z": FinalState(final="success")}
    return Playbook(**{"id": "p", "start": "a", "states": states} | parts)


def test_a_playbook_built_in_python_is_checked_like_a_file():
    with pytest.raises(ValidationError) as caught:
        build(PlayerState(role="codr", prompt="{{ task }}", next="z"), roles=["coder"])
    assert str(caught.value).splitlines() == [
        "states.a.role: unknown role 'codr' (did you mean 'coder'?)",
        "states.a.prompt: unknown placeholder 'task' (declare it under `context`)",
    ]


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ({"roles": "coder"}, "roles: must be a list"),
        ({"schema": 2}, "reads schema 1"),
        ({"context": {"a": [{1}]}}, r"context.a: the value\[0\] is a set"),
        ({"options": {"a": float("inf")}}, "options.a: the value is not a finite number"),
        ({"state": FinalState(final="success", output=(1,))}, "output: the value is a tuple"),
        ({"state": ScriptState(run=["ls"], next="z")}, "states.a.run: must be text"),
        ({"state": ScriptState(run="ls", timeout=float("nan"), next="z")}, "finite"),
        (
            {"state": ParallelState(parallel={"b": FinalState(final="success")}, next="z")},
            "must be a PlayerState or .*, not a FinalState",
        ),
    ],
)
def test_python_values_of_the_wrong_type_are_refused(parts, words):
    with pytest.raises(ValidationError, match=words):
        build(**parts)


def test_a_playbook_shares_nothing_with_its_caller():
    def parts():
        shared, env, routes = [[1]], {"A": "b"}, [Route(to="z")]
        states = {
            "a": ScriptState(run="true", env=env, next=routes),
            "z": FinalState(final="success", output=shared),
        }
        top = {"roles": ["r"], "context": {"c": shared}, "options": {"o": shared}, "states": states}
        return top, [shared[0], shared, env, routes, *top.values()]

    top, containers = parts()
    playbook = build(**top)
    for container in containers:
        container.clear()
    assert playbook == build(**parts()[0])
    assert playbook.context == {"c": [[1]]}


def test_a_playbook_can_be_pickled_and_evolved():
    assert pickle.loads(pickle.dumps(SHIP)).working == SHIP.working
    with pytest.raises(ValidationError, match="unknown state 'gone'"):
        attrs.evolve(SHIP, start="gone")


def routed(when):
    return build(ScriptState(run="true", next=[Route(when=when, to="a"), Route(to="z")]))


def test_a_function_condition_is_allowed_but_cannot_be_stored():
    playbook = routed(lambda scope: scope["exitStatus"] > 0)
    with pytest.raises(ValidationError, match=r"next\[0\].when: is a Python function"):
        to_data(playbook)


@pytest.mark.parametrize(
    ("when", "counted"),
    [
        ("exitStatus", set()),
        ("visits.a < 3", {"a"}),
        ("visits.values() | sum < 3", {"a", "z"}),
        (bool, {"a", "z"}),
    ],
)
def test_visits_are_counted_where_a_condition_can_see_them(when, counted):
    assert routed(when).counted == counted


def test_a_playbook_knows_its_fields_and_which_a_state_needs():
    written = {"log", "score", "remarks", "receipt", "exitStatus", "lastError"}
    assert SHIP.fields == {"task", "notes", *written}
    assert SHIP.needs("build") == {"task", "notes"}
    assert SHIP.needs("release") == {"log"}
    assert loads(EVERY_KIND.replace("Review it.", "See {{ log }}")).needs("verify") == {"log"}


def test_options_keep_the_json_type_of_their_default():
    playbook = build(options={"rounds": 3, "paths": [], "anything": None})
    given = {"rounds": 2.5, "paths": ["a"], "anything": "x"}
    options = checked_options(playbook, given)
    assert options == given
    assert options["paths"] is not given["paths"]
    with pytest.raises(ValidationError) as caught:
        checked_options(playbook, {"rounds": True, "path": []})
    assert str(caught.value).splitlines() == [
        "options.rounds: must have the type of its default, the number 3, but is true",
        "options.path: is not an option of 'p' (did you mean 'paths'?)",
    ]
    with pytest.raises(NotJsonError, match=r"options\.anything"):
        checked_options(playbook, {"anything": object()})
