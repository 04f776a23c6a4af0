"""How far a mean may lie from the truth, by the luck of the seeds and by the choice of images."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

Tables = Mapping[str, np.ndarray]  # each arm's values, seeds by images
OUTLIER = 0.01  # the level at which a comparison counts as noisier than the other arms


@dataclass(frozen=True)
class Noise:
    """The two shares of a mean's variance, each with its degrees of freedom."""

    seeds: float
    seed_freedom: int
    images: float = 0.0
    image_freedom: int = 1

    @classmethod
    def between(cls, per_seed: np.ndarray) -> "Noise":
        return cls(float(per_seed.var(ddof=1)) / len(per_seed), len(per_seed) - 1)

    @property
    def error(self) -> float:
        return (self.seeds + self.images) ** 0.5

    @property
    def freedom(self) -> float:
        """Satterthwaite's, for both shares together."""
        if not self.images:
            return self.seed_freedom
        return self.error**4 / (self.seeds**2 / self.seed_freedom + self.images**2 / self.image_freedom)

    def critical(self, alpha: float) -> float:
        """Half the interval, in standard errors.

        With three seeds Satterthwaite's value covers too little and Cochran's too much, so this is their mean.
        """
        joint, *own = stats.t.ppf(1 - alpha / 2, [self.freedom, self.seed_freedom, self.image_freedom])
        if not self.images:
            return joint
        return (joint + np.average(own, weights=[self.seeds, self.images])) / 2


def noise_of(tables: Tables, weights: Mapping[str, float], unseen: float = 1.0) -> Noise | None:
    """That of the weighted sum of some arms' means. None if a run failed, or there is one seed.

    `unseen` is the share of the images in question that were not scored: 1 for pictures in general, and 0 for a
    whole set. Unless it is 0, there must be two images.
    """
    sums = weighted_sum(tables, weights)
    seeds, images = sums.shape
    if seeds < 2 or np.isnan(sums).any():
        return None
    by_seed = _pooled(tables, weights, own=Noise.between(sums.mean(axis=1)))
    if not unseen:
        return by_seed
    # What varies with seed and image at once is in the noise between seeds already.
    counted = _interaction(sums) / seeds
    by_image = max(float(sums.mean(axis=0).var(ddof=1)) - counted, 0.0) / images
    return Noise(by_seed.seeds, by_seed.seed_freedom, unseen * by_image, images - 1)


def weighted_sum(tables: Tables, weights: Mapping[str, float]) -> np.ndarray:
    return np.sum([weight * tables[arm] for arm, weight in weights.items()], axis=0)


def by_image(scores: pd.DataFrame, column: str) -> dict[str, np.ndarray]:
    """Each arm's values as seeds by images, from an experiment's rows. A run that failed is NaN throughout."""
    arms, seeds = scores["arm"].unique(), np.sort(scores["seed"].unique())
    measured = scores[scores["status"] == "ok"] if "status" in scores else scores
    if measured.empty:
        return {arm: np.full((len(seeds), 1), np.nan) for arm in arms}
    wide = measured.groupby(["arm", "seed", "dataset", "image"])[column].mean().unstack(["dataset", "image"])
    values = wide.reindex(pd.MultiIndex.from_product([arms, seeds])).to_numpy(float)
    return dict(zip(arms, values.reshape(len(arms), len(seeds), -1), strict=True))


def jackknife(statistic: Callable[[np.ndarray], ArrayLike], images: ArrayLike) -> np.ndarray:
    """Seeds by images, for a statistic that is not a mean over images, such as a correlation over fragments.

    `images` names each row's image. `statistic(kept)` gives a value for each seed, from the rows that the mask keeps.
    The result's means are the statistic of all rows, and it varies between images as the statistic would.
    """
    names = np.asarray(images)
    whole = np.asarray(statistic(np.ones(len(names), bool)), float)[:, None]
    if len(distinct := np.unique(names)) < 2:
        return whole
    without = np.stack([statistic(names != name) for name in distinct], axis=1)
    return whole + (len(distinct) - 1) * (without.mean(axis=1, keepdims=True) - without)


def _pooled(tables: Tables, weights: Mapping[str, float], own: Noise) -> Noise:
    """The noise between seeds, from every arm of the experiment that has any."""
    means = {arm: tuple(table.mean(axis=1)) for arm, table in tables.items()}
    noisy = [values for values in dict.fromkeys(means.values()) if np.ptp(values) > 0]  # two arms may be one run
    shares = dict.fromkeys(noisy, 0.0)
    for arm, weight in weights.items():
        if means[arm] in shares:
            shares[means[arm]] += weight
    # The luck that a seed's arms share cancels only in a difference of trained arms, not in one with bicubic.
    if len(noisy) < 3 or not np.isclose(sum(shares.values()), 0) or not any(shares.values()):
        return own
    spread = sum(share**2 for share in shares.values()) / (own.seed_freedom + 1)
    # A GAN varies more than a pixel-trained network. Quiet arms must not vouch for a comparison of loud ones.
    others = [values for values, share in shares.items() if not share]
    if len(others) >= 2:
        expected = _interaction(np.array(others)) * spread
        if own.seeds > expected * stats.f.isf(OUTLIER, own.seed_freedom, (len(others) - 1) * own.seed_freedom):
            return own
    return Noise(_interaction(np.array(noisy)) * spread, (len(noisy) - 1) * own.seed_freedom)


def _interaction(table: np.ndarray) -> float:
    """The variance that is left when the rows' and the columns' means are taken out."""
    left = table - table.mean(axis=0) - table.mean(axis=1, keepdims=True) + table.mean()
    return float((left**2).sum()) / ((table.shape[0] - 1) * (table.shape[1] - 1))
