"""How a network is trained, as data: the `paper` recipe, the `fast` one, and that of our `study`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal, get_args

from srlib.data.damage import Damage
from srlib.errors import SrlibError, require_choice, require_count

if TYPE_CHECKING:  # reproduce.sh reads the profiles before anything is installed
    from torch import Tensor

Norm = Literal["mse", "l1"]
PixelNorm = Literal[Norm, "low frequency", "structure"]  # the last two are CX's and PPON's
Features = Literal["esrgan", "srgan", "srgan22", "enhancenet", "detail", "contextual"]
TUNING_DIVISOR = 30
SRGANS_PIXEL_MUON, SRGANS_PERCEPTUAL_MUON = 0.03, 6e-3  # in the `study` recipe
GENTLE_MUON = 0.02  # the most that EUSR and PPON bear; a very short run would have five times that
OUR_TERMS = ("perceptual", "adversarial", "pixel", "edge", "texture", "energy", "colour")
CURVE_COLUMNS = ("arm", "seed", "class", "stage", "step", "discriminator", "rgb_psnr", "colour_error", "vgg_distance")


@dataclass(frozen=True)
class Term:
    """A loss of your own: `weight` times the mean of `function(sr, hr)`, for N×3×H×W float32 batches in 0–1.

    It joins both stages, or only `stage` 1 or 2. The curve shows it, unweighted, under its `name`.
    """

    function: "Callable[[Tensor, Tensor], Tensor]"
    weight: float = 1.0
    _: KW_ONLY
    stage: Literal[1, 2] | None = None
    name: str = ""

    def __post_init__(self) -> None:
        if isinstance(self.function, type):
            raise SrlibError(f"a Term takes a module, not its class: write {self.function.__name__}()")
        if not callable(self.function):
            raise SrlibError(f"a Term takes a function or a module of (sr, hr), not {self.function!r}")
        if not (isinstance(self.weight, Real) and 0 <= self.weight < math.inf):
            raise SrlibError(f"a Term's weight must be a number of at least 0, not {self.weight!r}")
        require_choice("stage", self.stage, (1, 2, None))
        object.__setattr__(self, "weight", float(self.weight))  # so that 1 and 1.0 are one run
        named = getattr(self.function, "func", self.function)  # a partial has no name of its own
        object.__setattr__(self, "name", self.name or getattr(named, "__name__", type(named).__name__).strip("<>"))


@dataclass(frozen=True)
class Loss:
    """The weights of AMFSR's Eq. 4, and any terms of your `own`. A term at 0 has no part in it."""

    perceptual: float = 0.0  # Eq. 5
    adversarial: float = 0.0  # α, Eq. 3
    pixel: float = 1.0  # β, Eq. 6
    edge: float = 0.0  # γ, Eq. 7; only a network with a parallel edge module has this term
    texture: float = 0.0  # EnhanceNet's, beside its perceptual term
    energy: float = 0.0  # ours, for the shipped model
    relativistic: bool = True
    features: Features = "esrgan"  # whose choice of VGG layers
    pixel_norm: PixelNorm = "mse"
    feature_norm: Norm = "mse"
    backbone: Literal["vgg19", "vgg16"] = "vgg19"
    own: tuple[Term, ...] = ()
    rank: float | None = None  # RankSRGAN's; it joins `own` once its ranker is trained
    colour: float = 0.0  # ours: it holds the colours through a short stage 2 whose own terms would not
    pixel_range: int = 1  # Eqs. 6 and 7 are of pixels that run from 0 to this

    def __post_init__(self) -> None:
        require_choice("norm", self.pixel_norm, get_args(PixelNorm))
        require_choice("norm", self.feature_norm, get_args(Norm))
        require_choice("backbone", self.backbone, ("vgg19", "vgg16"))
        require_count("pixel_range", self.pixel_range)
        require_choice("kind of features", self.features, get_args(Features))
        if self.features == "detail" and self.backbone != "vgg16":
            raise SrlibError("the detail loss has LPIPS's channel weights, which are VGG16's: give backbone='vgg16'")
        if (self.texture or self.features == "detail") and not self.perceptual:
            raise SrlibError("the texture and detail losses need the perceptual loss beside them")
        if self.texture and self.features == "contextual":
            raise SrlibError("the texture loss does not go with the contextual loss: give other `features`")
        if self.rank is not None and not 0 <= self.rank < math.inf:
            raise SrlibError(f"the rank loss's weight must be at least 0, not {self.rank}")
        names = [*OUR_TERMS, *CURVE_COLUMNS, *(term.name for term in self.own)]
        for term in self.own:
            if names.count(term.name) > 1:
                raise SrlibError(f"the curve has another column called {term.name!r}: give this Term a `name`")
        if min(self.weights.values()) < 0 or not any(self.weights.values()):
            raise SrlibError(f"loss weights must be at least 0, and one of them above it, not {self.weights}")

    @property
    def weights(self) -> dict[str, float]:
        """Of the terms as they are computed, on pixels in 0–1."""
        weights = {name: getattr(self, name) for name in OUR_TERMS}
        for name in ("pixel", "edge"):
            weights[name] *= self.pixel_range ** (1 if self.pixel_norm == "l1" else 2)
        return weights | {term.name: term.weight for term in self.own}


