"""Intervals and verdicts: a claim's parts, how each is measured, and the rule that judges them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import optimize, stats

from srlib.data.sets import PUBLISHED
from srlib.engine.metrics import Better, Metric, MetricLike, direction_of, label_of, name_of
from srlib.errors import SrlibError, require_choice
from srlib.study.noise import Noise, Tables, by_image, noise_of, weighted_sum
from srlib.study.profiles import FULL, Profile

ALPHA, POWER = 0.05, 0.8
SUPPORTED, CONTRADICTED, INCONCLUSIVE = "supported", "contradicted", "inconclusive"
NOT_TESTABLE = "not testable here"
QUIET_TIMING = "a timing that other programs did not disturb"  # what a claim about time may need
VERDICTS = (SUPPORTED, CONTRADICTED, INCONCLUSIVE, NOT_TESTABLE)
LARGER, SMALLER = "larger than claimed", "smaller than claimed"  # remarks on a size that cannot be judged
WHOLE = "the whole claim"
NUMBERS = ("ours", "low", "high", "detectable")
COLUMNS = ("claim", "part", "of", "paper", "our_threshold", *NUMBERS, "direction", "size", "note")


@dataclass(frozen=True)
class Estimate:
    """A mean, its interval, and the smallest true effect that such runs would detect four times in five."""

    mean: float
    low: float = np.nan
    high: float = np.nan
    detectable: float = np.nan


def estimate(per_seed: ArrayLike, alpha: float = ALPHA, noise: Noise | None = None) -> Estimate:
    """Without `noise`, the t interval of these values. One seed gives none. A NaN, a failed run, makes all NaN."""
    values = np.asarray(per_seed, dtype=float)
    mean = float(values.mean()) if len(values) else np.nan
    if len(values) < 2 or np.isnan(mean):
        return Estimate(mean)
    noise = noise or Noise.between(values)
    critical = noise.critical(alpha)
    reach = noise.error * critical
    return Estimate(mean, mean - reach, mean + reach, noise.error * _detectable(critical, noise.freedom))


@lru_cache(1024)
def _detectable(critical: float, freedom: float) -> float:
    """In standard errors: the effect at which the t test has its power."""
    return optimize.brentq(lambda effect: stats.nct.sf(critical, freedom, effect) - POWER, 0, 2 * critical + 2)


def rank_correlation(first: ArrayLike, second: ArrayLike) -> dict[str, float]:
    """Spearman's ρ with its 95% interval (Fisher's z, with Fieller's variance), over the pairs that have no NaN."""
    pairs = pd.DataFrame({"first": np.asarray(first), "second": np.asarray(second)}).dropna()
    rho = pairs.corr("spearman").iloc[0, 1]
    reach = stats.norm.ppf(1 - ALPHA / 2) * (1.06 / (len(pairs) - 3)) ** 0.5 if len(pairs) > 3 else np.nan
    low, high = np.tanh(np.arctanh(np.clip(rho, -0.999, 0.999)) + np.array([-reach, reach]))
    return {"ρ": rho, "low": min(low, rho), "high": max(high, rho), "pairs": len(pairs)}


def seed_means(scores: pd.DataFrame, metric: MetricLike) -> pd.DataFrame:
    """Seeds by arms: each run's mean over the images, NaN if it failed or any score is undefined."""
    means = scores.groupby(["seed", "arm"])[name_of(metric)].agg(lambda values: values.mean(skipna=False))
    return means.unstack()[scores["arm"].unique()]


@dataclass(frozen=True)
class Part:
    """One thing that a claim asserts: that `per_seed` is above `null` (`sign` 1) or below it, and of size `paper`.

    `paper` is a number, a range, or None where the paper gives no size. `needs` names what is missing to test it.
    `gain` and `contrast` make the parts that are measured on images, with their `noise`.
    """

    name: str
    per_seed: ArrayLike
    sign: int = 1
    paper: float | tuple[float, float] | None = None
    needs: tuple[str, ...] = ()
    unit: str = ""
    is_quality: bool = True  # which rests on controls, and which the smallest profiles do not judge
    null: float = 0.0
    is_count: bool = False  # one number with no noise, whose size is reported and not judged
    scale: str = ""  # where that is not the profile's
    noise: Noise | None = None  # None is that of `per_seed` alone
    our_threshold: str = ""  # a margin of ours that is built into the values
    controls: tuple[str, ...] | None = None  # those that it rests on; None is all of the study's, for quality
    is_timed: bool = False  # quality that is compared at measured times

    @property
    def rests_on_time(self) -> bool:
        return self.is_timed or not (self.is_quality or self.is_count)

    def needing(self, *more: str) -> "Part":
        return replace(self, needs=(*self.needs, *more))


def contrast(name: str, tables: Tables, weights: Mapping[str, float], *, unseen: float = 1.0, **fields: Any) -> Part:
    """The part that is a weighted sum of arms, from each arm's values as seeds by images. `fields` are `Part`'s.

    The noise between seeds is pooled over all the `tables`. The interval covers the choice of images too, as far as
    they are `unseen`: 1 for a claim about pictures in general, and 0 for one about the very images that were scored.
    """
    sums = weighted_sum(tables, weights)
    part = Part(name, sums.mean(axis=1), **fields)
    if unseen and sums.shape[1] < 2 and not np.isnan(sums).all():
        return part.needing("two images")
    return replace(part, noise=noise_of(tables, weights, unseen))


