"""Damaged files, full disks, hostile files and awkward names: a clear line, and nothing lost."""

import html
import json
import re
import resource
import signal
import struct
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from conftest import is_a_sample
from markdown_it import MarkdownIt
from PIL import Image

import srlib
from srlib.commands.cli import main
from srlib.data.images import read_image
from srlib.data.sets import ImageSet
from srlib.engine.loop import TrainingStep
from srlib.engine.recipes import FAST
from srlib.networks import MFSR, Bicubic
from srlib.runs import stages
from srlib.study import plots, tables
from srlib.study.experiments import Arm
from srlib.study.notebook import Study
from srlib.study.profiles import SMOKE
from srlib.weights.checkpoints import load_checkpoint
from srlib.weights.pretrained import pretrained_file

TINY, NETWORK = FAST.sized(6, 1, batch=2, patch=8), MFSR(1, 4, skip=True)
PROFILE = replace(SMOKE, seeds=1, metrics=("psnr",))
NAMES = ["<b>bold</b>", "_a_b_", "50% & more", r"$\frac$ for $5", "=1+1", "a|b"]


@pytest.fixture(autouse=True)
def out(tmp_path, monkeypatch):
    monkeypatch.setenv("SRLIB_OUT", str(tmp_path / "out"))
    return tmp_path / "out" / "smoke"


def run(arms, on=SMOKE.ablation_test, probe=None, profile=PROFILE):
    study = Study("99", profile)
    experiment = study.measure(arms, probe, on) if probe else study.score(arms, on)
    with ThreadPoolExecutor(1) as here:
        study.run(here)
    return experiment.rows()


def cut_short(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@contextmanager
def at_step(count, action):
    """Do something just before that step, with a checkpoint after every one."""
    with pytest.MonkeyPatch.context() as patch:
        steps, take_step = [], TrainingStep.__call__

        def counting(self, *arguments):
            if is_a_sample():
                return take_step(self, *arguments)
            steps.append(1)
            if len(steps) == count:
                action(self)
            return take_step(self, *arguments)

        patch.setattr(stages, "CHECKPOINT_SECONDS", 0)
        patch.setattr(TrainingStep, "__call__", counting)
        yield


def crash(*_, **__):
    raise RuntimeError("the machine vanished")


@pytest.mark.parametrize("damaged", ["records/*.json", "runs/*/model.safetensors", "decoded/*/pixels"])
def test_a_study_makes_a_truncated_file_again(damaged, out):
    expected = run({"a": Arm(NETWORK)})
    for path in out.glob(damaged):
        cut_short(path)
    for record in out.glob("records/*.json"):
        if damaged.startswith("decoded") or (damaged.startswith("runs") and "rows" in json.loads(record.read_text())):
            record.unlink()
    assert run({"a": Arm(NETWORK)}).equals(expected)


def test_a_study_starts_again_from_a_truncated_checkpoint(out, tmp_path, capsys):
    with at_step(3, crash), pytest.raises(RuntimeError):
        run({"a": Arm(NETWORK)})
    cut_short(next(out.glob("runs/*/checkpoint")))
    resumed = run({"a": Arm(NETWORK)})
    assert "damaged, so its job starts again" in capsys.readouterr().err
    out.rename(tmp_path / "aside")
    assert run({"a": Arm(NETWORK)}).equals(resumed)


def test_a_checkpoint_with_one_wrong_bit_is_named(photos, tmp_path):
    trained = srlib.train(photos, tmp_path, NETWORK, recipe=TINY)
    content = bytearray((checkpoint := tmp_path / "pixel.checkpoint").read_bytes())
    content[content.index(trained.model.conv1.bias.detach().numpy().tobytes())] ^= 1
    checkpoint.write_bytes(content)
    with pytest.raises(srlib.SrlibError, match=r"pixel\.checkpoint: the checkpoint is damaged"):
        srlib.train(photos, tmp_path, NETWORK, recipe=TINY)


def test_an_interrupted_measurement_keeps_the_images_that_it_has_done(photos, tmp_path, monkeypatch):
    log = str(tmp_path / "log")

    def probe(network, pair):
        with open(log, "a+") as file:  # noqa: PTH123
            file.write(pair.name)
            if file.tell() == 3:
                crash()
        return {"brightness": pair.hr.mean()}

    monkeypatch.setattr(stages, "CHECKPOINT_SECONDS", 0)
    with pytest.raises(RuntimeError):
        run({"": Arm(Bicubic, 0)}, photos, probe)
    rows = run({"": Arm(Bicubic, 0)}, photos, probe)
    assert (tmp_path / "log").read_text() == "0122"
    assert rows["brightness"].tolist() == pytest.approx(
        [np.mean(Image.open(file)) for file in sorted(photos.iterdir())]
    )


def test_images_that_change_under_a_running_kernel_never_get_the_old_result(photos):
    profile = replace(PROFILE, train=ImageSet.of(photos))
    before = run({"a": Arm(NETWORK)}, profile=profile)
    Image.open(photos / "0.png").rotate(90).save(photos / "0.png")
    assert not run({"a": Arm(NETWORK)}, profile=profile)["psnr"].equals(before["psnr"])


def test_a_loss_that_is_not_finite_keeps_the_last_good_checkpoint_and_shows_in_the_table(out):
    with at_step(3, lambda step: step.trainee.network.conv1.bias.data.fill_(torch.nan)):
        rows = run({"a": Arm(NETWORK)})
    stored = load_checkpoint(next(out.glob("runs/*/checkpoint")))
    assert stored["progress"]["step"] == 2 and all(t.isfinite().all() for t in stored["state"]["trainee"].values())
    assert tables.summarise(rows)["failed"].tolist() == ["1 of 1"]


def test_a_full_disk_gives_one_line_and_leaves_the_last_checkpoint_whole(photos, tmp_path):
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    try:
        with (
            at_step(4, lambda _: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))),
            pytest.raises(srlib.SrlibError, match=r"^[^\n]*pixel\.checkpoint: could not be written: File too large$"),
        ):
            srlib.train(photos, tmp_path / "run", NETWORK, recipe=TINY)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert load_checkpoint(tmp_path / "run/pixel.checkpoint")["progress"]["step"] == 3
    assert not list(tmp_path.glob("run/*.part"))


