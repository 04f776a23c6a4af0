"""The intervals, held to simulations in which the truth is known."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from srlib.study.noise import jackknife
from srlib.study.profiles import CPU
from srlib.study.verdicts import Part, contrast, estimate, gain, judge

SEEDS = 3
A_LESS_B = {"0": 1, "1": -1}


def simulate(rng, arms, images, by_seed, by_image, by_both=0.02):
    """Arms by seeds by images, of equal arms. What they all share is far larger than what sets them apart."""
    shared = 27 + rng.normal(0, 0.3, (SEEDS, 1)) + rng.normal(0, 3, images)
    own = rng.normal(0, by_seed, (arms, SEEDS, 1)) + rng.normal(0, by_image, (arms, 1, images))
    return shared + own + rng.normal(0, by_both, (arms, SEEDS, images))


def tables_of(values):
    return {str(arm): table for arm, table in enumerate(values)}


def rows_of(values, dataset):
    index = pd.MultiIndex.from_product(
        [map(str, range(len(values))), range(SEEDS), range(values.shape[2])], names=["arm", "seed", "image"]
    )
    return pd.DataFrame({"psnr": values.ravel(), "dataset": dataset, "status": "ok"}, index).reset_index()


def covers(part, truth=0.0):
    return abs(np.mean(part.per_seed) - truth) <= part.noise.error * part.noise.critical(0.05)


def interval(part):
    found = estimate(part.per_seed, noise=part.noise)
    return found.low, found.high


@pytest.mark.parametrize(
    ("arms", "images", "by_seed", "by_image"),
    [
        (2, 25, 0.02, 0.06),
        (2, 25, 0.02, 0.3),
        (4, 100, 0.05, 0.1),
        (7, 3, 0.02, 0.03),
        (11, 25, 0.02, 0.06),
        pytest.param(2, 100, 0.05, 0.2, marks=pytest.mark.slow),
        pytest.param(2, 5, 0.02, 0.2, marks=pytest.mark.slow),
        pytest.param(4, 5, 0.02, 0.03, marks=pytest.mark.slow),
        pytest.param(7, 14, 0.01, 0.2, marks=pytest.mark.slow),
    ],
)
def test_95_percent_intervals_cover_the_truth_with_both_kinds_of_noise(arms, images, by_seed, by_image):
    rng = np.random.default_rng(0)
    trials = (simulate(rng, arms, images, by_seed, by_image) for _ in range(2000))
    assert 0.93 <= np.mean([covers(contrast("", tables_of(values), A_LESS_B)) for values in trials]) <= 0.97


@pytest.mark.parametrize("scored", [25, 100])
def test_the_interval_of_a_named_set_covers_that_sets_own_mean(scored):
    rng, covered = np.random.default_rng(0), []
    for _ in range(2000):
        of_images = rng.normal(0, 0.2, (4, 1, 100))
        values = (simulate(rng, 4, 100, by_seed=0.02, by_image=0) + of_images)[..., :scored]
        part = contrast("", tables_of(values), A_LESS_B, unseen=1 - scored / 100)
        covered.append(covers(part, (of_images[0] - of_images[1]).mean()))
    assert 0.93 <= np.mean(covered) <= 0.97


def test_only_a_whole_named_set_leaves_the_choice_of_images_out():
    values = simulate(np.random.default_rng(0), 2, 5, by_seed=0.001, by_image=0.5, by_both=0.001)
    differences = values[0] - values[1]
    over_seeds, over_images = (stats.ttest_1samp(differences.mean(axis), 0).confidence_interval() for axis in (1, 0))

    def found(scored_on, about):
        return interval(gain(rows_of(values, scored_on), "psnr", "0", "1", name="", dataset=about))

    assert found("Set5", "Set5") == pytest.approx(tuple(over_seeds))
    assert found("Set5", None) == pytest.approx(tuple(over_images), abs=1e-3)
    assert found("my folder", "my folder") == found("Set5", None)
    assert np.ptp(found("BSD100", "BSD100")) == pytest.approx(0.95**0.5 * np.ptp(over_images), rel=0.01)


def test_one_image_says_nothing_of_pictures_in_general():
    values = simulate(np.random.default_rng(0), 2, 1, 0.001, 0) + np.array([1, 0])[:, None, None]
    row = judge("X", [gain(rows_of(values, "mine"), "psnr", "0", "1", name="")], CPU).iloc[0]
    assert (row["direction"], row["note"]) == ("not testable here", "needs two images")


def test_a_pair_that_is_quiet_by_luck_gets_the_experiments_noise():
    means = np.array([[0.0, 0.3, 0.1], [0.014, 0.3141, 0.1139], [0.05, 0.28, 0.13], [-0.02, 0.33, 0.08]])
    design = np.c_[np.kron(np.eye(4), np.ones((3, 1))), np.tile(np.eye(3)[:, 1:], (4, 1))]  # arm and seed
    [squares] = np.linalg.lstsq(design, means.ravel(), rcond=None)[1]
    half = stats.t.ppf(0.975, 6) * (2 * squares / 6 / 3) ** 0.5
    tables = tables_of(means[..., None])
    bystanders = {"bicubic": np.zeros((3, 1)), "a copy": tables["2"], "failed": np.full((3, 1), np.nan)}
    for experiment in (tables, tables | bystanders):
        assert interval(contrast("", experiment, A_LESS_B, unseen=0)) == pytest.approx((-0.014 - half, -0.014 + half))


def test_quiet_arms_do_not_vouch_for_loud_ones_nor_for_a_gain_over_bicubic():
    rng, loud, over_bicubic = np.random.default_rng(0), [], []
    for _ in range(1000):
        values = simulate(rng, 7, 1, by_seed=0.01, by_image=0, by_both=0)
        bicubic = {"bicubic": np.full((SEEDS, 1), 27.0)}
        values -= values.mean() - 27 - rng.normal(0, 0.3 / SEEDS**0.5)  # one fixed image, and the seeds' own luck
        over_bicubic.append(covers(contrast("", tables_of(values) | bicubic, {"2": 1, "bicubic": -1}, unseen=0)))
        values[:2] += rng.normal(0, 0.1, (2, SEEDS, 1))
        loud.append(covers(contrast("", tables_of(values), A_LESS_B, unseen=0)))
    assert np.mean(over_bicubic) > 0.93 and np.mean(loud) > 0.9


@pytest.mark.parametrize("parts", [1, 6, 30])
@pytest.mark.parametrize("is_true", [True, False])
def test_a_large_effect_is_found_however_many_parts_its_claim_has(parts, is_true):
    """Against five peers on several sets. A true claim is ahead in every part, and a false one behind in just one."""
    rng, verdicts = np.random.default_rng(0), []
    for _ in range(10):
        claim = []
        for number in range(parts):
            values = simulate(rng, 6, 14, by_seed=0.03, by_image=0.1)
            values[0] += 0.4 if is_true else -0.4 if number == 0 else 0  # nine standard errors
            claim.append(contrast("", tables_of(values), A_LESS_B))
        verdicts.append(judge("X", claim, CPU)["direction"].iloc[-1])
    assert set(verdicts) == {"supported" if is_true else "contradicted"}


def test_parts_that_all_go_the_other_way_decide_a_claim_even_with_nothing_to_pool():
    against = Part("", [-1.0, -1.3, -1.8])
    assert 0.05 / 30 < stats.ttest_1samp(against.per_seed, 0).pvalue < 0.05
    assert judge("X", [against] * 30, CPU)["direction"].iloc[-1] == "contradicted"


def test_a_correlation_over_fragments_covers_the_choice_of_their_images():
    rng, covered, images = np.random.default_rng(0), [], np.repeat(np.arange(39), 10)
    for _ in range(300):
        texture, other = rng.normal(size=(2, 39))[:, images] + 0.5 * rng.normal(size=(2, len(images)))
        errors = 0.6 * texture + 0.8 * other + 0.05 * rng.normal(size=(SEEDS, len(images)))
        table = jackknife(lambda kept, x=texture, y=errors: np.corrcoef(x[kept], y[:, kept])[0, 1:], images)
        covered.append(covers(contrast("", {"r": table}, {"r": 1}), truth=0.6))
    assert np.mean(covered) == pytest.approx(0.95, abs=0.03)
