"""The five scales at which the same notebooks run."""

import os
from dataclasses import dataclass, field, replace
from math import ceil
from pathlib import Path
from typing import TYPE_CHECKING

from srlib.data.sets import DatasetLike, ImageSet
from srlib.engine.recipes import FAST, PAPER, STUDY, Recipe
from srlib.errors import SrlibError
from srlib.storage import CHECKOUT

if TYPE_CHECKING:  # reproduce.sh reads the profiles before anything is installed
    from srlib.engine.metrics import Metric

OWN_TEST_CROP = 1024  # of a reader's own test image, so that a camera's photograph scores in seconds


@dataclass(frozen=True)
class SearchSize:
    """How much of AMFSR's search runs."""

    population: int = 20
    iterations: int = 10
    literal: bool = False  # a whole training for each sparrow, in place of a short one from shared weights
    tuning_steps: int = 8  # of that short one
    checked: int = 12  # candidates trained both ways
    repeats: int = 30  # of each search on a test function or the response surface


@dataclass(frozen=True)
class Profile:
    name: str
    width: int  # of every network; the papers' is 64
    seeds: int
    recipe: Recipe
    metrics: "tuple[str | Metric, ...]"
    train: ImageSet
    select: ImageSet
    tests: tuple[ImageSet, ...]  # AMFSR's Tables 6–9
    depth_tests: tuple[ImageSet, ...]  # Table 5
    ablation_test: ImageSet  # Table 2
    texture_tests: tuple[ImageSet, ...]  # cut into MMSR's fragments
    base_test: ImageSet  # AMFSR's Fig. 6
    routing_test: ImageSet  # the routed AMFSR
    search: SearchSize = field(default_factory=SearchSize)
    timing: tuple[int, int, int] = (112, 128, 10)  # an LR image's height and width, and the rounds
    fragment: int = 32  # a fragment's side, in LR pixels
    depth_divisor: int = 1
    comparison_stage: int = 1  # the stage after which wirings, depths and MMSR's classes are compared
    judges_quality: bool = True
    eases_the_start: bool = False  # by `MFSR.divide_trunk` and `SRGAN.smooth_start`
    step_factors: tuple[float, ...] = (0.25, 1)  # multiples of the steps, for trends in the length of training

    def blocks(self, papers_depth: int) -> int:
        return ceil(papers_depth / self.depth_divisor)

    def on_folder(self, folder: DatasetLike) -> "Profile":
        """The same scale on your own images. By name, the last fifth tests, and the tenth before it selects."""
        given = ImageSet.of(folder)
        images = replace(given, sizes=())  # those are for training alone
        if (count := len(images.files)) < 3:
            raise SrlibError(f"{images.source}: training, selection and testing need an image each, and it has {count}")
        tested = count - max(count // 5, 1)
        selected = tested - min(max(count // 10, 1), 8)
        test = replace(images, start=tested, crop=OWN_TEST_CROP)
        return replace(
            self,
            train=replace(given, stop=selected),
            select=replace(images, start=selected, stop=tested, crop=self.select.crop),
            **{name: test for name in vars(self) if name.endswith("_test")},  # type: ignore[arg-type]
            **{name: (test,) for name in vars(self) if name.endswith("tests")},  # type: ignore[arg-type]
        )

    def with_fresh_sets(self) -> "Profile":
        """A set remembers its files, and they may have changed since a notebook's kernel started."""
        single = {name: replace(value) for name, value in vars(self).items() if isinstance(value, ImageSet)}
        several = {name: tuple(map(replace, value)) for name, value in vars(self).items() if name.endswith("tests")}
        return replace(self, **single | several)  # type: ignore[arg-type]

    @property
    def whole_selection(self) -> ImageSet:
        """The selection images uncropped, for work on fragments."""
        return replace(self.select, crop=None)

    @property
    def perceptual_metric(self) -> str:
        """The one that can judge a single fragment."""
        return next((name for name in ("lpips", "lpips-vgg") if name in self.metrics), str(self.metrics[0]))

    @property
    def scale(self) -> str:
        """What every table and verdict says of where it comes from."""
        depths = f", 1/{self.depth_divisor} of each depth" if self.depth_divisor > 1 else ""
        steps = f"{self.recipe.pixel.steps:,} pixel and {self.recipe.perceptual.steps:,} perceptual steps"
        seeds = "1 seed" if self.seeds == 1 else f"{self.seeds} seeds"
        return f"{self.name} profile: {self.width} wide{depths}, {steps} of the {self.recipe.name} recipe, {seeds}"


_CROPS = ImageSet("embedded", crop=200)  # the least for NIQE
_TINY_CROPS = ImageSet("embedded", crop=48)
_SET5, _SET14, _BSD100 = ImageSet("Set5"), ImageSet("Set14"), ImageSet("BSD100")
_SOME_DIV2K = ImageSet("DIV2K", limit=6)

QUICK = Profile(
    "quick",
    width=8,
    seeds=1,
    recipe=FAST.sized(60, 20, batch=4, patch=16, discriminator_width=8),
    metrics=("psnr", "ssim", "lpips-vgg"),
    train=ImageSet("embedded-train"),
    select=ImageSet("embedded-select", crop=200),
    tests=(_CROPS,),
    depth_tests=(_CROPS,),
    ablation_test=_CROPS,
    texture_tests=(ImageSet("embedded"),),
    base_test=_CROPS,
    routing_test=ImageSet("embedded"),
    search=SearchSize(4, 2, tuning_steps=2, checked=4),
    timing=(112, 128, 3),
    fragment=16,
    judges_quality=False,
)
SMOKE = replace(
    QUICK,
    name="smoke",
    width=4,
    seeds=2,
    recipe=FAST.sized(3, 1, batch=2, patch=8, discriminator_width=4),
    select=ImageSet("embedded-select", crop=96),
    tests=(_TINY_CROPS,),
    depth_tests=(_TINY_CROPS,),
    ablation_test=_TINY_CROPS,
    texture_tests=(_CROPS,),
    base_test=_TINY_CROPS,
    routing_test=_TINY_CROPS,
    search=SearchSize(2, 2, literal=True, tuning_steps=1, checked=4, repeats=2),
    timing=(8, 8, 2),
    fragment=8,
    depth_divisor=12,
)
CPU = Profile(
    "cpu",
    width=16,
    seeds=3,
    recipe=STUDY,
    metrics=("psnr", "ssim", "lpips", "niqe"),
    train=ImageSet("DIV2K-train", stop=-8, limit=100, sizes=(1, 0.7, 0.5)),  # shrinking gives more detail a patch
    select=ImageSet("DIV2K-train", start=-8, crop=256, sizes=(0.5,)),
    tests=(_SET5, _SET14, _BSD100, _SOME_DIV2K),
    depth_tests=(_SET5, _SET14, _BSD100),
    ablation_test=_BSD100,
    texture_tests=(_SET14, _BSD100, _SOME_DIV2K),
    base_test=ImageSet("Urban100", limit=5),
    routing_test=_SOME_DIV2K,
    search=SearchSize(tuning_steps=30),
    comparison_stage=2,
    eases_the_start=True,
    step_factors=(0.25, 1, 4),
)
_LONGER = STUDY.sized(3200, 600, batch=8, patch=32, discriminator_width=64)
GPU = replace(CPU, name="gpu", width=64, recipe=replace(_LONGER, pixel=replace(_LONGER.pixel, rate=2e-3)))
FULL = replace(
    GPU,
    name="paper",
    recipe=PAPER,
    metrics=("psnr", "ssim", "lpips", "pi"),
    train=ImageSet("DIV2K-train", stop=-8),
    select=ImageSet("DIV2K-train", start=-8, crop=256),
    tests=(_SET5, _SET14, _BSD100, ImageSet("DIV2K"), ImageSet("PIRM")),
    base_test=ImageSet("Urban100"),
    routing_test=ImageSet("DIV2K"),
    search=SearchSize(literal=True, tuning_steps=20_000),
    eases_the_start=False,
    step_factors=(0.25, 1),
)
PROFILES = {profile.name: profile for profile in (SMOKE, QUICK, CPU, GPU, FULL)}


def out_folder(profile: str) -> Path:
    """Where this machine's work goes: under `SRLIB_OUT`, or else the checkout's `out/`."""
    default = CHECKOUT / "out" if (CHECKOUT / "reproduce.sh").exists() else "out"
    return Path(os.environ.get("SRLIB_OUT") or default).expanduser().resolve() / profile


def results_folder(profile: str) -> Path:
    return CHECKOUT / "results" / profile