@pytest.mark.parametrize("command", ["upscale {0} -o {1}", "train --data {0} -o {1}"])
def test_a_folder_that_cannot_be_written_is_named_at_once(command, photos, capsys):
    assert main(command.format(photos, photos / "0.png" / "out").split()) == 1
    assert capsys.readouterr().err == f"srlib: {photos}/0.png/out: cannot be written to: Not a directory\n"


@pytest.mark.parametrize(("name", "file"), [("vgg16", "vgg16.safetensors"), ("niqe", "niqe_modelparameters.mat")])
def test_a_damaged_pretrained_file_is_named(name, file, empty_data):
    (empty_data / "weights" / file).write_text("<html>Sign in</html>")
    with pytest.raises(srlib.SrlibError, match=f"{file} is damaged"):
        pretrained_file(name)


@pytest.mark.parametrize(
    "header",
    [
        {"network": "MFSR", "config": {"blocks": 10**9}},
        {"network": "MFSR", "config": {"blocks": 1, "width": 10**6}},
        {"network": "MFSR", "config": {"blocks": 1, "width": 2, "__class__": "os.system"}},
        {"network": "os.system", "config": {"blocks": 1, "width": 2}},
        {"network": "MMSR", "models": 7},
        {"version": "one"},
        {},
    ],
)
def test_a_hostile_header_builds_nothing(header, tmp_path):
    metadata = {"srlib": json.dumps({"format": "srlib-weights", "version": 1} | header)}
    safetensors.torch.save_file({"a": torch.zeros(99)}, tmp_path / "stranger.safetensors", metadata)
    with pytest.raises(srlib.SrlibError, match=r"stranger\.safetensors: "):
        srlib.load_model(tmp_path / "stranger.safetensors")


