"""Intervals and verdicts. The seed is the unit of replication."""

from collections import Counter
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
VERDICTS = (SUPPORTED, CONTRADICTED, INCONCLUSIVE, NOT_TESTABLE)
WHOLE = "the whole claim"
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
    """One thing that a claim asserts: that `per_seed` is above `null` (`sign` 1) or below it, and of size `paper`.

    `paper` is a number, a range, or None where the paper gives no size. `needs` names what is missing to test it.
    """

    name: str
    per_seed: ArrayLike
    sign: int = 1
    paper: float | tuple[float, float] | None = None
    needs: tuple[str, ...] = ()
    unit: str = ""
    is_quality: bool = True  # which the smallest profiles do not judge
    null: float = 0.0
    is_count: bool = False  # one number with no noise, whose size is reported and not judged
    scale: str = ""  # where that is not the profile's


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
    """A row for each part, and one for the whole claim, with direction and size judged apart."""
    rows = [_row(part, profile, ALPHA) for part in parts]
    if len(parts) > 1:
        # A part with no number of ours or of the paper's has nothing to show but what it needs.
        rows = [row for row, part in zip(rows, parts, strict=True) if part.paper is not None or not part.needs]
        rows.append({"part": WHOLE, "of": "", "paper": ""} | _whole(parts, profile, ALPHA))
    return pd.DataFrame(rows, columns=COLUMNS).assign(claim=claim)


def conclude(parts: Sequence[Part], profile: Profile, alpha: float = ALPHA) -> dict[str, Any]:
    """A claim in one row: its verdicts, and the numbers of the part that decides it.

    That is a measured part with the claim's own verdicts, sized by the paper if possible, and of those the least
    favourable to the claim.
    """
    whole, rows = _whole(parts, profile, alpha), [_row(part, profile, alpha) for part in parts]

    def rank(number: int) -> tuple[object, ...]:
        part, row = parts[number], rows[number]
        margin = part.sign * (row["ours"] - part.null) / (row["high"] - row["ours"] + 1e-12)
        differs = (row[aspect] != whole[aspect] for aspect in ("direction", "size"))
        return bool(part.needs or np.isnan(row["ours"])), *differs, part.paper is None, np.nan_to_num(margin)

    deciding, counts = rows[min(range(len(parts)), key=rank)], Counter(row["direction"] for row in rows)
    return {name: deciding[name] for name in ("paper", "ours", "low", "high", "detectable")} | {
        "verdict": whole["direction"],
        "scale": ". ".join(dict.fromkeys(part.scale or profile.scale for part in parts)),
        "measure": deciding["part"] + f" ({deciding['of']})" * bool(deciding["of"]),
        "size": whole["size"],
        "parts": ", ".join(f"{counts[verdict]} {verdict}" for verdict in VERDICTS if counts[verdict]),
        "note": whole["note"],
    }


def claimed_range(paper: float | str) -> tuple[float, float]:
    """The least and greatest size that a `paper` cell states; NaN if it states only a direction."""
    ends = pd.to_numeric(str(paper).replace("−", "-").split(" to "), errors="coerce")
    return ends[0], ends[-1]


def _whole(parts: Sequence[Part], profile: Profile, alpha: float) -> dict[str, str]:
    """A claim is supported if every part is. One part can contradict it, so for that the parts share `alpha`
    (Bonferroni). Equal arms then get a decisive direction at most that often, however many parts there are.
    """
    rows, strict = ([_row(part, profile, level) for part in parts] for level in (alpha, alpha / len(parts)))
    needs = ", ".join(dict.fromkeys(need for part in parts for need in part.needs))
    notes = [f"{'' if all(part.needs for part in parts) else 'a part '}needs {needs}"] * bool(needs)
    notes += [row["note"] for row, part in zip(rows, parts, strict=True) if row["note"] and not part.needs]
    whole = {
        aspect: _combine([row[aspect] for row in rows], [row[aspect] for row in strict])
        for aspect in ("direction", "size")
    }
    if whole["direction"] != CONTRADICTED and (against := sum(row["direction"] == CONTRADICTED for row in rows)):
        notes.append(f"the other way in {against} of {len(parts)} parts, but not once they share the 5%")
    return whole | {"note": "; ".join(dict.fromkeys(notes))}


def _row(part: Part, profile: Profile, alpha: float) -> dict[str, Any]:
    found, obstacle = estimate(np.repeat(part.per_seed, 1 + part.is_count), alpha), _obstacle(part, profile)
    paper: float | str = f"{'above' if part.sign > 0 else 'below'} {part.null:g}"
    if isinstance(part.paper, tuple):
        paper = " to ".join(f"{end:g}" for end in part.paper).replace("-", "−")
    elif part.paper is not None:
        paper = part.paper
    return {
        "part": part.name,
        "of": part.unit,
        "paper": paper,
        "ours": found.mean,
        "low": found.low,
        "high": found.high,
        "detectable": found.detectable,
        **_verdicts(part, found, obstacle),
        "note": obstacle or ("a run failed, or a score is undefined" if np.isnan(found.mean) else ""),
    }


def _obstacle(part: Part, profile: Profile) -> str:
    if part.needs:
        return f"needs {', '.join(part.needs)}"
    if part.is_quality and not profile.judges_quality:
        return "needs a larger profile"
    return "needs two seeds" if np.size(part.per_seed) < 2 and not part.is_count else ""


def _verdicts(part: Part, found: Estimate, obstacle: str) -> dict[str, str]:
    paper = None if part.is_count else part.paper
    if obstacle:
        return {"direction": NOT_TESTABLE, "size": NOT_TESTABLE if paper is not None else ""}
    low, high = sorted(part.sign * (end - part.null) for end in (found.low, found.high))
    direction = SUPPORTED if low > 0 else CONTRADICTED if high < 0 else INCONCLUSIVE
    if paper is None:
        return {"direction": direction, "size": ""}
    if found.high < np.min(paper) or found.low > np.max(paper):
        return {"direction": direction, "size": CONTRADICTED}
    return {"direction": direction, "size": SUPPORTED if direction == SUPPORTED else INCONCLUSIVE}


def _combine(verdicts: list[str], strict_verdicts: list[str]) -> str:
    given = set(verdicts) - {""}
    if CONTRADICTED in strict_verdicts:
        return CONTRADICTED
    if NOT_TESTABLE in given:
        return NOT_TESTABLE
    return "" if not given else SUPPORTED if given == {SUPPORTED} else INCONCLUSIVE
