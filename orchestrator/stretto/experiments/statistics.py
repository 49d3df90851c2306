"""Whether paired differences show a real one, however often they are looked at.

The interval holds each mean m for which sum(d - m) / sqrt(sum((d - m) ** 2)) is within the normal quantile. For
scores of 0 and 1 that is McNemar's test. Two made-up differences, of the largest size and opposite signs, keep a
few equal ones from looking certain. The looks share the 5% of error by Bonferroni's rule.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean, pstdev
from typing import NamedTuple

FIRST_LOOK = 20  # cases. Each later look has twice as many.
EARLY_ERROR, LAST_ERROR = 0.01, 0.04  # the early looks share the first


class Estimate(NamedTuple):
    difference: float
    low: float
    high: float

    @property
    def sign(self) -> int:
        """Of the true difference, or 0 if the interval leaves that open."""
        return 1 if self.low > 0 else -1 if self.high < 0 else 0


def looks(total: int) -> list[int]:
    """After how many of `total` cases an experiment may stop."""
    early = [FIRST_LOOK * 2**n for n in range(total.bit_length()) if FIRST_LOOK * 2**n < total]
    return [*early, total]


def estimate(differences: Sequence[float], planned: int, early: bool = False) -> Estimate:
    """One difference for each independent case, of `planned` in all. An `early` look has a wider interval."""
    error = EARLY_ERROR / max(1, len(looks(planned)) - 1) if early else LAST_ERROR
    quantile = NormalDist().inv_cdf(1 - error / 2)
    largest = max(map(abs, differences), default=0) or 1
    padded, mean = [*differences, largest, -largest], fmean(differences) if differences else 0
    if len(padded) <= quantile**2:
        return Estimate(mean, -math.inf, math.inf)
    centre, reach = fmean(padded), quantile * pstdev(padded) / math.sqrt(len(padded) - quantile**2)
    return Estimate(mean, min(centre - reach, mean), max(centre + reach, mean))
