"""How the report writes numbers, and the names of probes and kernels."""

import math
from typing import Any

from carscope.util.wording import are_tiny, decimals

PROBE_NAMES = {"car": "CAR", "cav": "CAV", "mean": "Mean difference"}
KERNEL_NAMES = {
    "rbf": "RBF",
    "linear": "Linear",
    "poly": "Polynomial",
    "sigmoid": "Sigmoid",
    "matern": "Matérn",
}


def with_minus(text: str) -> str:
    return text.replace("-", "\N{MINUS SIGN}")


def share(value: float) -> str:
    return "" if math.isnan(value) else with_minus(f"{value:z.2f}")


def percent(value: float) -> str:
    return "" if math.isnan(value) else f"{value:.0%}"


def correlation(r: float) -> str:
    """Write two decimals, or more near a perfect score, so that none is claimed by rounding."""
    places = 2 if abs(r) < 0.985 else 3 if abs(r) < 0.9985 else 4
    return "undefined" if math.isnan(r) else with_minus(f"{r:z.{places}f}")


def number(value: float) -> str:
    digits = "z.2f" if 0.095 <= abs(value) < 1000 else "z.3f" if abs(value) < 1 else ",.0f"
    return with_minus(f"{value:{digits}}")


def interval(*values: float, exact: bool = False) -> str:
    """Write a value and its two limits. Unless it is ``exact``, a tiny one may read as zero."""
    texts = decimals(*values, sign="-") if exact and are_tiny(*values) else map(number, values)
    return with_minus("{} ({}\xa0to {})".format(*texts))


def effect_interval(row: Any, exact: bool = False) -> str:
    return interval(row.effect, row.effect_low, row.effect_high, exact=exact)


def effect_size(row: Any) -> str:
    """Write an effect without its sign, for a sentence whose verb gives the direction."""
    if row.effect > 0:
        return effect_interval(row, exact=True)
    return interval(-row.effect, -row.effect_high, -row.effect_low, exact=True)
