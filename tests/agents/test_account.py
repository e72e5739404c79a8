import math
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from playcall.agents.contract import Usage
from playcall.agents.cost.account import SpendAccount


def spend(account, call, usd):
    account.update(call, account.price(Usage(1, 1, cost_usd=usd)))


@pytest.mark.parametrize(("calls", "cap"), [(10, 1.0), (3, 0.3), (10_000, 1000.0)])
def test_dimes_reach_a_cap_and_do_not_pass_it(calls, cap):
    account = SpendAccount(cap, None)
    for call in range(calls):
        assert not account.reached
        spend(account, call, 0.1)
        account.close(call)
    assert (account.spend.usd, account.reached, account.passed) == (cap, True, False)


@given(st.lists(st.tuples(st.integers(0, 5), st.decimals(0, 1000, places=9))))
def test_the_total_is_the_exact_sum_of_each_calls_latest_figure(reports):
    account = SpendAccount(None, None)
    for call, usd in reports:
        spend(account, call, float(usd))
    latest = dict(reports)
    assert account.spend.usd == float(sum(latest.values(), Decimal(0)))
    assert (account.spend.calls, account.spend.input) == (len(latest), len(latest))


@pytest.mark.parametrize("usd", [math.nan, math.inf, -5.0])
def test_a_cost_that_is_no_amount_is_unknown_and_spoils_no_total(usd):
    account = SpendAccount(1, None)
    spend(account, "sound", 2)
    spend(account, "broken", usd)
    assert (account.spend.usd, account.spend.unpriced_calls, account.passed) == (2, 1, True)
