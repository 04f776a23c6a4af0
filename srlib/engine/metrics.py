"""The metrics, through pyiqa and lpips, set to the field's protocol. Each is loaded once a process."""

import hashlib
import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from srlib.accel.filtering import DirectFiltering
from srlib.data.images import as_rgb, from_pil
from srlib.devices import default_device, naming_lack_of_memory, require_memory
from srlib.errors import SrlibError, require_choice
from srlib.weights.pretrained import lpips_heads, pretrained_convs, pretrained_file

ON_LUMA = {"test_y_channel": True, "color_space": "ycbcr", "crop_border": 4}
KEPT_FEATURE_BYTES = 2**30


@dataclass(frozen=True)
class Metric:
    label: str
    higher_is_better: bool
    least_side: int  # of the HR image
    decimals: int
    files: tuple[str, ...] = ()
    protocol: str = "Y, 4 pixels cropped"
    bytes_per_pixel: int = 175  # the most that scoring holds at once, as measured on a CPU


METRICS = {
    "psnr": Metric("PSNR", True, 12, 3, bytes_per_pixel=60),
    "ssim": Metric("SSIM", True, 20, 4),
    "lpips": Metric("LPIPS", False, 32, 4, ("alexnet",), "whole RGB"),
    "lpips-vgg": Metric("LPIPS-VGG", False, 16, 4, ("vgg16",), "whole RGB", 1650),
    "niqe": Metric("NIQE", False, 200, 3, ("niqe",)),  # two 96-pixel blocks each way, inside the border
    "ma": Metric("Ma", True, 200, 3, ("ma",)),
    "pi": Metric("PI", False, 200, 3, ("niqe", "ma")),
}


def metric_names(metrics: str | Sequence[str]) -> tuple[str, ...]:
    """From a list, or text such as "PSNR, ssim". An unknown name is an error."""
    given = metrics.split(",") if isinstance(metrics, str) else metrics
    names = tuple(dict.fromkeys(name.strip().lower() for name in given))
    for name in names or [""]:
        require_choice("metric", name, METRICS)
    return names


def protocol_of(metrics: str | Sequence[str]) -> str:
    """What each is measured on: "PSNR, SSIM on Y, 4 pixels cropped; LPIPS on whole RGB"."""
    labels: dict[str, list[str]] = {}
    for name in metric_names(metrics):
        labels.setdefault(METRICS[name].protocol, []).append(METRICS[name].label)
    return "; ".join(f"{', '.join(names)} on {protocol}" for protocol, names in labels.items())


class Scorer:
    """Scores outputs against their references. Making one fetches the files that it needs.

    Both are H×W or H×W×C arrays of uint8, uint16 or floats in 0–1, and are rounded to 8-bit RGB, as the protocol says.
    """

    def __init__(self, metrics: str | Sequence[str]) -> None:
        self.names = list(metric_names(metrics))
        if not (find_spec("pyiqa") and find_spec("lpips")):
            raise SrlibError('scoring needs pyiqa and lpips: pip install ".[metrics]" in a clone of srlib')
        self.files = {file: pretrained_file(file) for name in self.names for file in METRICS[name].files}
        neediest = max((METRICS[name] for name in self.names), key=lambda metric: metric.least_side)
        self.least_side, self.neediest = neediest.least_side, neediest.label

    @torch.no_grad()
    def __call__(self, output: np.ndarray, reference: np.ndarray) -> dict[str, float]:
        """A score that is undefined, such as a flat image's NIQE, is NaN."""
        output, reference = _as_8_bit_rgb(output), _as_8_bit_rgb(reference)
        height, width = reference.shape[:2]
        purpose = f"scoring {width}×{height} pixels"
        if default_device().type == "cpu":
            require_memory(height * width * max(METRICS[name].bytes_per_pixel for name in self.names), purpose)
        with naming_lack_of_memory(purpose):
            return self._score(output, reference)

    def _score(self, output: np.ndarray, reference: np.ndarray) -> dict[str, float]:
        if output.shape != reference.shape:
            raise SrlibError(f"the output's shape is {output.shape}, but its reference's is {reference.shape}")
        sr, hr = (
            torch.tensor(pixels, device=default_device()).permute(2, 0, 1)[None] / 255 for pixels in (output, reference)
        )

        @cache
        def score(name: str) -> float:
            if name == "pi":
                return ((10 - score("ma")) + score("niqe")) / 2  # AMFSR's Eq. 17
            return _load(name, *(self.files[file] for file in METRICS[name].files))(sr, hr)

        return {name: score(name) for name in self.names}


