"""The `srlib` command with the default model, start-up included, as images and folders grow. Needs Linux."""

import os
import shutil
import subprocess
import sys

from PIL import Image

from benchmarks.common import SCRATCH, now, photograph, save

# Each input is a folder: its images' width and height, and their number.
INPUTS = {"one": (500, 375, 1), "large": (1581, 1186, 1), "ten": (500, 375, 10), "hundred": (500, 375, 100)}
RUNS = [
    *(("upscale {input} -o {out}", name) for name in ("one", "large", "ten")),
    *(("evaluate --model amfsr-lite --dataset {input} --metrics psnr,ssim", name) for name in ("ten", "hundred")),
    *(("train --data {input} -o {out} --steps 20", name) for name in ("ten", "hundred")),
]


def run(arguments: list[str]) -> dict[str, float]:
    started = now()
    process = subprocess.Popen([sys.executable, "-m", "srlib", *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, arguments
    return {"seconds": now() - started, "peak GB": usage.ru_maxrss * 1024 / 1e9}


def main() -> None:
    folder = SCRATCH / "pictures"
    for name, (width, height, count) in INPUTS.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            Image.fromarray(photograph(width + number, height)[:, number:]).save(
                folder / name / f"{number}.jpg", quality=95
            )
    rows = [{"command": "--help", "input": "", "seconds": run(["--help"])["seconds"]}]
    for command, name in RUNS:
        shutil.rmtree(folder / "out", ignore_errors=True)
        found = run([word.format(input=folder / name, out=folder / "out") for word in command.split()])
        rows.append({"command": command.split()[0], "input": "{2} of {0}x{1}".format(*INPUTS[name])} | found)
    save("pictures", rows)


if __name__ == "__main__":
    main()
