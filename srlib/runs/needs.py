"""What a job needs of a GPU: none at all, or about so much of its memory."""

import math
from pathlib import Path

import torch

import srlib
from srlib.accel.memory import peak_bytes
from srlib.data.resize import SCALE
from srlib.data.sets import PUBLISHED, ImageSet
from srlib.networks import Bicubic, count_parameters
from srlib.networks.base import build
from srlib.runs.jobs import Calculation, Job, Measurement, Snapshot, Training, Untrained
from srlib.storage import digest

WAYS_TO_A_GPU = (b"cuda", b"default_device")
# In float32, for each HR pixel. Mixed precision takes less, which leaves room for a graph and for cuDNN.
VGG_BYTES, DISCRIMINATOR_BYTES, SCORING_BYTES = 2600, 2400, 2600
BYTES_PER_WEIGHT = 48  # with its gradient, its average, the optimiser's state, and a copy of all while warming up
LEAST_BYTES = 2**28
TRIED_SIDE = 16


def needs_a_gpu(job: Job) -> bool:
    """All do but a notebook's own work with no network, whose code names no GPU. Timings are of the usual machine."""
    if job.alone:
        return True
    if isinstance(job, Calculation):
        return _may_use_a_gpu(job.function)
    if isinstance(job, Measurement) and job.origin.build is Bicubic and isinstance(job.probe, Snapshot):
        return _may_use_a_gpu(job.probe)
    return True


def _may_use_a_gpu(function: Snapshot) -> bool:
    code = [function.pickled, *(Path(file).read_bytes() for file in function.files if _holds_code(Path(file)))]
    return any(way in text for way in WAYS_TO_A_GPU for text in code)


def _holds_code(file: Path) -> bool:
    """A notebook's cells are in the pickle, and srlib's first file only lists its names."""
    return file.suffix == ".py" and file.is_file() and file != Path(srlib.__file__)


class CardBytes:
    """Call it with a job, for a generous guess at the most that its tensors hold."""

    def __init__(self) -> None:
        self._networks: dict[str, tuple[float, int]] = {}

    def __call__(self, job: Job) -> float:
        if isinstance(job, Measurement):
            return LEAST_BYTES + SCORING_BYTES * pixels_each(job.images)
        if not isinstance(job, Training):
            return math.inf
        stage, key = job.stage, digest(job.origin.description)
        if key not in self._networks:
            self._networks[key] = _try_small(job.origin)
        per_pixel, weights = self._networks[key]
        if stage.loss.perceptual:
            per_pixel += VGG_BYTES
        if stage.loss.adversarial:
            per_pixel += DISCRIMINATOR_BYTES * stage.discriminator_width / 64
        return LEAST_BYTES + BYTES_PER_WEIGHT * weights + per_pixel * stage.batch * (SCALE * stage.patch) ** 2


def _try_small(origin: Untrained) -> tuple[float, int]:
    """The bytes that training holds for each HR pixel, and the number of weights."""
    try:
        network = build(origin.build, 0).cpu()
        with torch.enable_grad():
            held = peak_bytes(network, torch.zeros(1, 3, TRIED_SIDE, TRIED_SIDE))
    except Exception:  # a user's module may refuse this size, and then has a card to itself
        return math.inf, 0
    return held / (SCALE * TRIED_SIDE) ** 2, count_parameters(network)


def pixels_each(images: ImageSet) -> float:
    if images.crop:
        return images.crop**2
    published = PUBLISHED.get(images.source)
    return 1e6 * (published.megapixels_each if published else 0.25)