def _as_8_bit_rgb(image: np.ndarray | Image.Image) -> np.ndarray:
    if isinstance(image, Image.Image):  # as an array, a palette's numbers would pass for grey, and CMYK for RGBA
        return as_rgb(from_pil(image).pixels)
    pixels = np.atleast_3d(image)
    if np.ndim(image) not in (2, 3) or pixels.shape[2] > 4:
        raise SrlibError(f"an image to score must be H×W or H×W×C with 1 to 4 channels, not {tuple(np.shape(image))}")
    return as_rgb(pixels)


@cache
def _load(name: str, file: Path | None = None) -> Callable[[Tensor, Tensor], float]:
    if name in ("lpips", "lpips-vgg"):
        return _Lpips("alex" if name == "lpips" else "vgg", METRICS[name].files[0])
    from pyiqa.archs import niqe_arch, nrqm_arch, psnr_arch, ssim_arch

    if name in ("psnr", "ssim"):
        compare = psnr_arch.PSNR(eps=0, **ON_LUMA) if name == "psnr" else ssim_arch.SSIM(**ON_LUMA)

        def compare_on_luma(sr: Tensor, hr: Tensor) -> float:
            with DirectFiltering():
                return float(compare(sr, hr))

        return compare_on_luma
    judge = (niqe_arch.NIQE if name == "niqe" else nrqm_arch.NRQM)(pretrained_model_path=str(file), **ON_LUMA)

    def judge_alone(sr: Tensor, hr: Tensor) -> float:
        try:
            with warnings.catch_warnings(action="ignore", category=UserWarning), DirectFiltering():
                return float(judge(sr))
        except (torch.linalg.LinAlgError, AssertionError):  # no variance to fit a distribution to
            return math.nan

    return judge_alone


class _Lpips:
    """LPIPS v0.1 on whole RGB images. The references' features are kept, which halves the work after one model."""

    def __init__(self, net: str, backbone: str) -> None:
        import lpips

        with torch.device("meta"), warnings.catch_warnings(action="ignore", category=UserWarning):
            model = lpips.LPIPS(net=net, pretrained=False, pnet_rand=True, verbose=False)
        convs = pretrained_convs(backbone)
        model.net.load_state_dict({key: convs[key.partition(".")[2]] for key in model.net.state_dict()}, assign=True)
        model.load_state_dict(lpips_heads(net), strict=False, assign=True)
        self.model = model.to(default_device(), memory_format=torch.channels_last).eval()
        self.normalise = lpips.normalize_tensor
        self.kept: dict[bytes, list[Tensor]] = {}
        self.kept_bytes = 0

    def __call__(self, sr: Tensor, hr: Tensor) -> float:
        key = hashlib.sha1(np.ascontiguousarray(hr.numpy(force=True)).data).digest() + repr(hr.shape).encode()
        reference = self.kept.get(key) or self._features(hr)
        size = sum(features.nbytes for features in reference)
        if key not in self.kept and self.kept_bytes + size <= KEPT_FEATURE_BYTES:
            self.kept[key] = reference
            self.kept_bytes += size
        layers = zip(self.model.lins, self._features(sr), reference, strict=True)
        return sum(float(head((ours - theirs) ** 2).mean()) for head, ours, theirs in layers)

    def _features(self, image: Tensor) -> list[Tensor]:
        return [self.normalise(layer) for layer in self.model.net(self.model.scaling_layer(2 * image - 1))]
