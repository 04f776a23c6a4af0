"""The pieces of code behind a training, each with a run on a tiny input that shows what it computes.

A change to one of these runs voids every stored result that rests on its piece.
"""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from srlib.accel.layers import with_fast_layers
from srlib.data.damage import Damage
from srlib.data.pairs import fragment_pairs, read_pairs
from srlib.data.patches import Patches
from srlib.data.resize import SCALE, shrink
from srlib.data.routing import Router, TextureClass
from srlib.data.sets import ImageSet
from srlib.devices import default_device
from srlib.engine.loop import Trainee
from srlib.engine.losses import OwnTerm
from srlib.engine.recipes import Loss, Stage, Term
from srlib.networks import MFSR, MMSR
from srlib.networks.base import Description, build, is_built_in
from srlib.networks.elastic import inherit
from srlib.runs.reach import owner_of
from srlib.runs.stages import run_stage
from srlib.runs.staleness import Code
from srlib.storage import digest, settings_of

WIDTH = 8
# In place of a stage's own, so that every term has some pull, and a search's many losses share one sample.
LOSS_WEIGHTS = {"perceptual": 0.02, "adversarial": 0.3, "pixel": 1.1, "edge": 0.7, "texture": 0.05, "energy": 0.09}


def code_of(role: str, settings: object, sample: Callable[..., list[float]], *arguments: Any) -> Code:
    run = partial(sample, *arguments)
    return Code(role, f"{role} {digest(settings)}", run, run)


def network_code(make: Callable[[], nn.Module]) -> Code:
    if isinstance(make, Description) and owner_of(type(make)) == "srlib":
        narrow = replace(make, width=WIDTH)
        return code_of("network", [type(narrow).__name__, settings_of(narrow)], network_sample, narrow)
    if isinstance(make, Description):
        return code_of("network", [type(make).__name__, settings_of(make)], own_network_sample, make)
    return code_of("network", getattr(make, "__name__", ""), own_network_sample, make)


def stage_code(stage: Stage, only: TextureClass | None) -> list[Code]:
    """All but the user's own terms, which `term_code` covers."""
    ours = [getattr(stage.loss, name) for name in LOSS_WEIGHTS]
    weights: dict[str, Any] = {name: LOSS_WEIGHTS[name] for name in LOSS_WEIGHTS if settings_of(stage.loss).get(name)}
    if not any(ours):
        weights = {"pixel": 1.0}
    tiny = replace(
        stage.with_loss(own=(), **weights),
        steps=2,
        rate=1e-3,
        muon_rate=stage.muon_rate and 1e-3,
        mixed_precision=False,
        batch=2,
        patch=8,
        discriminator_width=4,
    )
    schedule = replace(stage, loss=Loss())
    pieces = [
        code_of("training step", [settings_of(tiny), bool(only)], training_sample, tiny, bool(only)),
        code_of("recipe", settings_of(schedule), schedule_sample, schedule),
    ]
    if only:
        pieces.append(routing_code())
    if stage.damage:
        pieces.append(damage_code(stage.damage))
    return pieces


def images_code(images: ImageSet) -> list[Code]:
    """What reading this set takes beyond the protocol."""
    pieces = []
    if images.is_paired:
        pieces.append(code_of("reading of given inputs", [], given_sample))
    if images.damage:
        pieces.append(damage_code(images.damage))
    return pieces


def damage_code(damage: Damage) -> Code:
    return code_of("damage", settings_of(damage), damage_sample, damage)


def term_code(term: Term, stage: Stage, source: object) -> Code:
    """`source` is its function, or that function's digest."""
    side = SCALE * stage.patch
    return Code(f"loss {term.name}", f"loss {term.name} {side}", source, partial(term_sample, term, side))


def weights_code(network: nn.Module) -> Code:
    """For weights that a function gave. It may have read them from a file, which no digest of its code would see."""
    weights = [tensor.cpu().clone() for tensor in network.state_dict().values()]
    return Code("starting weights", "starting weights", weights, partial(summary, weights))


