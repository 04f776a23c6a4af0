"""The upscaler's time and memory as images grow, the error of its tiles, and TVAT's time. Needs Linux's /proc."""

import json
import re
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
from skimage.metrics import peak_signal_noise_ratio

import srlib
from benchmarks.common import SCRATCH, command, in_turn, now, photograph, save
from srlib.accel import tiling
from srlib.networks import MFSR, PRESETS, SRGAN

# Depth adds time but no memory, so shallow networks of the full width stand for the deep ones.
NETWORKS = {
    "mfsr-small": PRESETS["mfsr-small"],
    "AMFSR, 1 block": MFSR(1, 64, "parallel", "parallel"),
    "series wiring, 1 block": MFSR(1, 64, "series", "series"),
    "SRGAN, 2 blocks": SRGAN(2),
}
USUAL, TENFOLD, FORTYFOLD = (510, 339), (1613, 1072), (3226, 2144)


def memory(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def measure(weights: str, width: int, height: int) -> dict[str, float]:
    """In a process of its own, so that the peak is this call's. The peak counts Python and torch themselves."""
    model, image = srlib.load_model(weights), photograph(width, height)
    loaded, started = memory("VmRSS"), now()
    output = srlib.upscale(image, model, quiet=True)
    seconds = now() - started
    return {
        "seconds": seconds,
        "seconds a megapixel": seconds / (width * height / 1e6),
        "GB beyond input and output": (memory("VmHWM") - loaded - output.nbytes) / 1e9,
        "GB of Python, torch and weights": (loaded - image.nbytes) / 1e9,
    }


def tile_agreement() -> list[dict]:
    """Regions far smaller than real ones, which puts more of the image near a seam."""
    model, image = srlib.load_model("amfsr-lite"), photograph(301, 203) / np.float32(255)
    whole = srlib.upscale(image, model, quiet=True)
    with patch.object(tiling, "REGION_BYTES", 4 * tiling.TRUNK_MAPS * model.config.width * 180**2):
        tiled = srlib.upscale(image, model, quiet=True)
    return [{"network": "amfsr-lite", "input": "301x203", "dB": peak_signal_noise_ratio(whole, tiled)}]


def main() -> None:
    rows = []
    for name, network in NETWORKS.items():
        srlib.save_model(network(), weights := SCRATCH / "scaling.safetensors")
        for width, height in (USUAL, TENFOLD, FORTYFOLD)[: 3 if name == "mfsr-small" else 2]:
            found = json.loads(command("benchmarks.scaling", weights, width, height)())
            rows.append({"network": name, "input": f"{width}x{height}"} | found)
    save("scaling", rows)
    save("tile_agreement", tile_agreement())
    image = photograph(4000, 3000)
    seconds = in_turn({"all": lambda: srlib.tvat(image, range(26))}, rounds=5)["all"]
    save("tvat", [{"input": "4000x3000", "thresholds": 26, "seconds": seconds}])


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(json.dumps(measure(sys.argv[1], *map(int, sys.argv[2:]))))
    else:
        main()
