"""Intervals and verdicts. The seed is the unit of replication."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import optimize, stats

from srlib.engine.metrics import METRICS
from srlib.study.profiles import Profile

ALPHA, POWER = 0.05, 0.8
SUPPORTED, CONTRADICTED, INCONCLUSIVE, NOT_TESTABLE = (
    "supported",
    "contradicted",
    "inconclusive",
    "not testable here",
)
COLUMNS = ("claim", "part", "of", "paper", "ours", "low", "high", "detectable", "direction", "size", "note")


@dataclass(frozen=True)
class Estimate:
    """A mean, its t interval, and the smallest true effect that such runs would detect four times in five."""

    mean: float
    low: float
    high: float
    detectable: float


def estimate(per_seed: ArrayLike, alpha: float = ALPHA) -> Estimate:
    """One seed gives no interval. A NaN, which is a failed run, makes everything NaN."""
    values = np.asarray(per_seed, dtype=float)
    mean = float(values.mean()) if len(values) else np.nan
    if len(values) < 2:
        return Estimate(mean, np.nan, np.nan, np.nan)
    error = float(values.std(ddof=1)) / len(values) ** 0.5
    reach, detectable = (error * multiple for multiple in _t_multiples(len(values) - 1, alpha))
    return Estimate(mean, mean - reach, mean + reach, detectable)


@cache
def _t_multiples(freedom: int, alpha: float) -> tuple[float, float]:
    """In standard errors: half the interval, and the effect at which the t test has its power."""
    critical = stats.t.ppf(1 - alpha / 2, freedom)
    return critical, optimize.brentq(
        lambda effect: stats.nct.sf(critical, freedom, effect) - POWER, 0, 2 * critical + 2
    )


def rank_correlation(first: ArrayLike, second: ArrayLike) -> dict[str, float]:
    """Spearman's ρ with its 95% interval (Fisher's z, with Fieller's variance), over the pairs that have no NaN."""
    pairs = pd.DataFrame({"first": np.asarray(first), "second": np.asarray(second)}).dropna()
    rho = pairs.corr("spearman").iloc[0, 1]
    reach = stats.norm.ppf(1 - ALPHA / 2) * (1.06 / (len(pairs) - 3)) ** 0.5 if len(pairs) > 3 else np.nan
    low, high = np.tanh(np.arctanh(np.clip(rho, -0.999, 0.999)) + np.array([-reach, reach]))
    return {"ρ": rho, "low": min(low, rho), "high": max(high, rho), "pairs": len(pairs)}


def seed_means(scores: pd.DataFrame, metric: str) -> pd.DataFrame:
    """Seeds by arms: each run's mean over the images, NaN if it failed or any score is undefined."""
    means = scores.groupby(["seed", "arm"])[metric].agg(lambda values: values.mean(skipna=False))
    return means.unstack()[scores["arm"].unique()]


@dataclass(frozen=True)
class Part:
    """One thing that a claim asserts: that `per_seed` is positive (`sign` 1) or negative, and of size `paper`.

    `paper` is a number, a range, or None where the paper gives no size. `needs` names what is missing to test it.
    """

    name: str
    per_seed: ArrayLike
    sign: int = 1
    paper: float | tuple[float, float] | None = None
    needs: tuple[str, ...] = ()
    unit: str = ""
    is_quality: bool = True  # which the smallest profiles do not judge


def gain(
    scores: pd.DataFrame,
    metric: str,
    arms: str | Sequence[str],
    over: str | Sequence[str],
    *,
    name: str,
    dataset: str | None = None,
    paper: float | tuple[float, float] | None = None,
) -> Part:
    """The part "the mean of `arms` is better than the mean of `over`", paired by seed, on one set or on all."""
    label, sign = METRICS[metric].label, 1 if METRICS[metric].higher_is_better else -1
    scores = scores[scores["dataset"] == dataset] if dataset else scores
    if missing := [dataset or "scores"] * scores.empty + [label] * (metric not in scores):
        return Part(name, [], sign, paper, needs=tuple(missing), unit=label)
    means = seed_means(scores, metric)
    ours, theirs = (means[np.atleast_1d(side)].mean(axis=1, skipna=False) for side in (arms, over))
    return Part(name, (ours - theirs).to_numpy(), sign, paper, unit=label)


def judge(claim: str, parts: Sequence[Part], profile: Profile) -> pd.DataFrame:
    """A row for each part, and one for the whole claim, with direction and size judged apart.

    A claim is supported if every part is. One part can contradict it, so for that the parts share the 5%
    (Bonferroni). Equal arms then get a decisive direction at most 5% of the time, however many parts there are.
    """
    rows: list[dict[str, Any]] = []
    for part in parts:
        found, obstacle = estimate(part.per_seed), _obstacle(part, profile)
        paper = " to ".join(f"{value:+g}" for value in np.atleast_1d(part.paper)) if part.paper is not None else ""
        note = obstacle or ("a run failed, or a score is undefined" if np.isnan(found.mean) else "")
        rows.append(
            {
                "claim": claim,
                "part": part.name,
                "of": part.unit,
                "paper": paper or ("above 0" if part.sign > 0 else "below 0"),
                "ours": found.mean,
                "low": found.low,
                "high": found.high,
                "detectable": found.detectable,
                **_verdicts(part, found, obstacle),
                "note": note,
            }
        )
    strict = [_verdicts(part, estimate(part.per_seed, ALPHA / len(parts)), _obstacle(part, profile)) for part in parts]
    if len(parts) > 1:
        whole = {
            aspect: _combine([row[aspect] for row in rows], [verdicts[aspect] for verdicts in strict])
            for aspect in ("direction", "size")
        }
        needs = ", ".join(dict.fromkeys(need for part in parts for need in part.needs))
        # A part with no number of ours or of the paper's has nothing to show but what it needs.
        rows = [row for row, part in zip(rows, parts, strict=True) if part.paper is not None or not part.needs]
        rows.append({"claim": claim, "part": "the whole claim", "of": "", "paper": ""} | whole)
        rows[-1]["note"] = f"needs {needs}" if needs else ""
    return pd.DataFrame(rows, columns=COLUMNS)


def _obstacle(part: Part, profile: Profile) -> str:
    if part.needs:
        return f"needs {', '.join(part.needs)}"
    if part.is_quality and not profile.judges_quality:
        return "too small a scale"
    return "needs two seeds" if np.size(part.per_seed) < 2 else ""


def _verdicts(part: Part, found: Estimate, obstacle: str) -> dict[str, str]:
    if obstacle:
        return {"direction": NOT_TESTABLE, "size": NOT_TESTABLE if part.paper is not None else ""}
    low, high = sorted((part.sign * found.low, part.sign * found.high))
    direction = SUPPORTED if low > 0 else CONTRADICTED if high < 0 else INCONCLUSIVE
    if part.paper is None:
        return {"direction": direction, "size": ""}
    if found.high < np.min(part.paper) or found.low > np.max(part.paper):
        return {"direction": direction, "size": CONTRADICTED}
    return {"direction": direction, "size": SUPPORTED if direction == SUPPORTED else INCONCLUSIVE}


def _combine(verdicts: list[object], strict_verdicts: list[str]) -> str:
    given = set(verdicts) - {""}
    if CONTRADICTED in strict_verdicts:
        return CONTRADICTED
    if NOT_TESTABLE in given:
        return NOT_TESTABLE
    return "" if not given else SUPPORTED if given == {SUPPORTED} else INCONCLUSIVE
