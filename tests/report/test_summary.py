import pytest

from playcall import PlaycallError
from playcall.harness import Feedback
from playcall.harness.evidence.rows import Cost, Spending
from playcall.harness.report import summarize, write_report
from tests.report.runs import edit, result, write_run


def summary_of(path, actors, **fields):
    return summarize(write_run(path, actors, traces=0, **fields))


def comparison_of(path, first, second):
    (comparison,) = summary_of(path, {"solo": first, "reviewed": second}).comparisons
    return comparison


def test_repeats_that_agree_do_not_narrow_an_interval(tmp_path):
    (once,) = summary_of(tmp_path, {"a": ["P"] * 6 + ["F"] * 4}).actors
    (often,) = summary_of(tmp_path, {"a": ["P" * 50] * 6 + ["F" * 50] * 4}).actors
    assert (often.passed, often.finished) == (300, 500)
    assert often.pass_rate == once.pass_rate


def test_one_case_gives_a_wide_interval_and_no_conclusion(tmp_path):
    summary = summary_of(tmp_path, {"a": ["F" * 20], "b": ["P" * 20]})
    assert summary.actors[1].pass_rate.low == pytest.approx(0.2065, abs=1e-4)
    assert summary.comparisons[0].conclusion == "unclear"
    assert "On this case alone, the interval of b is 83.9% to 100%." in summary.notes


def test_pass_at_k_takes_only_the_cases_with_k_results(tmp_path):
    summary = summary_of(tmp_path, {"a": ["PFFF", "FFFF", "P---"]})
    figures = {k: (it.value, it.cases) for k, it in summary.actors[0].pass_at.items()}
    assert figures == {1: (1.25 / 3, 3), 2: (0.25, 2), 3: (0.375, 2), 4: (0.5, 2)}
    assert any("weighs the same" in note for note in summary.notes)


def test_pairing_finds_a_difference_that_overlapping_intervals_hide(tmp_path):
    first, second = ["P"] * 50 + ["F"] * 50, ["P"] * 60 + ["F"] * 40
    summary = summary_of(tmp_path, {"solo": first, "reviewed": second})
    assert summary.actors[0].pass_rate.high > summary.actors[1].pass_rate.low
    (it,) = summary.comparisons
    assert (it.conclusion, it.better_on, it.worse_on, it.same_on) == ("better", 10, 0, 90)
    assert it.sentence == (
        "reviewed passes more often than solo: +10 points over 100 shared cases "
        "(95% interval +5.5 to +17.4)."
    )
    assert summarize(tmp_path, baseline="reviewed").comparisons[0].conclusion == "worse"


def test_equal_results_are_not_called_equal_actors(tmp_path):
    it = comparison_of(tmp_path, ["P"] * 10, ["P"] * 10)
    assert it.sentence.startswith("This run does not show whether")
    assert it.difference.low < -0.25 < 0.25 < it.difference.high


@pytest.mark.parametrize(("cases", "conclusion"), [(5, "unclear"), (6, "better")])
def test_no_difference_is_claimed_on_fewer_than_six_cases(tmp_path, cases, conclusion):
    it = comparison_of(tmp_path, ["FFF"] * cases, ["PPP"] * cases)
    assert it.difference.low > 0
    assert it.conclusion == conclusion


def test_only_shared_cases_are_compared(tmp_path):
    cheap, dear = result("F", charged=1.0), result("P", charged=100.0)
    it = comparison_of(tmp_path, [[cheap], [dear], "-"], [[result("P", charged=2.0)], "-", "F"])
    assert (it.difference.cases, it.difference.value, it.cost_ratio) == (1, 1, 2)
    it = comparison_of(tmp_path, ["P", "-"], ["-", "P"])
    assert it.difference is None
    assert "no counted case in common" in it.sentence


def test_excluded_participants_are_in_no_figure(tmp_path):
    lost = result("H", ms=9_000_000, charged=50.0, unpriced=1)
    kept = [[result(letter, charged=0.5)] * 2 for letter in "PPPFE" * 4]
    clean = summary_of(tmp_path / "clean", {"a": kept, "b": kept})
    mixed = summary_of(tmp_path / "mixed", {"a": [[it, lost] for it, _ in kept], "b": kept})
    actor, (it,) = mixed.actors[0], mixed.comparisons
    assert (actor.passed, actor.finished, actor.excluded) == (12, 20, 20)
    assert actor.pass_rate == clean.actors[0].pass_rate
    assert actor.pass_rate_bounds == pytest.approx((0.3, 0.8))
    assert (actor.duration_ms.max, actor.finished_cost.charged_usd) == (1000, 10)
    assert it.difference == clean.comparisons[0].difference
    assert (it.cost_ratio, it.duration_ratio, it.excluded, it.cases_left_out) == (1, 1, 20, 0)
    assert "20 of 80 participants (the set-up failed: 20)" in mixed.warning
    assert (actor.totals.excluded, actor.totals.cost.charged_usd) == ({"setup": 20}, 1010)


@pytest.mark.parametrize("rest", [20, 2, 0])
def test_a_comparison_says_how_many_cases_exclusions_took_from_it(tmp_path, rest):
    it = comparison_of(tmp_path, ["H"] * 20 + ["P"] * rest, ["P"] * (20 + rest))
    assert (it.conclusion, it.difference and it.difference.value) == (
        "unclear",
        0 if rest else None,
    )
    assert it.sentence.endswith(f"leave out 20 of the {20 + rest} cases that both ran.")


