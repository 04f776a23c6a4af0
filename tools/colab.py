"""What a set-up cell runs in its kernel: install this clone, and with `--drive`, keep runs on Google Drive."""

import os
import subprocess
import sys
import tempfile
from importlib import invalidate_caches
from importlib.metadata import distributions
from pathlib import Path

# Colab's own builds fit its GPU and its pages, and the kernel has already imported some of them.
LEFT_ALONE = {"torch", "torchvision", "numpy", "pandas", "matplotlib", "pillow", "ipykernel", "ipython", "ipywidgets"}
CLONE = Path(__file__).resolve().parents[1]


def install() -> None:
    from srlib.commands.environment import requirements

    held = {
        found.name.lower(): found.version for found in reversed([*distributions()]) if found.name.lower() in LEFT_ALONE
    }
    wanted = [line for line in requirements("notebooks") if line.partition(">")[0] not in held]
    with tempfile.NamedTemporaryFile("w") as constraints:
        print(*(f"{name}=={version}" for name, version in held.items()), sep="\n", file=constraints, flush=True)
        print("Installing srlib's packages: a minute or two.", flush=True)
        for arguments in (["--constraint", constraints.name, *wanted], ["--no-deps", "--editable", str(CLONE)]):
            done = subprocess.run([sys.executable, "-m", "pip", "install", *arguments], capture_output=True, text=True)
            if done.returncode:
                raise RuntimeError(f"pip could not install srlib's packages:\n{done.stderr}")
    invalidate_caches()


def keep_runs_on_drive() -> None:
    from google.colab import drive

    drive.mount("/content/drive")
    os.environ["SRLIB_OUT"] = "/content/drive/MyDrive/srlib"


if __name__ == "__main__":
    sys.path.insert(0, str(CLONE))  # a running kernel does not see a new editable install
    install()
    if "--drive" in sys.argv:
        keep_runs_on_drive()