@dataclass(frozen=True)
class Stage:
    steps: int
    loss: Loss
    rate: float  # Adam's, for the discriminator too
    muon_rate: float | None = None  # Muon takes the hidden layers from Adam; see `peak_muon_rate`
    halve_at: tuple[float, ...] | None = None  # shares of the run; None is a warm-up and a linear decay
    ema: float = 0.0
    mixed_precision: bool = False  # where the device has a 16-bit type of its own
    elastic: bool = False  # each patch leaves the trunk after a random block
    batch: int = 16
    patch: int = 32  # in LR pixels
    discriminator_depth: int = 8
    discriminator_width: int = 64
    damage: Damage | None = None  # done to the inputs, in place of clean bicubic shrinking
    branch: str | None = None  # of PPON, the only one that learns; before "perception", "structure" has its turn
    whitens: bool = False  # Muon's steps; see `whitening.py`
    draws: int = 1  # this many batches are drawn for a step, which keeps the busiest patches

    def __post_init__(self) -> None:
        for name in ("steps", "batch", "patch", "draws"):
            require_count(name, getattr(self, name))
        require_choice("discriminator depth", self.discriminator_depth, range(1, 9))
        require_choice("branch", self.branch, (None, "content", "structure", "perception"))
        if self.loss.perceptual or self.loss.adversarial:
            require_count("stage 2's patch", self.patch, 8)  # VGG halves the HR patch five times
        if self.loss.pixel_norm not in get_args(Norm):
            require_count(f"the {self.loss.pixel_norm} loss's patch", self.patch, 6)  # for its windows and scales

    @property
    def peak_muon_rate(self) -> float | None:
        """`muon_rate` is for 1,000 steps. Muon's steps have a fixed size, so a run's reach goes as rate × √steps."""
        return self.muon_rate and self.muon_rate * (1000 / max(self.steps, 40)) ** 0.5

    def with_muon_up_to(self, peak: float) -> "Stage":
        if not (self.muon_rate and self.peak_muon_rate and self.peak_muon_rate > peak):
            return self
        return replace(self, muon_rate=round(self.muon_rate * peak / self.peak_muon_rate, 6))

    def rate_factor(self, step: int) -> float:
        """The share of the peak rates at `step`, counted from 0."""
        if self.halve_at is not None:
            return 0.5 ** sum(step >= share * self.steps for share in self.halve_at)
        return min((step + 1) / max(0.05 * self.steps, 3), 1.0) * (1 - step / self.steps)

    def ema_decay(self, step: int) -> float:
        """Starts low, so that a short run is not held back by its initial weights."""
        return min(self.ema, (1 + step) / (10 + step))

    def with_loss(self, **changes: Any) -> "Stage":
        return replace(self, loss=replace(self.loss, **changes))

    def for_structure(self) -> "Stage":
        """The turn of PPON's structure branch, before this stage, which is its perception branch's."""
        return replace(self, steps=math.ceil(self.steps / 2), loss=Loss(pixel_norm="structure"), branch="structure")