def routing_code() -> Code:
    return code_of("routing", [], routing_sample)


def inheritance_code() -> Code:
    return code_of("shared weights", [], inheritance_sample)


def network_sample(make: Callable[[], nn.Module]) -> list[float]:
    """Its initial weights; then, with every layer at work, its outputs and gradients."""
    network, lr = build(make, 0).cpu(), 1.2 * torch.rand(2, 3, 16, 16) - 0.1
    numbers = summary(network.state_dict().values())
    learning = [parameter for parameter in _shaken(network).parameters() if parameter.requires_grad]
    for view in [network, with_fast_layers(network)] if is_built_in(network) else [network]:
        view.train()
        numbers += summary([sr := view(lr)])
        if sr.requires_grad:
            gradients = torch.autograd.grad((sr * torch.rand_like(sr)).sum(), learning, materialize_grads=True)
            numbers += summary(gradient.norm().log1p() for gradient in gradients)[:1]
    network.eval()
    with torch.no_grad():
        return numbers + summary([network(lr)])


def own_network_sample(make: Callable[[], nn.Module]) -> list[float]:
    try:
        return network_sample(make)
    except Exception:  # it may need larger pictures, or have no gradient; then any change of its code counts
        return []


def training_sample(stage: Stage, by_class: bool) -> list[float]:
    """The whole loop, from reading the images to the averaged weights."""
    only = TextureClass(Router([np.inf], fragment=8), 0) if by_class else None
    numbers = []
    for skip in (True, False) if stage.loss.edge and not stage.loss.perceptual else (True,):
        with_edges = MFSR(3 if stage.elastic else 1, 4, edge="parallel", skip=skip)
        network = build(with_edges if stage.loss.edge else _Plain, 0)
        trainee = _shaken(Trainee(network, 0))
        before = nn.utils.parameters_to_vector(trainee.parameters()).detach()
        with sample_images(128 if by_class else 48) as images:
            outcome = run_stage(
                trainee,
                stage,
                Patches(images, stage.patch, Path(images.source) / ".decoded", only, stage.draws),
                fragment_pairs(images, only, most=2) if only else list(read_pairs(images)),
                seed=0,
                device=torch.device("cpu"),
                checkpoint=None,
                identity={},
            )
        after = torch.cat([parameter.flatten() for parameter in trainee.parameters()])
        last = outcome.curve[-1]
        numbers += [*summary([after - before]), *(last[name] for name in sorted(last))]
    return numbers


def given_sample() -> list[float]:
    with sample_images(48, is_paired=True) as images:
        [pair] = read_pairs(images)
    return summary(map(torch.tensor, (pair.lr, pair.hr)))


def damage_sample(damage: Damage) -> list[float]:
    """As it is, then with every kind sure to happen, and that on given inputs."""
    sure: dict[str, Any] = {kind: replace(amount, chance=1) for kind, amount in damage.amounts.items()}
    cases = [(damage, False), (replace(damage, **sure, clean=0), False)]
    if sure:
        cases.append((replace(damage, **sure, shrinking=("bicubic",)), True))
    return [number for case in cases for number in _changes_by(*case)]


def _changes_by(damage: Damage, is_paired: bool) -> list[float]:
    """What it does to a batch of patches, and to a whole image."""
    with (
        sample_images(48, is_paired) as images,
        closing(Patches(images, 8, Path(images.source) / ".decoded")) as patches,
    ):
        spoilt, clean = (
            patches.draw(np.random.default_rng(0), 24, torch.device("cpu"), one)[0] for one in (damage, None)
        )
        [pair], [clean_pair] = read_pairs(replace(images, damage=damage)), read_pairs(images)
    return summary([spoilt - clean]) + summary([torch.tensor(pair.lr.astype(int) - clean_pair.lr)])


