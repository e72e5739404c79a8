import attrs
import genai_prices
import pytest
from genai_prices.data import providers

from playcall.agents.contract import Usage
from playcall.agents.cost import Rate, Spend, unpriceable
from playcall.agents.cost.estimates import estimate
from playcall.agents.cost.tokens import REQUEST_SIZES, add_usage
from playcall.agents.spec import AgentSpec
from tests.support import fake_dialects
from tests.support.fake_model import Text
from tests.support.real_agents import shell_call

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


def listed(model, *requests):
    """What the price library itself makes of these (input, cached, written, output) requests."""
    names = "input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens"
    usages = (genai_prices.Usage(**dict(zip(names, it, strict=True))) for it in requests)
    return pytest.approx(
        float(sum(genai_prices.calc_price(it, model).total_price for it in usages))
    )


@pytest.mark.parametrize("model", ["gpt-5.6", "claude-sonnet-4-5"])
@pytest.mark.parametrize(
    "sizes", [[300_000], [200_000], [200_001, 272_000, 272_001], [100_000] * 3, [900_000, 40_000]]
)
def test_each_request_is_priced_by_its_own_size(model, sizes):
    total = Usage(model=model)
    for size in sizes:
        total = add_usage(total, Usage(size, 1000, cached_input=20_000, cache_write_input=5000))
    expected = listed(model, *((size, 20_000, 5000, 1000) for size in sizes))
    assert estimate(total).estimated_cost_usd == expected


def test_every_listed_threshold_is_a_size_that_requests_are_told_apart_by():
    models = (model.prices for provider in providers for model in provider.models)
    prices = (it[-1].prices if isinstance(it, list) else it for it in models)
    starts = {tier.start for it in prices for tier in getattr(it.input_mtok, "tiers", ())}
    assert 200_000 in starts
    assert starts <= set(REQUEST_SIZES)


@pytest.mark.parametrize(
    ("adapter", "model"),
    [("openai", "gpt-5.5"), ("codex", "gpt-5.5"), ("claude", "claude-sonnet-4-5[1m]")],
)
async def test_a_long_request_costs_its_higher_rate(adapter, model, bench, fake, real, monkeypatch):
    monkeypatch.setattr(fake_dialects, "INPUT_TOKENS", 300_000)
    local = AgentSpec("openai", model, base_url=fake.url)
    reply = await bench.run(local if adapter == "openai" else real(adapter, model=model))
    assert estimate(reply.usage).estimated_cost_usd == listed(model, (300_000, 40, 0, 20))


@pytest.mark.parametrize("adapter", ["claude", "gemini"])
async def test_a_total_of_short_requests_is_not_a_long_one(adapter, bench, fake, real, monkeypatch):
    monkeypatch.setattr(fake_dialects, "INPUT_TOKENS", 90_000)
    fake.script += [*(shell_call(adapter, f"echo {n}") for n in "ab"), Text("Done.")]
    usage = (await bench.run(real(adapter))).usage
    expected = listed("claude-sonnet-4-5", *[(90_000, 40, 0, 20)] * 3)
    assert estimate(attrs.evolve(usage, model="claude-sonnet-4-5")).estimated_cost_usd == expected


@pytest.mark.parametrize(
    ("model", "endpoint", "priced"),
    [
        ("deepseek-r1:8b", "http://localhost:11434/v1", False),
        ("deepseek-r1:8b", None, False),
        ("deepseek-r1", "http://gpu-box/v1", False),
        ("openai/gpt-oss-20b", "http://localhost:8000/v1", False),
        ("ollama/deepseek-r1", None, False),
        ("deepseek-r1", "https://api.deepseek.com/v1", True),
        ("deepseek/deepseek-r1", None, True),
        ("deepseek/deepseek-r1", "https://openrouter.ai/api/v1", True),
        ("gpt-4o", "http://localhost:4000", True),
    ],
)
def test_open_weights_have_a_price_only_at_a_known_host(model, endpoint, priced):
    assert bool(Spend.of(Usage(1000, 10, model=model, endpoint=endpoint)).usd) == priced
    spec = AgentSpec("openai", model, base_url=endpoint) if endpoint else AgentSpec("codex", model)
    assert (unpriceable(spec, {}) is None) == priced


async def test_a_local_model_is_not_priced_by_its_name(bench, fake):
    reply = await bench.run(AgentSpec("openai", "deepseek/deepseek-r1", base_url=fake.url))
    assert (reply.usage.input, Spend.of(reply.usage).unpriced_calls) == (100, 1)
