"""What calls cost. A vendor's charge, our estimate and the unknown are never mixed up."""

from playcall.agents.cost.account import Spend, exact_usd
from playcall.agents.cost.prices import Rate, Rates, is_free, rate_for, unpriceable

__all__ = ["Rate", "Rates", "Spend", "exact_usd", "is_free", "rate_for", "unpriceable"]
