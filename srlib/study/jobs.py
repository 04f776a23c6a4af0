"""The two kinds of job, a training and a measurement: frozen specs that know their own keys."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import cloudpickle
from torch import nn

from srlib.data.pairs import Pair
from srlib.data.sets import ImageSet
from srlib.engine.metrics import SCORING_REVISION
from srlib.engine.recipes import Stage
from srlib.engine.trainer import TRAINING_REVISION
from srlib.storage import digest

Probe = Callable[[nn.Module, Pair], Any]


class Snapshot:
    """A notebook's function or class as it is now. Its globals may change between its key and its run."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.pickled = cloudpickle.dumps(function)

    def __call__(self, *arguments: Any) -> Any:
        return cloudpickle.loads(self.pickled)(*arguments)


@dataclass(frozen=True, eq=False)
class Untrained:
    """A network as its seed makes it."""

    build: Callable[[], nn.Module]
    description: dict[str, Any]
    seed: int

    @property
    def spec(self) -> dict[str, Any]:
        return {"network": self.description, "seed": self.seed}

    @property
    def origin(self) -> "Untrained":
        return self

    @property
    def sets(self) -> tuple[ImageSet, ...]:
        return ()


@dataclass(frozen=True, eq=False)
class Job:
    """Work on `subject`, a network before or after some training. Its key is `<spec's hash>-<data's hash>`.

    The first half needs no image at hand, which is how published records are found without the data sets.
    """

    subject: "Untrained | Training"
    images: ImageSet

    @property
    def spec(self) -> dict[str, Any]:
        return {"subject": self.subject.spec, "images": _describe_set(self.images)}

    @property
    def origin(self) -> Untrained:
        return self.subject.origin

    @property
    def sets(self) -> tuple[ImageSet, ...]:
        return (*self.subject.sets, self.images)

    @cached_property
    def spec_key(self) -> str:
        return digest(self.spec)

    @cached_property
    def key(self) -> str:
        return f"{self.spec_key}-{digest([images.digest for images in self.sets])}"


@dataclass(frozen=True, eq=False)
class Training(Job):
    """One stage. Stage 2's subject is stage 1's training."""

    stage: Stage
    watched: ImageSet

    @property
    def spec(self) -> dict[str, Any]:
        own = {"stage": asdict(self.stage), "watched": _describe_set(self.watched)}
        return super().spec | own | {"training revision": TRAINING_REVISION}

    @property
    def sets(self) -> tuple[ImageSet, ...]:
        return (*super().sets, self.watched)


@dataclass(frozen=True, eq=False)
class Measurement(Job):
    """`probe(network, pair)` on each image of a set. It gives one row as a dict, or several as a DataFrame."""

    probe: Probe
    probe_description: dict[str, Any]

    @property
    def spec(self) -> dict[str, Any]:
        return super().spec | {"probe": self.probe_description, "scoring revision": SCORING_REVISION}


def _describe_set(images: ImageSet) -> dict[str, Any]:
    return asdict(images) | {"source": images.name}
