"""The commands on Windows and macOS, where the workflow runs this file; and on Linux under Windows' limits."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image
from skimage import data

from srlib import storage
from srlib.errors import SrlibError


def run_as_on_windows(lines, folder):
    script = Path(__file__).with_name("as_on_windows.py")
    done = subprocess.run(
        [sys.executable, "-X", "warn_default_encoding", script, *lines],
        cwd=folder,
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
        capture_output=True,
    )
    assert done.returncode == 0, done.stderr.decode("cp1252")
    return done.stdout.decode("cp1252")


def test_the_three_commands_work(photos, tmp_path):
    (photos / "0.png").rename(photos / "猫.png")
    lines = [
        "train --data photos -o run --steps 1 --select held",
        "train --data photos -o run --steps 2 --select held",
        "upscale photos/*.png -o large --model run --scale 2",
        "evaluate --model run --model bicubic --dataset photos --metrics psnr --csv rows.csv --table table.md",
    ]
    (tmp_path / "held").mkdir()
    (photos / "2.png").rename(tmp_path / "held" / "2.png")
    said = run_as_on_windows(lines, tmp_path)
    with Image.open(tmp_path / "large" / "猫.png") as result:
        assert result.size == (192, 192) and "\\u732b.png" in said
    assert "猫" in (tmp_path / "rows.csv").read_text(encoding="utf-8")
    assert not [*tmp_path.rglob("*.part"), *tmp_path.glob("run/.decoded")]


@pytest.mark.slow
def test_an_mmsr_trains_in_its_workers(tmp_path):
    """Only on the system itself: Linux's way to start a worker needs the Unix-only names."""
    (tmp_path / "photos").mkdir()
    for name in ("astronaut", "coffee", "chelsea", "rocket", "immunohistochemistry", "hubble_deep_field", "grass"):
        Image.fromarray(getattr(data, name)()).save(tmp_path / "photos" / f"{name}.png")
    line = "-m srlib train --data photos -o run --model mmsr --steps 1"
    subprocess.run([sys.executable, *line.split()], cwd=tmp_path, check=True)
    assert (tmp_path / "run" / "model.safetensors").is_file()


def test_a_file_that_another_program_holds_is_waited_for(tmp_path, monkeypatch):
    path, replace, waits = tmp_path / "curve.csv", Path.replace, []

    def held_for_two_waits(source, target):
        if len(waits) < 2:
            raise PermissionError(13, "it is being used by another process")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", held_for_two_waits)
    monkeypatch.setattr(storage.time, "sleep", waits.append)
    with storage.replacing(path) as aside:
        aside.write_bytes(b"first")
    waits.clear()
    monkeypatch.setattr(storage.time, "sleep", lambda _: None)
    with pytest.raises(SrlibError, match="used by another process"), storage.replacing(path) as aside:
        aside.write_bytes(b"second")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"first"]
