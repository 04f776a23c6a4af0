"""`srlib upscale`: a batch of files, of which none can end it, and which goes on where it stopped."""

import argparse
import hashlib
import os
import sys
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

from torch import nn
from tqdm import tqdm

import srlib
from srlib.accel.inference import for_upscaling
from srlib.data.destinations import Destinations, names_a_file, plain_targets
from srlib.data.images import read_image, require_file
from srlib.data.resize import SCALE
from srlib.data.results import WRITTEN_FORMATS, require_fit_for
from srlib.devices import naming_lack_of_memory
from srlib.engine.upscaling import require_upscaling, scaled_size, upscale
from srlib.errors import SrlibError, about
from srlib.networks import MMSR
from srlib.storage import digest, file_digest, require_writable
from srlib.weights.files import DEFAULT_MODEL, load_model, serialised

PICTURE_CODE = ("networks/*.py", "data/*.py", "accel/*.py", "engine/upscaling.py")


@dataclass
class Batch:
    """`targets` has each image's plain name, and the lists say where its results are."""

    targets: dict[Path, Path]
    destinations: Destinations
    scale: float
    found: list[Path] = field(default_factory=list)
    written: list[Path] = field(default_factory=list)

    def result_of(self, source: Path, model: nn.Module, model_key: str) -> Path:
        require_file(source)
        plain, key = self.targets[source], digest([file_digest(source), model_key, self.scale])
        if earlier := self.destinations.find(plain, key):
            self.found.append(earlier)
            return earlier
        picture = read_image(source)
        with about(source), naming_lack_of_memory("writing its result"):
            require_fit_for(plain.suffix, picture, scaled_size(picture.pixels, self.scale))
            self.written.append(self.destinations.write(plain, key, upscale(picture, model, scale=self.scale)))
        return self.written[-1]


def run(arguments: argparse.Namespace) -> int:
    out, is_file = Path(arguments.out), names_a_file(arguments.out)
    suffix = f".{arguments.format or 'png'}"
    if is_file and arguments.format and WRITTEN_FORMATS[suffix] != WRITTEN_FORMATS[out.suffix.lower()]:
        raise SrlibError(f"{out} is not named as a {suffix} file; leave out --format, or give a folder")
    scale = SCALE if arguments.scale is None else arguments.scale
    require_upscaling(scale)
    targets, problems = plain_targets(arguments.inputs, out, suffix)
    models = {
        _key_of(model): model for model in (_load(name, arguments) for name in arguments.model or [DEFAULT_MODEL])
    }
    work = list(product(models, targets))
    if is_file:
        if len(work) > 1:
            raise SrlibError(f"{out} names one file, but there will be {len(work)} results; give a folder")
        targets = dict.fromkeys(targets, out)
    require_writable(out.parent if is_file else out)
    for problem in problems:
        _say(problem)
    batch = Batch(targets, Destinations(targets, targets.values(), numbered=not is_file), scale)
    try:
        for key, source in tqdm(work, unit="image", leave=False, disable=len(work) < 2 or None):
            try:
                result = batch.result_of(source, models[key], key)
            except Exception as error:  # another's network can raise anything at a picture that does not suit it
                problems.append(str(error) if isinstance(error, SrlibError) else f"{source}: {error!r}")
                _say(problems[-1])
            else:
                tqdm.write(os.fsencode(result).decode(errors="replace"))
    except KeyboardInterrupt:
        done = len(batch.found) + len(batch.written)
        if not done:
            raise
        raise KeyboardInterrupt(
            f"{done} of {len(work)} results are finished and kept in {out}; the same command does the rest"
        ) from None
    if batch.found:
        _say(f"skipped {len(batch.found)} of {len(work)}, done already")
    if numbered := sorted({*batch.written} - {*targets.values()}):
        _say(f"numbered {len(numbered)} of {len(work)}, such as {numbered[0]}, so as to replace no other file")
    return 1 if problems else 0


def _load(name: str, arguments: argparse.Namespace) -> nn.Module:
    model = for_upscaling(load_model(name, detail=arguments.detail))
    if arguments.overlap is None:
        return model
    if not isinstance(model, MMSR):
        raise SrlibError(f"--overlap is for an MMSR's fragments, and {name} is not one")
    return model.routed(overlap=arguments.overlap)


def _key_of(model: nn.Module) -> str:
    """Its weights and settings, and the code that gives them their meaning."""
    home = Path(srlib.__file__).parent
    code = [file_digest(path) for pattern in PICTURE_CODE for path in sorted(home.glob(pattern))]
    return digest([hashlib.sha256(serialised(model)).hexdigest(), code, srlib.__version__])


def _say(line: str) -> None:
    tqdm.write(f"srlib: {line}", file=sys.stderr)