def gain(
    scores: pd.DataFrame,
    metric: MetricLike,
    arms: str | Sequence[str],
    over: str | Sequence[str],
    *,
    name: str,
    dataset: str | None = None,
    paper: float | tuple[float, float] | None = None,
    better: Better | None = None,
) -> Part:
    """The part "the mean of `arms` is better than the mean of `over`", paired by seed and image.

    With a `dataset`, it is about that set. Without, it is about pictures in general, and uses all the scores.
    `better` is "higher" or "lower", for a column whose direction the scores do not hold.
    """
    weights: dict[str, float] = {}
    for side, sign in ((np.atleast_1d(arms), 1), (np.atleast_1d(over), -1)):
        for arm in side:
            weights[arm] = weights.get(arm, 0) + sign / len(side)
    return weighted_gain(scores, metric, weights, name=name, dataset=dataset, paper=paper, better=better)


def weighted_gain(
    scores: pd.DataFrame,
    metric: MetricLike,
    weights: Mapping[str, float],
    *,
    name: str,
    dataset: str | None = None,
    better: Better | None = None,
    **fields: Any,
) -> Part:
    """`gain` with a weight for each arm: the part "this sum lies on the better side of 0"."""
    if isinstance(metric, Metric):
        better = better or metric.better
    metric = name_of(metric)
    better = better or direction_of(metric, scores.attrs)
    if better is None and metric not in scores:
        raise SrlibError(f"these scores have no column {metric!r}")
    if better is None:
        raise SrlibError(f'is {metric} better when higher or when lower? Give better="higher" or better="lower"')
    require_choice("direction", better, ("higher", "lower"))
    fields |= {"unit": label_of(metric), "sign": 1 if better == "higher" else -1}
    scores = scores[scores["dataset"] == dataset] if dataset else scores
    missing = []
    if scores.empty:
        missing.append(dataset or "scores")
    if metric not in scores:
        missing.append(fields["unit"])
    if missing:
        return Part(name, [], **fields).needing(*missing)
    tables = by_image(scores, metric)
    return contrast(name, tables, weights, unseen=unseen_share(tables, dataset), **fields)


def unseen_share(tables: Tables, dataset: str | None) -> float:
    """The share of a published set that was not scored. Other images stand for pictures in general."""
    if dataset not in PUBLISHED:
        return 1.0
    scored = next(iter(tables.values())).shape[1]
    return max(1 - scored / PUBLISHED[dataset].count, 0)


def judge(claim: str, parts: Sequence[Part], profile: Profile) -> pd.DataFrame:
    """A row for each part, and one for the whole claim. This is the bare rule: `Study.verdicts` adds the controls."""
    rows = [_row(part, profile, ALPHA) for part in parts]
    if len(parts) > 1:
        # A part with no number of ours or of the paper's has nothing to show but what it needs.
        is_empty = [part.paper is None and part.needs and np.isnan(part.per_seed).all() for part in parts]
        rows = [row for row, empty in zip(rows, is_empty, strict=True) if not empty]
        rows.append({"part": WHOLE, "of": "", "paper": "", "our_threshold": ""} | _whole(parts, profile, ALPHA))
    return pd.DataFrame(rows, columns=COLUMNS).assign(claim=claim)


def conclude(parts: Sequence[Part], profile: Profile, alpha: float = ALPHA) -> dict[str, Any]:
    """A claim in one row: its verdicts, and the numbers of the part that decides it.

    That is a measured part that shares the claim's verdicts. One with a size from the paper comes first, and then the
    least favourable to the claim.
    """
    whole, rows = _whole(parts, profile, alpha), [_row(part, profile, alpha) for part in parts]
    decided = [aspect for aspect in ("direction", "size") if whole[aspect] not in ("", NOT_TESTABLE)]

    def rank(number: int) -> tuple[object, ...]:
        part, row = parts[number], rows[number]
        margin = part.sign * (row["ours"] - part.null) / (row["high"] - row["ours"] + 1e-12)
        differs = (row[aspect] != whole[aspect] for aspect in decided)
        is_like_whole = row["direction"] == whole["direction"]
        return np.isnan(row["ours"]), *differs, part.paper is None, not is_like_whole, np.nan_to_num(margin)

    deciding, counts = rows[min(range(len(parts)), key=rank)], Counter(row["direction"] for row in rows)
    return {name: deciding[name] for name in ("paper", "our_threshold", *NUMBERS)} | {
        "verdict": whole["direction"],
        "scale": ". ".join(dict.fromkeys(part.scale or profile.scale for part in parts)),
        "measure": f"{deciding['part']} ({deciding['of']})" if deciding["of"] else deciding["part"],
        "size": whole["size"] or deciding["size"],
        "parts": ", ".join(f"{counts[verdict]} {verdict}" for verdict in VERDICTS if counts[verdict]),
        "note": whole["note"],
    }