@dataclass(frozen=True)
class Recipe:
    """Stage 1 (Eqs. 6 and 7), stage 2 (Eq. 4), and whether networks get the bicubic skip."""

    name: str
    pixel: Stage
    perceptual: Stage
    skip: bool
    steadies_peers: bool = False  # see `STEADYING`

    def sized(self, steps: int, perceptual_steps: int, **both_stages: Any) -> "Recipe":
        return replace(
            self,
            pixel=replace(self.pixel, steps=steps, **both_stages),
            perceptual=replace(self.perceptual, steps=perceptual_steps, **both_stages),
        )

    def scaled(self, factor: float) -> "Recipe":
        """With this multiple of each stage's steps."""
        return self.sized(*(max(round(factor * stage.steps), 1) for stage in (self.pixel, self.perceptual)))

    def with_loss(self, **changes: Any) -> "Recipe":
        """The same change to both stages, such as `edge=0`."""
        return replace(self, pixel=self.pixel.with_loss(**changes), perceptual=self.perceptual.with_loss(**changes))

    def with_terms(self, terms: Term | Sequence[Term]) -> "Recipe":
        """With these terms of your own added to the loss."""
        terms = terms if isinstance(terms, Sequence) else [terms]
        if not all(isinstance(term, Term) for term in terms):
            raise SrlibError("give a loss of your own with its weight, as in srlib.Term(my_loss, 0.1)")

        def extended(stage: Stage, number: int) -> Stage:
            added = [term for term in terms if term.weight and term.stage in (None, number)]
            return stage.with_loss(own=(*stage.loss.own, *added))

        return replace(self, pixel=extended(self.pixel, 1), perceptual=extended(self.perceptual, 2))

    def require_no_terms_for_stage_2(self, advice: str) -> None:
        """For a run that ends after stage 1, and would pass over such a term in silence."""
        for term in self.perceptual.loss.own:
            if term.stage == 2:
                raise SrlibError(f"the loss {term.name} is for stage 2, which this run does not reach: {advice}")

    def with_damage(self, damage: Damage | str | bool | None = True) -> "Recipe":
        """With blurred, noisy and compressed inputs in both stages."""
        return self.sized(self.pixel.steps, self.perceptual.steps, damage=Damage.of(damage))

    def for_tuning(self) -> "Recipe":
        """For weights that are trained already, which the pixel stage's usual rates would shake apart."""
        muon_rate = self.pixel.muon_rate and self.pixel.muon_rate / TUNING_DIVISOR
        return replace(self, pixel=replace(self.pixel, rate=self.pixel.rate / TUNING_DIVISOR, muon_rate=muon_rate))

    def with_elastic_depth(self) -> "Recipe":
        """A block then sees half of the patches, on average, so the pixel stage's batch is doubled."""
        return replace(self, pixel=replace(self.pixel, elastic=True, batch=2 * self.pixel.batch))

    def within(self, side: int) -> "Recipe":
        """With patches that fit in a fragment of this side."""
        return self.sized(self.pixel.steps, self.perceptual.steps, patch=side) if self.pixel.patch > side else self

    def with_detail_loss(self) -> "Recipe":
        """With the loss of our shipped `amfsr-lite` in stage 2."""
        return replace(self, perceptual=replace(self.perceptual, loss=self._steadied(DETAIL, "amfsr-lite")))

    def for_peer(self, name: str) -> "Recipe":
        """This recipe with that peer's own kind of loss. One with no stage 2 gets those steps in stage 1."""
        require_choice("peer", name, PEER_LOSSES)
        pixel, perceptual = PEER_LOSSES[name]
        pixel = replace(pixel, own=self.pixel.loss.own)
        if perceptual is None:
            only = replace(self.pixel, loss=pixel, steps=self.pixel.steps + self.perceptual.steps)
            return replace(self, pixel=only.with_muon_up_to(GENTLE_MUON) if name == "EUSR" else only)
        perceptual = replace(perceptual, backbone=self.perceptual.loss.backbone, own=self.perceptual.loss.own)
        first, second = replace(self.pixel, loss=pixel), replace(self.perceptual, loss=self._steadied(perceptual, name))
        if self.steadies_peers and name in ("SRGAN", "CX", "RankSRGAN"):  # whose 9×9 convs want a lower Adam rate
            first = replace(first, rate=FAST.pixel.rate, muon_rate=first.muon_rate and SRGANS_PIXEL_MUON)
            second = replace(second, muon_rate=second.muon_rate and SRGANS_PERCEPTUAL_MUON, whitens=first.whitens)
        if name == "PPON":  # whose every branch starts from nothing, and so at stage 1's rates
            second = replace(second, branch="perception", rate=first.rate, muon_rate=first.muon_rate)
            first = replace(first, branch="content", steps=max(first.steps - second.for_structure().steps, 1))
            first, second = first.with_muon_up_to(GENTLE_MUON), second.with_muon_up_to(GENTLE_MUON)
        return replace(self, pixel=first, perceptual=second)

    def _steadied(self, loss: Loss, name: str) -> Loss:
        return replace(loss, **STEADYING.get(name, {})) if self.steadies_peers else loss


