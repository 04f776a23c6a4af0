"""What a measurement does with one image: score it, keep its output, or run a function from a notebook."""

import base64
from dataclasses import asdict, dataclass, replace
from typing import Any, cast

import imagecodecs
import numpy as np
import torch
from torch import Tensor, nn

from srlib.data.pairs import Pair, read_pairs
from srlib.data.resize import SCALE
from srlib.data.texture import busiest_corner
from srlib.devices import true_float32
from srlib.engine.metrics import METRICS, Metric, Scorer, directions
from srlib.engine.upscaling import upscale
from srlib.runs import samples
from srlib.runs.jobs import Snapshot
from srlib.runs.keys import describe_function
from srlib.runs.reach import Reach
from srlib.runs.staleness import Code


@dataclass(frozen=True)
class Scores:
    metrics: tuple[str | Metric, ...]

    def __call__(self, network: nn.Module, pair: Pair) -> dict[str, float]:
        with true_float32():  # or a GPU would enlarge in float16
            return Scorer(self.metrics)(upscale(pair.lr, network, quiet=True), pair.hr)

    def code(self) -> Code:
        return samples.code_of("scoring", describe_probe(self), _scores_sample, self)


class OwnScores(Snapshot):
    """`Scores` with a function of your own. Like any probe from a notebook, it is computed anew after an edit."""

    def __init__(self, metrics: tuple[str | Metric, ...]) -> None:
        self.directions = directions(metrics)
        # No score depends on which way is better.
        bare = tuple(replace(one, better=None) if isinstance(one, Metric) else one for one in metrics)
        super().__init__(Scores(bare))
        fingerprint = Reach(bare, into_srlib=False).digest
        self.description = {"name": "Scores", "metrics": [str(one) for one in bare], "fingerprint": fingerprint}

    @property
    def metrics(self) -> tuple[str | Metric, ...]:
        return cast(Scores, self.load().func).metrics


@dataclass(frozen=True)
class Output:
    """Keeps a square of the output, or of the reference: the one at `corner`, or else the one with the most texture."""

    side: int
    corner: tuple[int, int] | None = None
    of_reference: bool = False

    def __call__(self, network: nn.Module, pair: Pair) -> dict[str, str]:
        top, left = self.corner or busiest_corner(pair.lr, self.side // SCALE) * SCALE
        image = pair.hr if self.of_reference else upscale(pair.lr, network, quiet=True)
        return {"png": encode_picture(image[top : top + self.side, left : left + self.side])}

    def code(self) -> Code:
        return samples.code_of("picture", [self.of_reference], _output_sample, Output(16, None, self.of_reference))


def encode_picture(pixels: np.ndarray) -> str:
    """uint8 pixels as a PNG in base64, for a column named `png`."""
    return base64.b64encode(imagecodecs.png_encode(np.ascontiguousarray(pixels), level=9)).decode()


def decode_picture(png: str) -> np.ndarray:
    return imagecodecs.png_decode(base64.b64decode(png))


def describe_probe(probe: Any) -> dict[str, Any]:
    if isinstance(probe, Scores | Output):
        return {"name": type(probe).__name__} | asdict(probe)
    if isinstance(probe, OwnScores):
        return probe.description
    return describe_function(probe)


def _scores_sample(probe: Scores) -> list[float]:
    """PSNR stands for pyiqa's other metrics: our code only hands them the output, and they may refuse a tiny one."""
    names = [str(name) if name in METRICS else "psnr" for name in probe.metrics]
    with samples.sample_images(max(32, *(METRICS[name].least_side for name in names))) as images:
        return list(Scores(tuple(names))(_Coarse(), *read_pairs(images)).values())


def _output_sample(probe: Output) -> list[float]:
    with samples.sample_images(48) as images:
        return samples.summary([torch.tensor(decode_picture(probe(_Coarse(), *read_pairs(images))["png"]))])


class _Coarse(nn.Module):
    """A network that gives the same bits on any machine, and overshoots, as real ones do."""

    def forward(self, lr: Tensor) -> Tensor:
        sr = lr.repeat_interleave(SCALE, 2).repeat_interleave(SCALE, 3)
        grain = torch.from_numpy(samples.sample_picture(max(sr.shape[2:])) % 23).permute(2, 0, 1)
        return 1.3 * sr - 0.1 + grain[:, : sr.shape[2], : sr.shape[3]] / 256