def test_a_strangers_training_checkpoint_cannot_run_code(photos, tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    torch.save({"state": Trap()}, tmp_path / "pixel.checkpoint")
    with pytest.raises(srlib.SrlibError, match="damaged"):
        srlib.train(photos, tmp_path, NETWORK, recipe=TINY)
    assert not (tmp_path / "sprung").exists()


def spoil(photos):
    Image.new("L", (20, 96)).save(photos / "narrow.png")
    Image.new("CMYK", (96, 96)).save(photos / "inks.jpg")
    cut_short(photos / "1.png")
    (photos / "notes.txt").touch()


def test_training_names_every_unusable_file_before_its_first_step(photos, tmp_path, capsys):
    spoil(photos)
    with at_step(1, crash):
        assert main(["train", "--data", str(photos), "-o", str(tmp_path / "run")]) == 1
    lines = capsys.readouterr().err.splitlines()
    causes = ("not named as an image: notes.txt", "1.png: image file is truncated", "narrow.png: 20×96 pixels")
    assert all(cause in line for cause, line in zip(causes, lines, strict=True))


def test_scoring_names_every_unusable_file_before_the_first_score(photos, capsys, monkeypatch):
    spoil(photos)
    monkeypatch.setattr("srlib.engine.evaluation.upscale", crash)
    with pytest.raises(RuntimeError):
        srlib.evaluate("bicubic", photos, "psnr,lpips-vgg,ssim")
    assert "1.png: image file is truncated" in capsys.readouterr().err


def test_a_study_names_an_unusable_test_image_before_it_trains(photos):
    spoil(photos)
    with at_step(1, crash), pytest.raises(srlib.SrlibError, match=r"1\.png: image file is truncated"):
        run({"a": Arm(NETWORK)}, photos)


def test_outputs_that_mismatch_or_have_no_reference_are_named(photos, tmp_path, capsys):
    (outputs := tmp_path / "outputs").mkdir()
    for name, size in {"0": 96, "1": 48, "2": 96, "spare": 96}.items():
        Image.new("RGB", (size, size)).save(outputs / f"{name}.png")
    assert main(["evaluate", "--outputs", str(outputs), "--dataset", str(photos), "--metrics", "psnr"]) == 1
    lines = capsys.readouterr().err.splitlines()
    causes = ("no reference for spare.png", "1.png: 48×48 pixels, but its reference is 96×96", "1 of 3 images")
    assert all(cause in line for cause, line in zip(causes, lines, strict=True))


def png_that_claims(path, width, height):
    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(bytes(999))) + chunk(b"IEND", b""))


def test_an_image_over_the_limit_is_refused_from_its_header_under_a_cap_on_memory_and_time(tmp_path):
    png_that_claims(tmp_path / "bomb.png", 20_000, 15_001)
    code = """
import resource, sys, pathlib
from srlib.commands.cli import guarded
from srlib.data.images import read_image
in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + 2**27, resource.RLIM_INFINITY))
sys.exit(guarded("srlib", lambda: read_image(pathlib.Path("bomb.png"))))"""
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert done.stderr == "srlib: bomb.png: 20000×15001 pixels is over the limit of 300,000,000\n"


def test_pillows_own_limit_is_set_aside_and_put_back(photos, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert read_image(photos / "0.png").pixels.shape == (96, 96, 3) and Image.MAX_IMAGE_PIXELS == 100


def test_an_output_that_cannot_fit_in_memory_is_refused_and_the_other_files_are_done(photos, monkeypatch, capsys):
    Image.new("RGB", (400, 400)).save(photos / "0.png")
    monkeypatch.setattr("srlib.devices.spare_bytes", lambda: 10**8)
    assert main(["upscale", str(photos), "-o", str(photos / "out"), "--model", "bicubic"]) == 1
    assert "0.png: enlarging 400×400 pixels needs" in capsys.readouterr().err
    assert sorted(path.name for path in (photos / "out").iterdir()) == ["1.png", "2.png"]


def test_names_stay_text_in_a_figure(tmp_path):
    summary = pd.DataFrame({"PSNR": 30.0, "PSNR ±": 0.1}, index=NAMES)
    curves = pd.DataFrame({"arm": NAMES, "seed": 0, "stage": 1, "step": 0, "rgb_psnr": 30.0})
    own, [ax] = plots.panels(1)
    ax.set(title=" ".join(NAMES), yscale="log")
    figures = (plots.dots(summary), plots.learning_curves(curves), plots.gallery(dict.fromkeys(NAMES, np.eye(2))), own)
    for figure in figures:
        plots.finish(figure, NAMES[3], tmp_path / "figure")
        with plt.rc_context({"svg.fonttype": "none"}):
            figure.savefig(tmp_path / "figure.svg")
        drawn = html.unescape((tmp_path / "figure.svg").read_text())
        assert all(name in re.sub("<!--.*?-->", "", drawn) for name in NAMES)


def test_names_stay_text_in_html_latex_and_csv(tmp_path):
    tables.save(pd.DataFrame({"name": NAMES, "PSNR": 30.0}), NAMES[0], NAMES[1], tmp_path / "table")
    page = MarkdownIt().enable("table").render((tmp_path / "table.md").read_text())
    cells = re.findall(r"<td[^>]*left[^>]*>(.*)</td>", page)
    assert [html.unescape(re.sub("</?span>", "", cell)) for cell in cells] == NAMES and "<b>" not in page
    assert pd.read_csv(tmp_path / "table.csv")["name"].tolist() == [*NAMES[:4], "'=1+1", "a|b"]
    assert all(text in (tmp_path / "table.tex").read_text() for text in (r"\_a\_b\_", r"50\% \& more", r"for \$5"))
