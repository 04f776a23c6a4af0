"""Rough running times, from short timings on this machine. Good to about a factor of two."""

import time
from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial

import torch
from torch import Tensor, nn

from srlib.accel import gpu, self_check
from srlib.accel.graphs import captured
from srlib.accel.layers import with_fast_layers
from srlib.accel.memory import release_card_memory
from srlib.data.resize import SCALE
from srlib.data.sets import PUBLISHED, ImageSet
from srlib.devices import default_device
from srlib.networks.base import build, is_built_in
from srlib.networks.layers import conv
from srlib.runs.jobs import Job, Measurement, Training
from srlib.runs.needs import pixels_each
from srlib.storage import digest

# Multiplications for each pixel of one forward pass; the discriminator's at width 64.
MULTIPLICATIONS = {"vgg16": 306e3, "vgg19": 389e3, "relu2": 94e3, "discriminator": 75e3}
MULTIPLICATIONS |= {"lpips": 14e3, "lpips-vgg": 306e3}
VGG_PASSES, DISCRIMINATOR_PASSES, RANKER_PASSES = 3, 7, 11  # in a step, with the backward ones
CORE_SECONDS_PER_MEGAPIXEL = {"ssim": 0.15, "niqe": 0.15, "ma": 130.0, "pi": 130.0}
SECONDS_PER_REPEAT = 0.5  # a guess: a notebook's function cannot be timed without running it
OPTIMISER_SHARE = 1.25
# The most LR pixels of a batch that are timed: a second of a core, or a few GB of a card, for a full-size network.
TIMED_PIXELS = {"cpu": 2**11, "cuda": 2**13}
# The input of the conv that prices VGG. On a card, a smaller one would time its launch.
TIMED_MAPS = {"cpu": (2, 128, 32, 32), "cuda": (32, 128, 128, 128)}


class Costs:
    """Seconds of one worker for a job. Each network is timed once, on one thread as a worker has.

    A GPU is timed in `worker`, whose end gives all of the card's memory back.
    """

    def __init__(self, repeats: int, worker: Executor) -> None:
        self.repeats, self.worker = repeats, worker
        self.device = default_device()
        self.timings: dict[str, float] = {}
        batch, width, rows, columns = shape = TIMED_MAPS[self.device.type]
        one_pass = self._time(partial(conv, width, width), shape, True) / 2  # the input needs no gradient
        self.seconds_per_multiplication = one_pass / (batch * rows * columns * width**2 * 9)

    def __call__(self, job: Job) -> float:
        if isinstance(job, Training):
            stage, extra = job.stage, 0.0
            if stage.loss.perceptual:
                layers = "relu2" if stage.loss.features == "srgan22" else stage.loss.backbone
                extra += VGG_PASSES * MULTIPLICATIONS[layers]
            if stage.loss.adversarial:
                extra += DISCRIMINATOR_PASSES * MULTIPLICATIONS["discriminator"] * (stage.discriminator_width / 64) ** 2
            if stage.loss.rank:  # the ranker's own training, and then its part in each step
                extra += RANKER_PASSES * MULTIPLICATIONS["discriminator"] * (stage.discriminator_width / 64) ** 2
            per_pixel = OPTIMISER_SHARE * self._per_pixel(job) + extra * self.seconds_per_multiplication
            return stage.steps * stage.batch * (SCALE * stage.patch) ** 2 * per_pixel
        if not isinstance(job, Measurement):
            return SECONDS_PER_REPEAT * self.repeats
        per_pixel = self._per_pixel(job.parents[0]) / 3 if job.parents else 0.0
        for metric in job.metrics:
            per_pixel += MULTIPLICATIONS.get(metric, 0) * self.seconds_per_multiplication
            per_pixel += CORE_SECONDS_PER_MEGAPIXEL.get(metric, 0) / 1e6 / (10 if self.device.type == "cuda" else 1)
        return per_pixel * _count(job.images) * pixels_each(job.images)

    def _per_pixel(self, job: Training) -> float:
        """A forward and a backward pass, for each HR pixel."""
        patch, is_mixed = job.stage.patch, job.stage.mixed_precision
        batch = min(job.stage.batch, max(TIMED_PIXELS[self.device.type] // patch**2, 1))
        key = digest([job.origin.description, batch, patch, is_mixed])
        if key not in self.timings:
            self.timings[key] = self._time(job.origin.build, (batch, 3, patch, patch), is_mixed)
        return self.timings[key] / (batch * (SCALE * patch) ** 2)

    def _time(self, make: Callable[[], nn.Module], shape: tuple[int, ...], is_mixed: bool) -> float:
        if self.device.type == "cpu":
            return _time_passes(make, shape, is_mixed=False)
        return self.worker.submit(_time_passes, make, shape, is_mixed).result()


def _time_passes(make: Callable[[], nn.Module], shape: tuple[int, ...], is_mixed: bool) -> float:
    """On a GPU's fast path, as training runs them."""
    release_card_memory()
    device = default_device()
    network, batch = build(make, 0).to(device), torch.rand(shape, device=device)
    precision = gpu.training_precision(device) if is_mixed else torch.float32
    if is_built_in(network) or isinstance(network, nn.Conv2d):
        network = network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    is_fast = gpu.is_fast(device) and gpu.is_untouched(network)
    view = with_fast_layers(network) if is_fast else network

    def passes(batch: Tensor) -> dict[str, Tensor]:
        network.zero_grad()
        with gpu.mixed(device, precision):
            total = view(batch).sum()
        total.backward()
        return {}

    graph = captured(passes, [batch]) if is_fast and self_check.has_passed("graph", device) else None
    threads, times = torch.get_num_threads(), []
    torch.set_num_threads(1)
    for _ in range(2):  # the first pass sets the kernels up
        started = time.perf_counter()
        (graph or passes)(batch)
        batch.sum().item()  # waits for a GPU
        times.append(time.perf_counter() - started)
    torch.set_num_threads(threads)
    return min(times)


def _count(images: ImageSet) -> int:
    published = PUBLISHED.get(images.source)
    wanted = range(published.count)[images.start : images.stop][: images.limit] if published else ()
    return len(images.files if images.is_at_hand else wanted)


def in_words(seconds: float) -> str:
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{seconds:.0f} s"
