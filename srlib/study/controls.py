"""Positive controls: known truths that an experiment must find, by the same rule, before it may judge a claim."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from math import nan

import pandas as pd
from numpy.typing import ArrayLike

from srlib.errors import require_choice
from srlib.networks import Bicubic
from srlib.study.claims import CONTROLS
from srlib.study.experiments import Arm
from srlib.study.plans import Plan
from srlib.study.profiles import Profile
from srlib.study.verdicts import SUPPORTED, Estimate, Part, estimate, gain, rank_correlation, side_of

LEAST_LPIPS_GAIN = 0.05


@dataclass(frozen=True)
class Control:
    """It passes if the 95% interval `found` lies wholly above `null` (`sign` 1), or wholly below it."""

    words: str
    found: Estimate
    sign: int = 1
    null: float = 0.0
    is_quality: bool = True

    @classmethod
    def of(cls, part: Part) -> "Control":
        """The part's name is the known truth, in words."""
        found = estimate(part.per_seed, noise=part.noise)
        return cls(part.name, Estimate(found.mean) if part.needs else found, part.sign, part.null, part.is_quality)

    def passes(self, profile: Profile) -> bool:
        if self.is_quality and not profile.judges_quality:
            return False
        return side_of(self.found, self.sign, self.null) == SUPPORTED


def depth_control(scores: pd.DataFrame, deep: str, shallow: str) -> Control:
    """C1, on any experiment's arms of 17 blocks and of 1, after the pixel stage."""
    return Control.of(gain(scores, "psnr", deep, shallow, name=CONTROLS["C1"]))


def stage_2_control(scores: pd.DataFrame, after: str, before: str, dataset: str | None = "BSD100") -> Control:
    """C2, on any experiment's arms of one network after both stages and after the first."""
    name = CONTROLS["C2"].replace("BSD100's", f"{dataset}'s" if dataset else "the test images'")
    return Control.of(replace(gain(scores, "lpips", after, before, dataset=dataset, name=name), null=-LEAST_LPIPS_GAIN))


def agreement_control(words: str, first: ArrayLike, second: ArrayLike) -> Control:
    """Two rankings of the same things agree better than chance."""
    found = rank_correlation(first, second)
    return Control(words, Estimate(found["ρ"], found["low"], found["high"]))


def plan_control(plan: Plan, name: str) -> Callable[[], Control]:
    """Plan a control that several notebooks share. Once its jobs have run, the result measures it."""
    amfsr, one_block = (plan.mfsr(blocks, refine="parallel", edge="parallel") for blocks in (17, 1))
    contests = {  # the known winner, and the loser
        "C1": (Arm(amfsr, 1), Arm(one_block, 1)),
        "C2": (Arm(amfsr, 2), Arm(amfsr, 1)),
        "C3": (plan.srgan("16-8", 1), Arm(Bicubic, 0)),
        "C6": (plan.srgan("16-8", 2), plan.srgan("2-2", 2)),
        "C7": (plan.srgan("16-8", 2), plan.srgan("16-8", 1)),
    }
    require_choice("shared control", name, contests)
    metric, test = "psnr" if name in ("C1", "C3") else "lpips", plan.profile.ablation_test
    if metric not in plan.profile.metrics:
        return lambda: Control(CONTROLS[name], Estimate(nan))
    seeds = None if plan.profile.judges_quality else 1  # more could not make it pass
    experiment = plan.score(dict(zip(("winner", "loser"), contests[name], strict=True)), test, seeds)

    def measure() -> Control:
        scores = experiment.rows()
        if name == "C2":
            return stage_2_control(scores, "winner", "loser", "BSD100" if test.name == "BSD100" else None)
        if name == "C7":
            return replace(stage_2_control(scores, "winner", "loser", None), words=CONTROLS[name])
        return Control.of(gain(scores, metric, "winner", "loser", name=CONTROLS[name]))

    return measure


def resting_on(part: Part, controls: Mapping[str, Control], profile: Profile) -> Part:
    """The part, in need of each of its controls that has not passed. One that nobody measured has not."""
    if part.is_quality and not profile.judges_quality:
        return part  # no control would help
    names = part.controls
    if names is None:
        names = tuple(controls) if part.is_quality else ()
    if part.is_quality and not names:
        return part.needing('a positive control, such as study.plan_controls("C1")')
    failed = [name for name in names if name not in controls or not controls[name].passes(profile)]
    return part.needing(*map(need_of, failed))


def need_of(control: str) -> str:
    return f"control {control}"
