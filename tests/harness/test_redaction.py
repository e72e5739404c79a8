import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from playcall.agents.redaction import SECRET, Redaction, leak_in, secrets_in
from tests.harness.labs import KEY, all_text, run_lab, run_one, scripted, shell

redact = Redaction().redact_text
DASHES = "-" * 5
PRIVATE_KEY = (
    f"{DASHES}BEGIN RSA PRIVATE KEY{DASHES}\nMIIE\nabcd\n{DASHES}END RSA PRIVATE KEY{DASHES}"
)
MINIMUMS = {
    "sk-": 20,
    "sk_live_": 16,
    "rk_live_": 16,
    "e2b_": 16,
    **dict.fromkeys(("ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_"), 20),
    "AKIA": 16,
    "AIza": 20,
    "hf_": 30,
    "xoxb-": 20,
    "Bearer ": 24,
    "_authToken=": 20,
}


@pytest.mark.parametrize(("prefix", "length"), MINIMUMS.items())
def test_a_token_is_redacted_from_its_minimum_length(prefix, length):
    assert redact(f"é{prefix}{'A' * length} x") == f"é{SECRET} x"
    assert redact(short := prefix + "A" * (length - 1)) == short


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"eyJ{'a' * 20}.{'b' * 20}.{'c' * 10}", SECRET),
        ("mongodb+srv://" + "me:pw@db.example.test/x y", f"{SECRET} y"),
        ("https://8080-abc.e2b.test/path y", f"{SECRET} y"),
        (f"a\n{PRIVATE_KEY}\nb", f"a\n{SECRET}\nb"),
        (PRIVATE_KEY[:40], SECRET),
        (f"{PRIVATE_KEY[32:]}\nb", f"{SECRET}\nb"),
        ("(/private/tmp/a/b) /Users/kim/x", "([REDACTED_LOCAL_PATH]) [REDACTED_LOCAL_PATH]"),
        ("cc -I/home/kim/include", "cc -I[REDACTED_RUNTIME_PATH]"),
        ("a task-management-system-overview", None),
        ("src/tmp/x and postgres://db.example.test/x", None),
    ],
)
def test_shapes_and_paths(text, expected):
    assert redact(text) == (expected or text)
    assert bool(leak_in(text)) == bool(expected)


def test_embedded_json_still_parses():
    nested = json.dumps(json.dumps({"path": "/tmp/a/b", "log": f"line\n{KEY}"}))
    assert json.loads(json.loads(redact(nested))) == {
        "path": "[REDACTED_LOCAL_PATH]",
        "log": f"line\n{SECRET}",
    }


@given(st.lists(st.sampled_from([*MINIMUMS, "A" * 16, "/tmp/", "/home/k", " ", "\\n", "://", '"'])))
def test_redacted_text_has_no_leak(parts):
    assert leak_in(redact("".join(parts))) is None


@pytest.mark.parametrize("unit", ["eyJ-", "redis://a:", "e2b http://a", "/tmp/\\", "Bearer  "])
def test_megabytes_of_near_misses_are_no_trap(unit):
    assert leak_in(redact(unit * 200_000)) is None


def test_known_values_go_whatever_their_shape():
    hooks = Redaction(["hunter2", "hunter22", "SECRET", "abc", 'q"uote'])
    assert hooks.redact_text('hunter22 abc q\\"uote') == f"{SECRET} abc {SECRET}"
    assert hooks.redact_text(SECRET) == SECRET


def test_settings_are_not_taken_for_secrets():
    variables = {"MY_API_KEY": "1234", "MAX_TOKENS": "4096", "LANG": "C.UTF-8", "USE_KEY": "true"}
    assert secrets_in(variables) == ["1234"]
    assert secrets_in(variables, provisioned=True) == ["1234", "4096"]


def test_paths_and_prompts(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "real")
    hooks = Redaction()
    assert hooks.public_path(f"{tmp_path}/link/a", tmp_path / "real") == "[target-cwd]/a"
    assert hooks.public_path(f"{tmp_path}/real", tmp_path / "link") == "[target-cwd]"
    assert hooks.public_path("/home/kim/a", tmp_path) == "[REDACTED_RUNTIME_PATH]"
    assert hooks.prompt_for_log("abc").placeholder == "[persona-prompt sha256:ba7816bf8f01 len:3]"


async def test_planted_secrets_reach_no_file_even_when_split(tmp_path, monkeypatch):
    monkeypatch.setenv("HOST_TOKEN", "from-the-host")
    halves = f"printf {KEY[:9]}; sleep 0.05; echo {KEY[9:]}"
    coloured = rf"printf '{KEY[:9]}\033[1m{KEY[9:]}\n'"
    spill = f'{halves}; {coloured}; echo "$GIVEN $HOST_TOKEN"; pwd'
    lab = tmp_path / "lab"
    (lab / "personas").mkdir(parents=True)
    (lab / "personas/p.yaml").write_text(f"summary: My key is {KEY}")
    (lab / "score.py").write_text(f"def score(ctx): raise ValueError('{KEY}')")
    (lab / "spill.sh").write_text(spill)
    agent = {"env": {"GIVEN": "provisioned-value"}}
    directory = await run_lab(
        tmp_path,
        shell(f"({spill}) | tee $GIVEN.txt; cat", id="talks", agent=agent, persona="p"),
        shell(f"({spill}) >&2; exit 1", id="fails", agent=agent),
        cases=[{"id": KEY, "goal": f"Use {KEY}", "check": f"sh {lab}/spill.sh"}],
        title=KEY,
        review={"scorer": {"ref": "score.py"}},
    )
    stored = all_text(directory.path)
    for planted in KEY[:9], KEY[9:], "from-the-host", "provisioned-value", str(tmp_path):
        assert planted not in stored
    assert f"{SECRET}\n{SECRET}\n{SECRET} {SECRET}\n[target-cwd]\n" in stored


async def test_text_is_redacted_before_it_is_cut(tmp_path):
    filler = "x" * 16_360
    check = f"printf '%s %s' {KEY} {filler}"
    row, trace = await run_one(
        tmp_path, scripted(f"{'x' * 99_980} {KEY}"), scenario={"check": check}
    )
    assert row.verdict == "pass"
    assert trace.items[0].text.endswith(f" {SECRET}")
    assert KEY[-12:] not in all_text(tmp_path / "out")


@pytest.mark.parametrize(
    ("filler", "kept"),
    [("word ", ("word " * 20_000)[:-1] + "…"), ("\x1b[00m", f"  {SECRET} end")],
    ids=["plain", "codes"],
)
async def test_no_secret_shows_where_a_huge_text_is_cut(tmp_path, filler, kept):
    (tmp_path / "reply").write_text(f"{filler * 199_998}  {KEY} end")
    _, trace = await run_one(tmp_path, shell(f"cat {tmp_path}/reply"))
    assert trace.items[0].text == kept
