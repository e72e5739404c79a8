import itertools
import math
import random
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from playcall.harness.report.estimates import estimate, pass_at

Z = 1.959963984540054


@pytest.mark.parametrize(
    ("passes", "cases", "low", "high"),
    [
        (81, 263, 0.2553, 0.3662),
        (15, 148, 0.0624, 0.1605),
        (0, 20, 0, 0.1611),
        (1, 29, 0.0061, 0.1718),
        (20, 20, 0.8389, 1),
        (1, 1, 0.2065, 1),
        (0, 1, 0, 0.7935),
    ],
)
def test_with_one_repeat_the_interval_is_wilsons(passes, cases, low, high):
    found = estimate({1: passes, 0: cases - passes})
    assert (found.value, found.cases) == (passes / cases, cases)
    assert (found.low, found.high) == pytest.approx((low, high), abs=5e-5)


def tango_statistic(wins, losses, cases, difference):
    b = -wins - losses + (2 * cases - wins + losses) * difference
    c = -losses * difference * (1 - difference)
    loss_rate = (math.sqrt(b * b - 8 * cases * c) - b) / (4 * cases)
    variance = cases * (2 * loss_rate + difference * (1 - difference))
    return (wins - losses - cases * difference) / math.sqrt(variance)


@pytest.mark.parametrize(
    ("wins", "losses", "cases"), [(1, 7, 21), (86, 150, 1600), (3, 0, 8), (0, 0, 50), (5, 5, 10)]
)
def test_with_one_repeat_the_paired_interval_is_tangos(wins, losses, cases):
    found = estimate({1: wins, -1: losses, 0: cases - wins - losses}, least=-1)
    assert tango_statistic(wins, losses, cases, found.low) == pytest.approx(Z, abs=1e-6)
    assert tango_statistic(wins, losses, cases, found.high) == pytest.approx(-Z, abs=1e-6)


def test_with_many_cases_it_nears_the_clustered_standard_error():
    found = estimate({0.2: 5000, 0.8: 5000})
    assert found.high - found.value == pytest.approx(Z * 0.3 / 100, rel=0.01)


def test_no_cases_give_no_estimate():
    assert estimate({}) is None


@given(st.dictionaries(st.floats(-1, 1), st.integers(1, 10**6), min_size=1, max_size=6))
def test_an_interval_holds_its_mean_has_width_and_stays_on_the_scale(scores):
    found = estimate(scores, least=-1)
    assert -1 <= found.low <= found.value + 1e-12
    assert found.value - 1e-12 <= found.high <= 1
    assert found.high > found.low


@pytest.mark.parametrize(("tries", "passes"), [(1, 0), (1, 1), (5, 2), (6, 0), (6, 6), (7, 1)])
def test_pass_at_k_is_the_share_of_draws_with_a_pass(tries, passes):
    for k in range(1, tries + 1):
        draws = [any(it) for it in itertools.combinations([1] * passes + [0] * (tries - passes), k)]
        assert pass_at(k, tries, passes) == pytest.approx(sum(draws) / len(draws))


WORLDS = {
    "cases are alike": (lambda dice: 0.5, 0.5),
    "cases are easy or hard": (lambda dice: dice.betavariate(0.3, 0.2), 0.6),
    "a few cases are hopeless": (lambda dice: 0.99 * (dice.random() < 0.9), 0.891),
    "passes are rare": (lambda dice: dice.betavariate(0.2, 3.8), 0.05),
}
SIZES = [(5, 10), (20, 1), (20, 5), (100, 3)]
TRIALS = 1000


def share_passed(dice, chance, repeats):
    return sum(dice.random() < chance for _ in range(repeats)) / repeats


@pytest.mark.parametrize("world", WORLDS)
@pytest.mark.parametrize(("cases", "repeats"), SIZES)
def test_the_interval_covers_the_true_rate(world, cases, repeats):
    dice, (draw, truth), covered = random.Random(1), WORLDS[world], 0
    for _ in range(TRIALS):
        found = estimate(Counter(share_passed(dice, draw(dice), repeats) for _ in range(cases)))
        covered += found.low <= truth <= found.high
    assert covered / TRIALS >= 0.91


@pytest.mark.parametrize("world", WORLDS)
@pytest.mark.parametrize(("cases", "repeats"), SIZES)
@pytest.mark.parametrize("mended", [0, 0.2])
def test_the_paired_interval_covers_the_true_difference(world, cases, repeats, mended):
    dice, (draw, truth), covered = random.Random(2), WORLDS[world], 0

    def gap():
        chance = draw(dice)
        better = 1 if dice.random() < mended else chance
        return share_passed(dice, better, repeats) - share_passed(dice, chance, repeats)

    for _ in range(TRIALS):
        found = estimate(Counter(gap() for _ in range(cases)), least=-1)
        covered += found.low <= mended * (1 - truth) <= found.high
    assert covered / TRIALS >= 0.91
