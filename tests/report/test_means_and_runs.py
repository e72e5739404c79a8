import random

import pytest

from playcall.harness import compare_runs, summarize, write_comparison
from tests.report.runs import result, write_run


def scored(values):
    return [
        [result("F", score=it) if isinstance(it, int | float) else it for it in case]
        for case in values
    ]


def test_a_mean_is_over_cases_and_a_missing_reward_is_nothing(tmp_path):
    rewarded = result("F", score=1.0, rewards={"reward": 1.0, "speed": 40.0})
    summary = summarize(write_run(tmp_path, {"a": [[rewarded, "-"], ["T", "T"]]}))
    means = summary.actors[0].means
    assert {name: (it.value, it.cases) for name, it in means.items()} == {
        "score": (0.5, 2),
        "speed": (40, 1),
    }
    assert means["score"].low == pytest.approx(summarize_rate(tmp_path / "rate").low, abs=1e-6)
    assert "With no score, and so counted as 0: 2 participants of a." in summary.notes


def test_a_reward_that_only_some_tasks_give_is_a_mean_over_those(tmp_path):
    style, speed = (result("P", score=0.5, rewards={name: 1.0}) for name in ("style", "speed"))
    summary = summarize(write_run(tmp_path, {"a": [[style], [speed]], "b": [[style], ["T"]]}))
    a, b = ({name: (it.value, it.cases) for name, it in x.means.items()} for x in summary.actors)
    assert a["style"] == a["speed"] == b["style"] == (1, 1)
    assert not any("With no style" in note for note in summary.notes)


def summarize_rate(path):
    return summarize(write_run(path, {"a": ["P", "F"]})).actors[0].pass_rate


@pytest.mark.parametrize(
    ("ours", "theirs", "conclusion"),
    [
        ([0.9] * 30, [0.4] * 30, "higher"),
        ([120] * 30, [900] * 30, "lower"),
        ([1] * 5, [0] * 5, "unclear"),
        ([0.9] * 15 + ["H"] * 15, [0.4] * 30, "unclear"),
    ],
)
def test_paired_means(tmp_path, ours, theirs, conclusion):
    actors = {"base": scored([it] for it in theirs), "new": scored([it] for it in ours)}
    (mean,) = summarize(write_run(tmp_path, actors)).comparisons[0].means
    assert mean.conclusion == conclusion
    assert mean.difference.value == pytest.approx(ours[0] - theirs[0])


def test_the_interval_of_a_skewed_mean_covers_the_truth(tmp_path):
    draw = random.Random(1).betavariate
    actors = {f"a{n}": scored([draw(0.3, 1.2)] for _ in range(12)) for n in range(150)}
    means = [it.means["score"] for it in summarize(write_run(tmp_path, actors, traces=0)).actors]
    assert sum(it.low <= 0.2 <= it.high for it in means) >= 0.93 * len(means)


def test_runs_are_paired_by_actor_and_by_the_id_of_a_case(tmp_path):
    names = ["<b>x", *(f"c{n}" for n in range(20))]
    first = write_run(tmp_path / "1/run", {"a": "P" + "F" * 20, "b": "P" * 21}, names=names)
    later = {"b": "P" * 21, "c": "P" * 19 + "FP"}
    second = write_run(tmp_path / "2/run", later, names=[*names[-2::-1], "new"])
    found = compare_runs(first, second)
    same, other = (pair.comparison for pair in found.pairs)
    assert (same.actor, same.baseline, same.same_on) == ("run#2:b", "run#1:b", 20)
    assert (other.baseline, other.conclusion, other.better_on) == ("run#1:a", "better", 19)
    assert (found.pairs[1].changes[0].case, found.pairs[1].changes[0].direction) == (
        "<b>x",
        "worse",
    )
    assert "Left out: 1 case that run#2 ran and run#1 did not." in found.warnings
    page = write_comparison(found, second).read_text()
    assert ("&lt;b&gt;x" in page, "<b>x" in page, str(tmp_path) in page) == (True, False, False)