# Each peer's loss in stage 1 and in stage 2.
PEER_LOSSES: dict[str, tuple[Loss, Loss | None]] = {
    "VDSR": (Loss(), None),
    "EDSR": (Loss(pixel_norm="l1"), None),
    "EnhanceNet": (Loss(), Loss(1.0, 1.0, pixel=0.0, texture=1.0, relativistic=False, features="enhancenet")),
    "SRGAN": (Loss(), Loss(1 / 12.75**2, 1e-3, pixel=0.0, relativistic=False, features="srgan")),
    "ESRGAN": (Loss(pixel_norm="l1"), Loss(1.0, 5e-3, 1e-2, pixel_norm="l1", feature_norm="l1")),
    "EUSR": (Loss(pixel_norm="l1"), None),
    "CX": (Loss(), Loss(0.1, 1e-3, 10.0, relativistic=False, features="contextual", pixel_norm="low frequency")),
    "RankSRGAN": (Loss(), Loss(1.0, 5e-3, pixel=0.0, relativistic=False, feature_norm="l1", rank=0.03)),
    "PPON": (Loss(pixel_norm="l1"), Loss(1.0, 5e-3, pixel=0.0, feature_norm="l1", colour=300.0)),
}
# What a short stage 2 needs without the bicubic skip. Colours would drift, and SRGAN's last ReLU would draw a grid.
STEADYING: dict[str, dict[str, Any]] = {
    "SRGAN": {"colour": 10.0, "features": "srgan22"},
    **{name: {"colour": 300.0} for name in ("EnhanceNet", "ESRGAN", "RankSRGAN", "amfsr-lite")},
}
# The presets that are nothing without their own way of training, and so bring it along.
PEERS_BY_PRESET = {"cx": "CX", "ranksrgan": "RankSRGAN", "ppon": "PPON"}
DETAIL = Loss(
    1.0, 0.05, 0.5, texture=10.0, energy=0.005, relativistic=False, features="detail", pixel_norm="l1", backbone="vgg16"
)
_EQS_6_AND_7 = Loss(pixel=1.0, edge=1.0)
_EQ_4 = Loss(perceptual=1.0, adversarial=5.6e-3, pixel=2e-2, edge=1e-4)  # AMFSR's Table 4

PAPER = Recipe(
    "paper",
    pixel=Stage(1_000_000, _EQS_6_AND_7, rate=2e-4, halve_at=(0.2, 0.4, 0.6, 0.8)),
    perceptual=Stage(400_000, _EQ_4, rate=1e-4, halve_at=(0.125, 0.25, 0.5, 0.75)),
    skip=False,
)
FAST = Recipe(
    "fast",
    pixel=Stage(1000, _EQS_6_AND_7, rate=1e-3, muon_rate=0.02, ema=0.99, mixed_precision=True, batch=8, patch=24),
    perceptual=Stage(
        200,
        replace(_EQ_4, backbone="vgg16"),
        rate=1e-4,
        muon_rate=1e-3,
        ema=0.99,
        mixed_precision=True,
        batch=8,
        patch=24,
    ),
    skip=True,
)
# The papers' own networks, for some thousand steps. `benchmarks/calibration.py` chose its rates and Eq. 4's scales.
STUDY = Recipe(
    "study",
    pixel=replace(FAST.pixel, steps=1600, rate=3e-3, muon_rate=0.022, whitens=True, draws=2, batch=4),
    perceptual=replace(
        FAST.perceptual,
        steps=300,
        loss=replace(FAST.perceptual.loss, features="srgan22", perceptual=0.015, pixel_range=20),
        rate=3e-4,
        muon_rate=3e-3,
        batch=4,
        discriminator_width=16,
    ),
    skip=False,
    steadies_peers=True,
)
RECIPES = {"paper": PAPER, "fast": FAST}


def recipe_of(recipe: str | Recipe) -> Recipe:
    if isinstance(recipe, Recipe):
        return recipe
    require_choice("recipe", recipe, RECIPES)
    return RECIPES[recipe]
