import pytest

from playcall.agents.contract import Usage
from playcall.agents.cost import Rate, Spend, estimate

RATES = {
    " My-Model": Rate(
        input_usd_per_token=2e-6,
        output_usd_per_token=1e-5,
        cached_input_usd_per_token=2e-7,
        as_of="2026-01-01",
        source="contract",
    )
}
USAGE = Usage(1000, 100, cached_input=500, cache_write_input=100, model="my-model")


def test_cached_tokens_cost_their_own_rate_or_else_that_of_input():
    breakdown = estimate(USAGE, RATES).breakdown
    assert (breakdown.input_usd, breakdown.output_usd) == (0.0011, 0.001)


@pytest.mark.parametrize("model", ["claude-sonnet-4-5", "anthropic/claude-sonnet-4-5"])
def test_known_models_are_priced_unless_the_operator_says_otherwise(model):
    usage = Usage(100_000, 10_000, model=model)
    listed = estimate(usage)
    assert listed.estimated_cost_usd == 0.45
    assert listed.source.startswith("genai-prices")
    assert estimate(usage, {model: RATES[" My-Model"]}).estimated_cost_usd == 0.3


@pytest.mark.parametrize(
    ("usage", "reason"),
    [(Usage(model="gpt-5"), "no_token_usage"), (USAGE, "no_rate_for_model")],
)
def test_nothing_is_guessed(usage, reason):
    wire = estimate(usage).to_json()
    assert (wire["estimatedCostUsd"], wire["ratesAsOf"], wire["reason"]) == (None, None, reason)


def test_a_total_keeps_charged_estimated_and_unknown_apart():
    calls = [Usage(10, 5, cost_usd=1.5, model="my-model"), USAGE, Usage()]
    total = sum((Spend.of(usage, RATES) for usage in calls), Spend())
    assert total.usd == pytest.approx(1.5021)
    expected = "over 1,115 tokens, $1.50 charged + $0.0021 estimated + 1 call of unknown cost"
    assert str(total) == expected
