"""Rough running times, from short timings on this machine. Good to about a factor of two."""

import time
from collections.abc import Callable

import torch
from torch import nn

from srlib.data.resize import SCALE
from srlib.data.sets import PUBLISHED, ImageSet
from srlib.devices import default_device
from srlib.networks.base import build, is_built_in
from srlib.networks.layers import conv
from srlib.runs.jobs import Job, Measurement, Training
from srlib.storage import digest

# Multiplications for each pixel of one forward pass; the discriminator's at width 64.
MULTIPLICATIONS = {"vgg16": 306e3, "vgg19": 389e3, "discriminator": 75e3, "lpips": 14e3, "lpips-vgg": 306e3}
CORE_SECONDS_PER_MEGAPIXEL = {"ssim": 0.15, "niqe": 0.15, "ma": 130.0, "pi": 130.0}
SECONDS_PER_REPEAT = 0.5  # a guess: a notebook's function cannot be timed without running it
OPTIMISER_SHARE = 1.25
TIMED_PIXELS_ON_CPU = 2048  # of a batch of LR patches, so that timing a full-size network takes a second


class Costs:
    """Seconds of one worker for a job. Each network is timed once, on one thread as a worker has."""

    def __init__(self, repeats: int) -> None:
        self.repeats = repeats
        self.device = default_device()
        self.timings: dict[str, float] = {}
        one_pass = self._time(lambda: conv(128, 128), (2, 128, 32, 32)) / 2  # the input needs no gradient
        self.seconds_per_multiplication = one_pass / (2 * 32 * 32 * 128 * 128 * 9)

    def __call__(self, job: Job) -> float:
        if isinstance(job, Training):
            stage = job.stage
            extra = 3 * MULTIPLICATIONS[stage.loss.backbone] * bool(stage.loss.perceptual)
            extra += (
                7
                * MULTIPLICATIONS["discriminator"]
                * (stage.discriminator_width / 64) ** 2
                * bool(stage.loss.adversarial)
            )
            per_pixel = OPTIMISER_SHARE * self._per_pixel(job) + extra * self.seconds_per_multiplication
            return stage.steps * stage.batch * (SCALE * stage.patch) ** 2 * per_pixel
        if not isinstance(job, Measurement):
            return SECONDS_PER_REPEAT * self.repeats
        per_pixel = self._per_pixel(job.parents[0]) / 3 if job.parents else 0.0
        for metric in job.metrics:
            per_pixel += MULTIPLICATIONS.get(metric, 0) * self.seconds_per_multiplication
            per_pixel += CORE_SECONDS_PER_MEGAPIXEL.get(metric, 0) / 1e6 / (10 if self.device.type == "cuda" else 1)
        return per_pixel * _pixels(job.images)

    def _per_pixel(self, job: Training) -> float:
        """A forward and a backward pass, for each HR pixel."""
        batch, patch = job.stage.batch, job.stage.patch
        if self.device.type == "cpu":
            batch = min(batch, max(TIMED_PIXELS_ON_CPU // patch**2, 1))
        key = digest([job.origin.description, batch, patch])
        if key not in self.timings:
            self.timings[key] = self._time(job.origin.build, (batch, 3, patch, patch))
        return self.timings[key] / (batch * (SCALE * patch) ** 2)

    def _time(self, make: Callable[[], nn.Module], shape: tuple[int, ...]) -> float:
        network = build(make, 0).to(self.device)
        if is_built_in(network) or isinstance(network, nn.Conv2d):
            network = network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        batch, threads, times = torch.rand(shape, device=self.device), torch.get_num_threads(), []
        torch.set_num_threads(1)
        for _ in range(2):  # the first pass sets the kernels up
            started = time.perf_counter()
            network(batch).sum().backward()
            batch.sum().item()  # waits for a GPU
            times.append(time.perf_counter() - started)
        torch.set_num_threads(threads)
        return min(times)


def _pixels(images: ImageSet) -> float:
    published = PUBLISHED.get(images.source)
    wanted = range(published.count)[images.start : images.stop][: images.limit] if published else ()
    count = len(images.files if images.is_at_hand else wanted)
    return count * (images.crop**2 if images.crop else 1e6 * (published.megapixels_each if published else 0.25))


def in_words(seconds: float) -> str:
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{seconds:.0f} s"