@pytest.mark.parametrize(("lead", "sides"), [("better", 1), ("worse", -1)])
def test_no_lead_is_claimed_that_the_excluded_could_undo(tmp_path, lead, sides):
    """The two are equally good, but every failure of one of them was excluded."""
    honest, excused = ["P", "P", "F", "F"] * 10, ["P", "H"] * 20
    it = comparison_of(tmp_path, *[honest, excused][::sides])
    assert (it.difference.value, it.conclusion) == (0.5 * sides, "unclear")
    assert "but 20 excluded participants could change that" in it.sentence
    it = comparison_of(tmp_path / "few", *[honest, ["H"] * 2 + ["P"] * 38][::sides])
    assert it.conclusion == lead


def test_several_comparisons_share_the_risk_of_error(tmp_path):
    base, other = ["P", "F"] * 20, ["P"] * 40
    alone = comparison_of(tmp_path, base, other)
    first, _ = summary_of(tmp_path, {"a": base, "b": other, "c": other}).comparisons
    assert "97.5% interval" in first.sentence
    assert first.difference.low < alone.difference.low


@pytest.mark.parametrize(
    ("spent", "words", "ratio"),
    [
        ({"charged": 0.5}, "cost $0.50 charged against $0.25 charged (2.00x).", 2),
        ({"estimated": 0.5}, "cost $0.50 estimated against $0.25 charged (2.00x).", 2),
        ({"charged": 0.5, "estimated": 0.5}, "$1.00 charged and estimated against", 4),
        ({"charged": 0.5, "unpriced": 1}, "at least $0.50 charged against $0.25 charged. ", None),
        ({"unpriced": 1}, "an unknown amount against $0.25 charged. The cost of 1 of", None),
    ],
)
def test_a_cost_says_what_it_is_made_of(tmp_path, spent, words, ratio):
    it = comparison_of(tmp_path, [[result("P", charged=0.25)]], [[result("P", **spent)]])
    assert words in it.cost_sentence
    assert it.cost_ratio == ratio


def test_an_unknown_cost_is_not_plotted_as_zero(tmp_path):
    case = [result("P", charged=3.0, ms=10), result("P", unpriced=1, ms=30)]
    (actor,) = summary_of(tmp_path, {"a": [case]}).actors
    assert (actor.known_cost_usd.count, actor.known_cost_usd.median) == (1, 3)
    assert (actor.duration_ms.count, actor.duration_ms.median) == (2, 20)


def test_a_stopped_run_is_marked_and_those_cut_short_are_in_no_rate(tmp_path):
    discarded = Spending(cost=Cost(charged_usd=1.5))
    summary = summary_of(tmp_path, {"a": ["P", "A", "-"]}, state="stopped", discarded=discarded)
    assert summary.warning.startswith("Unfinished run: results for 1 of 3 planned")
    assert (summary.actors[0].finished, summary.run.verdict) == (1, "fail")
    assert "$1.50 charged" in summary.notes[-1]


def test_after_a_crash_the_figures_come_from_the_rows(tmp_path):
    write_run(tmp_path, {"a": ["P", "F", "-"]}, state="running")
    edit(tmp_path / "run.json", lambda run: run.update(totals={}, verdict="pass"))
    with (tmp_path / "results.jsonl").open("a") as results:
        results.write('{"id": "a/ca')
    summary = summarize(tmp_path)
    assert (summary.run.totals.participants, summary.run.verdict) == (2, "fail")
    assert "crashed" in summary.warning


def test_a_dry_run_has_no_figures(tmp_path):
    summary = summary_of(tmp_path, {"a": ["-"], "b": ["-"]}, mode="dry-run")
    assert summary.warning.startswith("Dry run")
    assert (summary.actors[0].pass_rate, summary.comparisons) == (None, [])


def test_lanes_are_compared_unless_they_are_a_crowd(tmp_path):
    summary = summary_of(tmp_path, {"a/wide": ["P"], "a/phone": ["F"]})
    assert [actor.name for actor in summary.actors] == ["a/wide", "a/phone"]
    (crowd,) = summary_of(tmp_path, {f"a/{n}": ["P"] for n in range(50)}).actors
    assert (crowd.name, crowd.passed, crowd.pass_rate.cases) == ("a", 50, 1)


def test_feedback_is_grouped_and_bounded(tmp_path):
    def gave_up(actual):
        found = Feedback(summary="Gave up.", expected="Done.", actual=actual, owner="unknown")
        return [result("G", feedback=(found,))]

    cases = [gave_up(f"Friction {n}") for n in (*range(300), 7, 7)]
    summary = summary_of(tmp_path, {"a": cases})
    first = summary.feedback[0]
    assert (first.feedback.actual, first.count, first.participant) == (
        "Friction 7",
        3,
        "a/case-7/1",
    )
    assert (len(summary.feedback), summary.feedback_count) == (200, 302)
    assert "These are 202 of 302 candidates." in write_report(tmp_path).read_text()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"index": 1}, "results.jsonl:2 is damaged: .* has a row already"),
        ({"actor": "stranger"}, "results.jsonl:1 is damaged: .* is not in the plan"),
        ({"durationMs": -1}, "impossible duration"),
        ({"verdict": "great"}, "results.jsonl:1 is damaged"),
    ],
)
def test_damaged_rows_are_refused_and_the_old_page_is_kept(tmp_path, change, cause):
    page = write_report(write_run(tmp_path, {"a": ["P", "P"]}))
    before = page.read_bytes()
    edit(tmp_path / "results.jsonl", lambda row: row.update(change))
    with pytest.raises(PlaycallError, match=cause):
        write_report(tmp_path)
    assert page.read_bytes() == before
