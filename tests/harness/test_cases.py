import pytest

from playcall.files import ValidationError
from playcall.harness.lab.cases import Case, read_cases

CLEAN = 'id,goal,successText\n1,"Fix é, then\n""test"" it",done\n2,Second,\n'
CASES = [
    Case(id="1", goal='Fix é, then\n"test" it', success_text=("done",)),
    Case(id="2", goal="Second"),
]


def read(tmp_path, content, name="cases.csv", warnings=None):
    (path := tmp_path / name).write_bytes(content if type(content) is bytes else content.encode())
    return list(read_cases(path, [] if warnings is None else warnings))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t").replace("é\t", "é,").encode("utf-16"),
        "sep=;\n" + CLEAN.replace(",", ";").replace("é;", "é,"),
        "Our cases,,\n,,\n" + CLEAN + ",,\n\n",
        CLEAN.replace("id,goal,successText", " ID , Goal ,Success text,"),
        CLEAN.replace("\n2", "\nid,goal,successText\n2").replace("Second,\n", "Second"),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, content):
    assert read(tmp_path, content) == CASES


def test_json_lines(tmp_path):
    first = r'{"id": 1, "goal": "Fix é, then\n\"test\" it", "success_text": ["done"]}'
    text = f'\ufeff{first}\r\n\r\n{{"id": "2", "goal": "Second", "check": null}}'
    assert read(tmp_path, text, "cases.jsonl") == CASES


def test_other_columns_are_kept_for_the_scorer(tmp_path):
    warnings = []
    (case,) = read(tmp_path, "id,goal,idx\n1,a,42\n", warnings=warnings)
    assert case.data == {"idx": "42"}
    assert "'idx'" in warnings[0]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("c.csv", "id,goal\n", "holds no case"),
        ("c.csv", "name,task\na,b\n", "no header row"),
        ("c.csv", "id,goal\na,b\na,c\n", ":3: the id 'a' is on line 2 too"),
        ("c.csv", "id,goal\na,\n", ":2: this case has no `goal`"),
        ("c.csv", "id,goal\na,this, that\n", ":2: has a cell under no heading"),
        ("c.csv", 'id,goal\na,"open\nb,next\n', ":2: is not valid CSV"),
        ("c.csv", "id,goal,chek\na,b,c\n", "did you mean 'check'"),
        ("c.csv", "id,goal,Goal\na,b,c\n", "'goal' twice"),
        ("c.csv", "id,goal\na,é\n".encode("cp1252"), "save it as UTF-8"),
        ("c.jsonl", '{"id": "a", "goal": "b"}\n{"id": ', ":2: "),
        ("c.jsonl", '["a"]\n', "must be a JSON object"),
        ("c.jsonl", '{"id": "a", "goal": 3}\n', ":1: Expected `str`.*goal"),
    ],
)
def test_a_fault_is_named(tmp_path, name, content, message):
    with pytest.raises(ValidationError, match=message):
        read(tmp_path, content, name)