def claimed_range(paper: float | str) -> tuple[float, float]:
    """The least and greatest size that a `paper` cell states; NaN if it states only a direction."""
    ends = pd.to_numeric(str(paper).replace("−", "-").split(" to "), errors="coerce")
    return ends[0], ends[-1]


def _whole(parts: Sequence[Part], profile: Profile, alpha: float) -> dict[str, str]:
    """A claim is supported if every part is. One part can contradict it, so for that the parts share `alpha`.
    Equal arms then get a decisive direction at most that often, however many parts there are.
    """
    rows = [_row(part, profile, alpha) for part in parts]
    needs = dict.fromkeys(need for part in parts for need in part.needs)
    shared = [need for need in needs if all(need in part.needs for part in parts)]
    groups = {"needs": shared, "a part needs": [need for need in needs if need not in shared]}
    notes = [f"{words} {', '.join(group)}" for words, group in groups.items() if group]
    notes += [row["note"] for row, part in zip(rows, parts, strict=True) if row["note"] and not part.needs]
    whole = {aspect: _combine(parts, aspect, profile, alpha) for aspect in ("direction", "size")}
    if whole["direction"] != CONTRADICTED and (against := sum(row["direction"] == CONTRADICTED for row in rows)):
        notes.append(f"evidence against in {against} of {len(parts)} parts, too weak to decide among so many")
    return whole | {"note": "; ".join(dict.fromkeys(notes))}


def _row(part: Part, profile: Profile, alpha: float) -> dict[str, Any]:
    values = np.repeat(part.per_seed, 2) if part.is_count else part.per_seed
    found, obstacle = estimate(values, alpha, part.noise), _obstacle(part, profile)
    direction = NOT_TESTABLE if obstacle else side_of(found, part.sign, part.null)
    return {
        "part": part.name,
        "of": part.unit,
        **_stated(part),
        "ours": found.mean,
        "low": found.low,
        "high": found.high,
        "detectable": found.detectable,
        "direction": direction,
        "size": _size(part, found, direction, profile),
        "note": obstacle or ("a run failed, or a score is undefined" if np.isnan(found.mean) else ""),
    }


def side_of(found: Estimate, sign: int, null: float) -> str:
    """The verdict on direction."""
    low, high = sorted(sign * (end - null) for end in (found.low, found.high))
    return SUPPORTED if low > 0 else CONTRADICTED if high < 0 else INCONCLUSIVE


def _stated(part: Part) -> dict[str, float | str]:
    """What the paper says, apart from any threshold that we chose for its words."""
    side = f"{'above' if part.sign > 0 else 'below'} {part.null:g}".replace("-", "−")
    paper: float | str = side
    threshold = part.our_threshold
    if isinstance(part.paper, tuple):
        paper = " to ".join(f"{end:g}" for end in part.paper).replace("-", "−")
    elif part.paper is not None:
        paper = part.paper
    elif threshold or part.null:
        paper, threshold = "", threshold or side
    return {"paper": paper, "our_threshold": threshold}


def _obstacle(part: Part, profile: Profile) -> str:
    if part.needs:
        return f"needs {', '.join(part.needs)}"
    if part.is_quality and not profile.judges_quality:
        return "needs a larger profile"
    return "needs two seeds" if np.size(part.per_seed) < 2 and not part.is_count else ""


def _size(part: Part, found: Estimate, direction: str, profile: Profile) -> str:
    """A verdict at the paper's scale, and elsewhere a remark. Neither paper's hardware is known, so a time has none."""
    if part.paper is None or part.is_count:
        return ""
    is_above, is_below = found.low > np.max(part.paper), found.high < np.min(part.paper)
    if is_papers_scale(profile) and not part.rests_on_time:
        if direction == NOT_TESTABLE:
            return NOT_TESTABLE
        if is_above or is_below:
            return CONTRADICTED
        return SUPPORTED if direction == SUPPORTED else INCONCLUSIVE
    if direction == NOT_TESTABLE or not (is_above or is_below):
        return ""
    return LARGER if is_above == (part.sign > 0) else SMALLER


def is_papers_scale(profile: Profile) -> bool:
    return all(getattr(profile, name) == getattr(FULL, name) for name in ("width", "depth_divisor", "recipe", "train"))


def _combine(parts: Sequence[Part], aspect: str, profile: Profile, alpha: float) -> str:
    """Simes's rule: of n parts, k contradict the whole if each does so at k / n of `alpha`."""
    against = parts
    while against:
        level = alpha * len(against) / len(parts)
        still = [part for part in against if _row(part, profile, level)[aspect] == CONTRADICTED]
        if len(still) == len(against):
            return CONTRADICTED
        against = still
    given = {_row(part, profile, alpha)[aspect] for part in parts} & set(VERDICTS)
    if NOT_TESTABLE in given:
        return NOT_TESTABLE
    return "" if not given else SUPPORTED if given == {SUPPORTED} else INCONCLUSIVE
