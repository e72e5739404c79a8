import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from playcall.files import Fault, ValidationError, merge, parse_yaml

JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=20), inner),
    max_leaves=10,
)
QUICK = settings(derandomize=True, database=None, deadline=None, max_examples=200)


def refusal(text):
    with pytest.raises(ValidationError) as caught:
        parse_yaml(text, "f.yaml")
    return str(caught.value)


@pytest.mark.parametrize(
    ("text", "data"),
    [
        ("no: on\nyes: off\ny: n", {"no": "on", "yes": "off", "y": "n"}),
        ("2027-01-02: 2027-01-02 10:00:00", {"2027-01-02": "2027-01-02 10:00:00"}),
        ("[1:30, 010, 0x10, 1e3, TRUE, ~, =, <<]", ["1:30", 10, 16, 1000.0, True, None, "=", "<<"]),
        ("\ufeffa: |\r\n  one\r\n  two\r\n", {"a": "one\ntwo\n"}),
        ("# title\n\n---\n\na: 1  \n\n...\n", {"a": 1}),
        ("a: 1\n---\n", {"a": 1}),
        ("a: |\n  all:\n  \tmake\n", {"a": "all:\n\tmake\n"}),
        ('{\n\t"a": "\\ud83c\\udf89"\n}', {"a": "🎉"}),
        ("{a: , b: '', c : }", {"a": None, "b": "", "c": None}),
        ("a: '! x'", {"a": "! x"}),
        ("a: !!str 1", {"a": "1"}),
        ("# nothing\n", None),
        ("[&a 1, &a 2, *a]", [1, 2, 2]),
        (
            "[&a {x: 1, y: 1}, &b {x: 2, z: 2}, {y: 3, <<: [*a, *b]}]",
            [{"x": 1, "y": 1}, {"x": 2, "z": 2}, {"x": 1, "y": 3, "z": 2}],
        ),
    ],
)
def test_yaml_becomes_plain_json(text, data):
    assert json.dumps(parse_yaml(text).data, sort_keys=True) == json.dumps(data, sort_keys=True)


@QUICK
@given(JSON)
def test_json_is_read_as_json_reads_it(value):
    assert parse_yaml(json.dumps(value, indent=1)).data == value


@QUICK
@given(st.lists(st.sampled_from([*"a1 \n\t:-[]{},'\"\\|>#?!%&*_.", "<<", ": ", "!!int ", "0x"])))
def test_any_text_is_read_or_refused(pieces):
    try:
        data = parse_yaml("".join(pieces), "f.yaml").data
    except ValidationError as error:
        data = [fault.file for fault in error.faults]
        assert set(data) == {"f.yaml"}
    assert json.loads(json.dumps(data, allow_nan=False)) == data


def test_an_alias_is_a_copy():
    first, second = parse_yaml("[&a [1], *a]").data
    assert first == second
    assert first is not second


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("a: 1\nb: 2\na: 3", 3, "a: is given twice; the first is on line 1"),
        ("a:\n\tb: 1", 2, "not a tab"),
        ("a:\n  b: 1\n\tc: 2", 3, "not a tab"),
        ("a:\n  404: x", 2, "the key 404 is not text (put it in quotes)"),
        ("true: x", 1, "the key true is not text"),
        ("a: 1\nb: {{ task }}", 2, "quotes around text that starts with {{"),
        ("a: 1\nb: {{ task }} now", 2, "quotes around text that starts with {{"),
        ("a: 1\nb: Do this: now", 2, "quotes around text that holds ': '"),
        ('a: "C:\\work"', 1, "'single quotes'"),
        ("a: `ls`", 1, "starts with a symbol"),
        ("a: *.py", 1, "starts with a symbol"),
        ("a: ! grep -q TODO x", 1, "starts with !"),
        ("\ufeff# é\r\na: ! true", 2, "starts with !"),
        ("a: 'open\nb: 1\n", 3, "from line 1"),
        ("a:\n    b: 1\n  c: 2", 3, "indentation"),
        ("a: 1\n---\nb: 2", 3, "second document"),
        ("a: {b: Hello, world}", 1, "'world' is a key with no value"),
        ("a: {when: b['c'], to: d}", 1, "holds a comma or a bracket"),
        ("a:\xa01\nb: 2", 1, "no-break space"),
        ("```yaml\na: 1\n```", 1, "Markdown fence"),
        ("a: .nan", 1, "not a value that JSON can hold"),
        ("a: " + "9" * 5000, 1, "not a value that JSON can hold"),
        ('a: "\\ud83c"', 1, "not a value that JSON can hold"),
        ("a: !!python/name:os.getcwd ''", 1, "is not supported"),
        ("a: 1\nb: \x1b[0m", 2, "control character U+001B"),
        ("<<: 1", 1, "<< takes a map"),
    ],
)
def test_a_mistake_is_named_with_its_line(text, line, words):
    message = refusal(text)
    assert message.startswith(f"f.yaml:{line}: ")
    assert words in message


def test_all_duplicate_keys_are_reported_together():
    assert len(refusal("a: 1\na: 2\nb: {c: 1, c: 2}").splitlines()) == 2


def doubling(first):
    return f"a0: &a0 {first}\n" + "".join(
        f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)
    )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[" * 100_000, "nested over 64 levels"),
        ("- " * 100_000, "nested over 64 levels"),
        ("&a [*a]", "contains itself"),
        ("&a {<<: *a}", "contains itself"),
        (doubling("x"), "aliases repeat over 100,000 values"),
        (doubling("x" * 100_000), "characters"),
        ("#" * (4 * 2**20 + 1), "over the limit"),
    ],
    ids=["flow", "block", "loop", "merge loop", "many values", "long values", "size"],
)
def test_a_file_past_a_limit_is_refused(text, words):
    assert words in refusal(text)


def test_a_path_has_the_line_of_its_key_or_of_what_holds_it():
    document = parse_yaml("a:\n  b:\n    - x\n    - y\nc: 1", "f.yaml")
    paths = [("a", "b"), ("a", "b", 1), ("a", "b", 1, "absent"), ("c",)]
    assert [document.place(path).line for path in paths] == [2, 4, 4, 5]


def test_a_fault_prints_on_one_line_without_terminal_codes():
    assert str(Fault(("a\n\x1b[2J", 0), "is bad", "é")) == "a\\n\\x1b[2J[0]: is bad (é)"


def test_layers_merge_maps_and_replace_the_rest():
    base = parse_yaml("a: {b: 1, c: [1], d: 1}\ne: {f: 1}", "base.yaml")
    over = parse_yaml("\na: {c: [2], d: null}\ne: x", "over.yaml")
    merged = merge(base, parse_yaml(""), over)
    assert merged.data == {"a": {"b": 1, "c": [2], "d": None}, "e": "x"}
    assert merged.place(("a", "b"))[:2] == ("base.yaml", 1)
    assert merged.place(("a", "c", 0))[:2] == ("over.yaml", 2)
    assert base.get("a", "c") == [1]


def test_a_layer_must_be_a_map():
    with pytest.raises(ValidationError, match=r"over\.yaml:1: must be a map, not a list"):
        merge(parse_yaml("a: 1"), parse_yaml("[1]", "over.yaml"))
