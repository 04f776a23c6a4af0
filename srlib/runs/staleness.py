"""Whether today's code still computes what the code behind a stored result did.

A result notes each piece of code that it rests on: a digest of that code, and a sample, which is a few numbers that it
gave on a tiny input. While the digest is the same, nothing needs to run. Once it differs, the sample decides, so that
a refactoring voids nothing.
"""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.resources import files
from typing import Any

import numpy as np
import torch

from srlib.devices import describe
from srlib.networks.base import seeded
from srlib.runs.reach import Reach
from srlib.storage import digest

Notes = dict[str, dict[str, Any]]  # by each piece's label: its `digest`, its `sample`, and that sample's `machine`
# Other processors and versions of torch round otherwise. AVX-512 moves SRGAN's stage 2 by 1.6e-3 from AVX2.
TOLERANCE_ON_ONE_MACHINE, TOLERANCE_BETWEEN_MACHINES = 1e-6, 5e-3


@dataclass(frozen=True)
class Code:
    """A piece of code, such as a network's. `label` tells it from the others of its `role`, in every release.

    The digest covers all that `source` reaches. Without a `sample`, any change of it counts.
    """

    role: str
    label: str
    source: object
    sample: Callable[[], list[float]] | None = None

    @cached_property
    def digest(self) -> str:
        return Reach(self.source).digest

    def note(self) -> dict[str, Any]:
        if self.sample is None:
            return {"digest": self.digest}
        return {"digest": self.digest, "machine": _machine(), "sample": self._numbers()}

    def differs_from(self, note: Mapping[str, Any]) -> bool:
        if note.get("digest") == self.digest:
            return False
        if not (self.sample and self._numbers()) or len(self._numbers()) != len(note.get("sample", ())):
            return True
        tolerance = TOLERANCE_ON_ONE_MACHINE if note.get("machine") == _machine() else TOLERANCE_BETWEEN_MACHINES
        return not np.allclose(self._numbers(), note["sample"], rtol=tolerance, atol=0, equal_nan=True)

    def _numbers(self) -> list[float]:
        assert self.sample
        known = _samples_taken()
        if (self.label, self.digest) not in known:
            threads = torch.get_num_threads()
            torch.set_num_threads(1)  # as in a worker
            try:
                with seeded(0), torch.enable_grad():
                    known[self.label, self.digest] = [float(f"{number:.9g}") for number in self.sample()]
            finally:
                torch.set_num_threads(threads)
        return known[self.label, self.digest]


def changed(pieces: Iterable[Code], stored: Notes | None) -> list[str]:
    """The roles of the pieces that compute something else now. A result with no notes is from release 0.1.0."""
    stored = _released() if stored is None else stored
    return list(
        dict.fromkeys(one.role for one in pieces if one.label in stored and one.differs_from(stored[one.label]))
    )


def notes_on(pieces: Iterable[Code], stored: Notes | None = None) -> Notes:
    """Today's notes. Samples that are `stored` stay, so that many small changes cannot pass one by one."""
    stored = stored or {}
    return {
        one.label: stored[one.label] | {"digest": one.digest} if one.label in stored else one.note() for one in pieces
    }


@cache
def _samples_taken() -> dict[tuple[str, str], list[float]]:
    """By label and digest. As a global, this would be part of the digest of every function that trains."""
    return {}


@cache
def _released() -> Notes:
    """What release 0.1.0 gives for the networks, recipes and metrics of its notebooks."""
    samples = json.loads((files("srlib.runs") / "released_samples.json").read_bytes())
    return {label: {"sample": numbers} for label, numbers in samples.items()}


@cache
def _machine() -> str:
    return digest([describe(torch.device("cpu")), torch.cuda.is_available(), torch.__version__, np.__version__])
