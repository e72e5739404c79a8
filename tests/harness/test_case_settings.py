"""A case's own variables, time, solution and columns, and the actors `oracle` and `nop`."""

import pytest

from playcall import harness
from playcall.files import ValidationError
from tests.harness.labs import KEY, PUPPET, all_text, run_lab, shell, write_lab


@pytest.mark.parametrize("sandbox", ["auto", "none"])
async def test_a_cases_variables_reach_its_setup_its_agent_and_its_check(tmp_path, sandbox):
    cases = [
        {"id": "a", "goal": "Go.", "env": {"N": 1, "DB_PASSWORD": "hunter-two"}},
        {"id": "b", "goal": "Go.", "env": "N=2\r\n"},
    ]
    agent = shell('echo "$PLAYCALL_CASE $N" > said; echo "got $DB_PASSWORD"')
    scenario = {
        "setup": "echo $N > made",
        "check": 'test -n "$N" && test "$(cat made said)" = "$(echo $N; echo $PLAYCALL_CASE $N)"',
    }
    run = await run_lab(
        tmp_path, agent, cases=cases, scenario=scenario, execution={"sandbox": sandbox}
    )
    assert [row.verdict for row in run.rows()] == ["pass", "pass"]
    assert "got [REDACTED_SECRET]" in all_text(run.path)
    assert "hunter-two" not in all_text(run.path)


async def test_a_case_has_its_own_time_and_its_columns_are_in_its_row(tmp_path):
    columns = {"level": 3, "tags": ["io"], "note": f"use {KEY}", "essay": "word " * 999}
    cases = [{"id": "a", "goal": "hang", "timeoutMs": "20", **columns}]
    (row,) = (await run_lab(tmp_path, PUPPET, cases=cases)).rows()
    assert (row.verdict, row.reason) == ("timed_out", "Its time of 0.02 s ran out.")
    assert len(row.data.pop("essay")) <= 300
    assert row.data == {"level": 3, "tags": ["io"], "note": "use [REDACTED_SECRET]"}


async def test_a_cases_time_may_be_written_as_pandas_writes_a_column_with_blanks(tmp_path):
    times = {"text": "20.0", "number": 30.0, "blank": " ", "null": None}
    cases = [{"id": name, "goal": "hang", "timeoutMs": it} for name, it in times.items()]
    run = await run_lab(tmp_path, PUPPET, cases=cases, execution={"timeoutMs": 40})
    seconds = {"text": 0.02, "number": 0.03, "blank": 0.04, "null": 0.04}
    reasons = {name: f"Its time of {it} s ran out." for name, it in seconds.items()}
    assert {row.case: row.reason for row in run.rows()} == reasons


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"env": "just words"}, "one NAME=value on each line"),
        ({"env": {"A B": "1"}}, "cannot set 'A B'"),
        ({"timeoutMs": "5 min"}, "`timeoutMs` must be a whole number .* not '5 min'"),
        *(({"timeoutMs": it}, "`timeoutMs` must") for it in (0, "5.000", "5,000", 0.5, True)),
    ],
)
async def test_a_bad_setting_of_a_case_is_refused(tmp_path, keys, said):
    lab = write_lab(tmp_path, PUPPET, cases=[{"id": "a", "goal": "Go.", **keys}])
    with pytest.raises(ValidationError, match=said):
        await harness.evaluate(lab, tmp_path / "out")


async def test_only_the_oracle_can_read_the_solutions_and_nop_is_checked(tmp_path):
    (tmp_path / "lab").mkdir()
    (tmp_path / "lab/a.txt").write_text("42")
    copy = 'cp "$PLAYCALL_LAB/$PLAYCALL_CASE.txt" answer'
    cases = [{"id": "a", "goal": "Go.", "solution": copy}, {"id": "b", "goal": "Go."}]
    actors = {"type": "oracle"}, {"type": "nop"}, shell(f"cp {tmp_path}/lab/a.txt answer; echo ok")
    run = await run_lab(tmp_path, *actors, cases=cases, scenario={"check": "grep -q 42 answer"})
    found = {row.id: (row.verdict, row.check) for row in run.rows()}
    assert found.pop("oracle/a/1") == ("pass", "passed")
    assert found.pop("oracle/b/1") == ("excluded", None)
    assert set(found.values()) == {("fail", "failed")}