def term_sample(term: Term, side: int) -> list[float]:
    """Its value and its gradient."""
    sr, hr = torch.rand(2, 2, 3, side, side).to(default_device())
    value = OwnTerm(term, sr.device)(sr.requires_grad_(), hr)
    return summary([value.cpu()]) + summary(gradient.cpu() for gradient in torch.autograd.grad(value, sr))


def schedule_sample(stage: Stage) -> list[float]:
    """The settings that `training_sample` replaces, since their defaults are in no key."""
    steps = np.geomspace(1, stage.steps, 50).astype(int) - 1
    rates, decays = (float(np.mean([of(step) for step in steps])) for of in (stage.rate_factor, stage.ema_decay))
    sizes = [stage.mixed_precision, stage.batch, stage.patch, stage.discriminator_width]
    return [rates, decays, stage.peak_muon_rate or 0, *sizes]


def routing_sample() -> list[float]:
    """Fragments of three classes, each through another network."""
    pixels = 2 * sample_picture(48)  # which wraps round, and so has hard edges
    numbers = summary([torch.from_numpy(Router(fragment=8).tvats(pixels))])
    for shuffle in (None, 0):
        router = Router([2, 8], fragment=8, overlap=2, shuffle=shuffle)
        with torch.no_grad():
            sr = MMSR([_Plain() for _ in range(3)], router)(torch.from_numpy(pixels).permute(2, 0, 1)[None] / 255)
        numbers += summary([sr, *(torch.from_numpy(TextureClass(router, k).corners(pixels)) for k in range(3))])
    return numbers


def inheritance_sample() -> list[float]:
    shallow, deep = (build(MFSR(blocks, 4), blocks) for blocks in (1, 2))
    inherit(shallow, deep)
    return summary(shallow.state_dict().values())


def summary(tensors: Iterable[Tensor]) -> list[float]:
    """Two sums that move with any value's size, sign or place. No terms cancel, so rounding moves them little."""
    values = torch.cat(
        [torch.zeros(0).double(), *(tensor.detach().flatten().double().nan_to_num(0, 0, 0) for tensor in tensors)]
    )
    weights = (torch.arange(len(values), dtype=torch.float64) * 2**0.5).frac()
    return [float(weights @ values.abs()), float(weights @ values.relu())]


def sample_picture(side: int) -> np.ndarray:
    """Waves, with noise that grows from none at the left."""
    rows, columns, channels = np.mgrid[:side, :side, :3]
    waves = abs((3 * rows + 2 * columns + 70 * channels) % 400 - 200)
    return (waves + np.random.RandomState(0).randint(56, size=waves.shape) * columns // side).astype(np.uint8)


@contextmanager
def sample_images(side: int, is_paired: bool = False) -> Iterator[ImageSet]:
    """A set of one picture, whose sides are no multiples of the scale."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        hr = sample_picture(side + 7)[2:]
        Image.fromarray(hr).save(Path(folder) / "sample.png")
        if is_paired:
            Image.fromarray(shrink(hr) // 2).save(Path(folder) / "samplex4.png")
        yield ImageSet(folder, crop=side + 2)


class _Plain(nn.Module):
    """Stands in for any network, so that an edit to one voids no training of another."""

    def __init__(self) -> None:
        super().__init__()
        self.head, self.tail = nn.Conv2d(3, WIDTH, 1), nn.Conv2d(WIDTH, 3 * SCALE**2, 3, padding=1)
        self.trunk = nn.Sequential(*(nn.Conv2d(WIDTH, WIDTH, 3, padding=1) for _ in range(3)))
        self.norm = nn.BatchNorm2d(WIDTH)

    def forward(self, lr: Tensor) -> Tensor:
        return F.pixel_shuffle(self.tail(self.norm(self.trunk(self.head(lr)).tanh())), SCALE) / 4 + 0.5


@torch.no_grad()
def _shaken(network: Any) -> Any:
    """A layer that starts at zero, or small, would hide those before it."""
    for parameter in network.parameters():
        inputs = parameter[0].numel() if parameter.ndim > 1 else 100
        parameter += (torch.rand(parameter.shape) - 0.5) / inputs**0.5
    return network
