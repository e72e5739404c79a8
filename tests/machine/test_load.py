import copy
import json
import subprocess
import sys

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from playcall.files import ValidationError, json_schema, parse_yaml
from playcall.machine.load import dumps, from_data, load, loads, to_data
from playcall.machine.playbook import Playbook
from playcall.machine.states import Outcome, ScriptState
from tests.machine.samples import EVERY_KIND, FIX


def test_the_example_loads():
    playbook = load(FIX)
    assert list(playbook.states) == ["implement", "test", "review", "done", "unsettled"]
    assert (script := playbook.states["test"].run).endswith("python3 -m pytest -q\n")
    assert playbook.states["test"] == ScriptState(
        description="Testing a copy of HEAD",
        run=script,
        capture="test_log",
        outcomes={"passed": Outcome(next="review"), "broken": Outcome(next="implement")},
    )


SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "notepad": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "no last line end": lambda text: text.rstrip().encode(),
    "title": lambda text: f"# Über 日本語\n\n---\n{text}\n\n".encode(),
    "wide indent": lambda text: text.replace("\n  ", "\n      ").encode(),
    "trailing spaces": lambda text: text.replace(":\n", ":  \n\n").encode(),
    "json": lambda text: json.dumps(parse_yaml(text).data, indent="\t").encode(),
}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_a_playbook_is_the_same_however_it_was_saved(tmp_path, save):
    path = tmp_path / "ship.yaml"
    path.write_bytes(save(EVERY_KIND))
    assert load(path) == loads(EVERY_KIND)


def test_names_may_be_in_any_script():
    text = EVERY_KIND.replace("build", "構築").replace("notes", "résumé").replace("coder", "кодер")
    assert loads(text).needs("構築") == {"task", "résumé"}


@pytest.mark.parametrize("text", ["", "# soon", "Fix the bug, then review.", "- a"])
def test_a_file_that_is_no_playbook_says_what_one_needs(text):
    with pytest.raises(ValidationError, match="it needs schema, id, start and states"):
        loads(text)


@pytest.mark.parametrize("text", [EVERY_KIND, FIX.read_text()], ids=["every kind", "fix"])
def test_a_playbook_comes_back_from_its_data_and_its_text(text):
    playbook = loads(text)
    data = to_data(playbook)
    assert data == parse_yaml(text).data
    for restored in from_data(data), loads(dumps(playbook)):
        assert restored == playbook
        assert dumps(restored) == dumps(playbook)  # Equal maps may still differ in order.
    assert data == to_data(playbook)


def test_the_editor_schema_accepts_playbooks_and_refuses_slips():
    validator = jsonschema.Draft202012Validator(json_schema(Playbook))
    validator.validate(parse_yaml(EVERY_KIND).data)
    for old, new in [("schema: 1", ""), ("captain: true", ""), ("capture", "captur")]:
        assert not validator.is_valid(parse_yaml(EVERY_KIND.replace(old, new)).data)


def slots(value):
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from slots(value[key])


DATA = parse_yaml(EVERY_KIND).data
WORDS = st.sampled_from(sorted({key for _, key in slots(DATA) if isinstance(key, str)} | {""}))
ODD = st.recursive(
    st.sampled_from([None, True, 0, -1.5, "failed", "{{ x }}"]) | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=4,
)


@settings(derandomize=True, database=None, deadline=None, max_examples=400)
@given(st.data())
def test_any_damage_gives_a_playbook_or_faults(choices):
    data = copy.deepcopy(DATA)
    for _ in range(choices.draw(st.integers(1, 4))):
        places = list(slots(data))
        holder, key = places[choices.draw(st.integers(0, len(places) - 1))]
        action = choices.draw(st.sampled_from(["replace", "remove", "rename"]))
        if action == "replace":
            holder[key] = choices.draw(ODD)
        elif action == "remove" or isinstance(holder, list):
            del holder[key]
        else:
            holder[choices.draw(WORDS) + choices.draw(st.sampled_from(["", "s"]))] = holder.pop(key)
    try:
        playbook = from_data(data)
    except ValidationError as error:
        faults = error.faults
    else:
        assert from_data(to_data(playbook)) == playbook
        return
    assert faults


def chain(length, target):
    states = {f"s{n}": {"run": "true", "next": f"{target}{n + 1}"} for n in range(length)}
    states[f"s{length}"] = {"final": "success"}
    return {"schema": 1, "id": "long", "start": "s0", "states": states}


def test_a_long_playbook_loads():
    assert len(loads(json.dumps(chain(2000, "s"))).working) == 2000


def test_a_long_playbook_that_is_wrong_all_over_gets_every_fault():
    with pytest.raises(ValidationError) as caught:
        from_data(chain(5000, "state"))
    assert len(caught.value.faults) == 5000


def test_importing_the_loader_leaves_the_heavy_libraries_alone():
    program = "import sys, playcall.machine.load; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"ruamel.yaml", "cattrs", "jinja2"}.intersection(modules)
