"""The statistics of the random sample: its strata, its order, and the totals that it gives."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

__all__ = ["Estimate", "Stratum", "cells_total", "estimate", "sample_order", "strata_kinds"]

_TAIL = 0.025
# Each kind of stratum, with the standard deviation of "is destroyed" that is expected in it.
# The sample is shared out by these and by size (Neyman's rule). They lie closer together than a
# calibrated model would give, because a model can be sure and wrong on a new event.
_SPREADS = {
    "undamaged": 0.15,
    "damaged": 0.25,
    "perhaps destroyed": 0.45,
    "destroyed": 0.25,
    "no grade": 0.3,
}
_PERHAPS_DESTROYED = 0.15
_SURELY_DESTROYED = 0.8
_FIRST_OF_EACH = 2


@dataclass(frozen=True)
class Estimate:
    """A number of buildings, with its 95% interval."""

    count: float
    low: float
    high: float

    def plus(self, certain: float) -> Estimate:
        return Estimate(self.count + certain, self.low + certain, self.high + certain)

    def within(self, least: float, most: float) -> Estimate:
        """Return the estimate, held to what is known for certain."""
        return Estimate(*np.clip([self.count, self.low, self.high], least, most).tolist())


_NONE = Estimate(0, 0, 0)


def strata_kinds(probabilities: np.ndarray) -> np.ndarray:
    """Return each building's kind of stratum, from the model's (n, 4) probabilities."""
    undamaged, destroyed = probabilities[:, 0], probabilities[:, -1]
    rules = {
        "no grade": np.isnan(destroyed),
        "destroyed": destroyed >= _SURELY_DESTROYED,
        "perhaps destroyed": destroyed >= _PERHAPS_DESTROYED,
        "undamaged": undamaged >= 0.5,
    }
    return np.select(list(rules.values()), list(rules), "damaged")


def sample_order(strata: np.ndarray, kinds: np.ndarray, lots: np.ndarray) -> np.ndarray:
    """Return an order of the buildings of which every beginning is a stratified random sample.

    `lots` are random numbers, which order the buildings within a stratum.
    """
    groups = pd.Series(lots).groupby(strata)
    place = groups.rank(method="first").to_numpy()
    share = groups.transform("size").to_numpy() * pd.Series(kinds).map(_SPREADS).to_numpy(float)
    turn = np.where(place <= _FIRST_OF_EACH, 0, place / share)
    return np.lexsort((lots, turn))


@dataclass(frozen=True)
class Stratum:
    """What the sample says of one grade in one stratum."""

    size: int
    drawn: int
    """The buildings that were reviewed in the sample."""
    found: int
    """Those that were given the grade."""
    unsure: int = 0
    guess: int = 0
    """The count to give if no verdict says anything."""
    groups: int | None = None
    """The number of separate draws, if neighbours were drawn together."""

    @property
    def count(self) -> float:
        answered = self.drawn - self.unsure
        return self.size * self.found / answered if answered else self.guess


def _beta_quantile(mean: float, variance: float, size: float, tail: float) -> float:
    """Return a quantile of a count from 0 to `size`, taken to have a beta distribution."""
    from scipy.special import betaincinv

    if not mean or not variance:
        return mean
    draws = mean * (size - mean) / variance
    return float(size * betaincinv(draws * mean / size, draws * (1 - mean / size), tail))


def _exceptions(strata: Sequence[Stratum]) -> Estimate:
    """Estimate the buildings of a kind that is in the minority in each of some strata.

    This is an interval from the effective sample size (Korn and Graubard). Its upper end imagines
    half a building more in the most thinly sampled stratum, so that finding none is no certainty.
    """
    if not strata:
        return _NONE
    size, drawn, found, draws = np.array(
        [(s.size, s.drawn, s.found, s.groups or s.drawn) for s in strata], float
    ).T
    share, unseen = found / drawn, 1 - drawn / size
    count = float(size @ share)
    variance = float(np.sum(size**2 * unseen * share * (1 - share) / np.maximum(draws - 1, 1)))
    heaviest = float(np.max(unseen * size / draws))
    low = _beta_quantile(count, variance, size.sum(), _TAIL)
    high = _beta_quantile(count + heaviest / 2, variance + heaviest**2 / 2, size.sum(), 1 - _TAIL)
    return Estimate(count, low, high)


def _total(strata: Sequence[Stratum], missed: Estimate) -> Estimate:
    """Count the grade where it is rare, and where it is common count those that lack it."""
    rare = [s for s in strata if 2 * s.found <= s.drawn]
    common = [s for s in strata if 2 * s.found > s.drawn]
    lacking = _exceptions([replace(s, found=s.drawn - s.found) for s in common])
    size = sum(s.size for s in common)
    having = Estimate(size - lacking.count, size - lacking.high, size - lacking.low)
    return _added_up([_exceptions(rare), having, missed])


def cells_total(found: np.ndarray, cells: int) -> Estimate:
    """Estimate the buildings in all cells from those found in a simple random sample of them.

    The interval is a gamma interval for counts, widened if the buildings come in clumps.
    """
    from scipy.special import gammaincinv

    total, rest = float(found.sum()), max(cells - len(found), 0)
    clump = float(np.square(found).sum()) / total if total else 1.0
    clumps = total / clump
    low = clump * gammaincinv(clumps, _TAIL) if total else 0.0
    high = clump * gammaincinv(clumps + 1, 1 - _TAIL)
    weight = (rest + len(found)) / len(found)
    reach = weight * math.sqrt(rest / (rest + len(found)))
    count = weight * total
    return Estimate(count, count - reach * (total - low), count + reach * (high - total))


def _added_up(parts: Sequence[Estimate]) -> Estimate:
    """Add independent estimates. Their margins on each side add as squares (Zou and Donner)."""
    count = sum(part.count for part in parts)
    below = math.hypot(*(part.count - part.low for part in parts))
    above = math.hypot(*(part.high - part.count for part in parts))
    return Estimate(count, count - below, count + above)


def estimate(strata: Sequence[Stratum], missed: Estimate = _NONE) -> Estimate:
    """Estimate how many buildings have a grade, in all strata and among the `missed` ones.

    The interval allows that no "unsure" building has the grade, and that all of them do.
    """
    sampled = [s for s in strata if s.drawn]
    untouched = sum(s.size for s in strata if not s.drawn)
    fewest = _total(sampled, missed)
    most = _total([replace(s, found=s.found + s.unsure) for s in sampled], missed).plus(untouched)
    return Estimate(missed.count + sum(s.count for s in strata), fewest.low, most.high)
