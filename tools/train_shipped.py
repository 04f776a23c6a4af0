"""Train the two shipped models: `python tools/train_shipped.py psnr`, then `perceptual`. Run either again to resume.

Each writes `out/shipped/<name>.safetensors`. Copy it to `srlib/shipped/` only if it beats the one there; the
perceptual stage starts from the `amfsr-lite-psnr` that is there.
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

import srlib
from srlib.data.images import Picture, read_rgb, write_png
from srlib.data.sets import ImageSet
from srlib.engine.recipes import DETAIL, FAST, Loss
from srlib.networks import MFSR
from srlib.weights.files import SHIPPED

NETWORK = MFSR(blocks=5, width=32, refine="parallel", edge="parallel", skip=True)
TRAINING, SELECTION = ImageSet("DIV2K-train", stop=-8), ImageSet("DIV2K-train", start=-8)
SIZES = (1.0, 0.85, 0.7, 0.55, 0.4)  # DIV2K is smoother, pixel for pixel, than most small pictures
PSNR_STAGE = replace(FAST.pixel, steps=13_000, loss=Loss(pixel_norm="l1"), patch=32, ema=0.998)
PERCEPTUAL_STAGE = replace(FAST.pixel, steps=9000, loss=DETAIL, rate=6e-4, muon_rate=0.01, batch=4, ema=0.998)


def at_several_sizes(images: ImageSet, sizes: tuple[float, ...], folder: Path) -> Path:
    def write(name: str, path: Path) -> None:
        image = Image.fromarray(read_rgb(path))
        for size in sizes:
            if not (target := folder / f"{name}-{size}.png").exists():
                sides = round(image.width * size), round(image.height * size)
                write_png(target, Picture(np.array(image.resize(sides, Image.Resampling.LANCZOS))))

    with ThreadPoolExecutor() as threads:
        list(threads.map(write, images.files, images.files.values()))
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stage", choices=("psnr", "perceptual"))
    parser.add_argument("--out", type=Path, default=Path("out/shipped"))
    options = parser.parse_args()
    out = options.out
    training = at_several_sizes(TRAINING, SIZES, out / "training")
    selection = at_several_sizes(SELECTION, (0.5,), out / "selection")
    is_first = options.stage == "psnr"
    name, stage = ("amfsr-lite-psnr", PSNR_STAGE) if is_first else ("amfsr-lite", PERCEPTUAL_STAGE)
    start = NETWORK if is_first else "amfsr-lite-psnr"
    trained = srlib.train(training, out / options.stage, start, recipe=replace(FAST, pixel=stage), select=selection)
    gated = replace(NETWORK, flat_gate=True)()  # the gate has no weights
    gated.load_state_dict(trained.model.state_dict())
    srlib.save_model(gated, file := out / f"{name}.safetensors", half=True)
    for candidate in filter(Path.exists, (SHIPPED[name], file)):
        scores = srlib.evaluate(candidate, selection, "psnr,lpips")
        print(
            f"{candidate}: {scores['psnr'].mean():.3f} dB, LPIPS {scores['lpips'].mean():.4f} on the selection images"
        )


if __name__ == "__main__":
    main()
