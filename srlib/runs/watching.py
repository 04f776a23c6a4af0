"""Showing a training as it goes: a bar, `curve.csv`, a sample picture, and a live figure in a notebook."""

import io
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib.util import find_spec
from itertools import chain, count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from torch import nn
from tqdm.auto import tqdm

from srlib.accel.soundness import NotFinite
from srlib.data.folders import SAMPLE_COMMENT, is_training_sample
from srlib.data.images import encode_png
from srlib.data.pairs import Pair
from srlib.data.pictures import Picture
from srlib.data.resize import SCALE
from srlib.engine.upscaling import upscale
from srlib.errors import SrlibError
from srlib.networks.base import copy_of
from srlib.networks.modules import Bicubic
from srlib.storage import replacing
from srlib.weights.files import our_header, serialised

Curve = list[dict[str, Any]]
SAMPLE_SIDE, SAMPLE_ROWS, SAMPLE_GAP = 64, 2, 4  # the side is in LR pixels
STATUS_SECONDS = 0.5  # reading the loss makes a GPU wait
DRAWING_SECONDS = 3.0


class Watcher:
    """Told of each step, and of each point of the curve. This one shows nothing."""

    keeps_best = False

    def after_step(self, steps_done: int, mean_loss: Callable[[], float], psnr: float) -> None:
        pass

    def after_point(self, curve: Curve, network: nn.Module, watched: list[Pair]) -> None:
        pass

    def keep_best(self, best: dict[str, Any], like: nn.Module) -> None:
        """`best` has the `weights` of a network `like` this one."""


class Status(NamedTuple):
    steps_done: int = 0
    words: str = ""


def in_words(loss: float, psnr: float) -> str:
    return f"loss {loss:.4g}, PSNR {psnr:.2f} dB"


class FolderWatcher(Watcher):
    """For `srlib.train`: it shows a bar, and keeps the folder's files up to date. `earlier` is stage 1's curve."""

    def __init__(self, folder: Path, stage: str, earlier: Curve, live: "LiveCurves", keeps_best: bool, **bar: Any):
        self.folder, self.stage, self.earlier, self.live, self.keeps_best = folder, stage, earlier, live, keeps_best
        self._bar_options, self._last_shown = bar, 0.0
        self._bar: Any = None

    def after_step(self, steps_done: int, mean_loss: Callable[[], float], psnr: float) -> None:
        if self._bar is None:  # only now, so that a refusal or a finished stage leaves no bar behind
            self._bar = tqdm(unit="step", initial=steps_done - 1, **self._bar_options)
        if time.monotonic() - self._last_shown > STATUS_SECONDS or steps_done == self._bar.total:
            self._last_shown, self._loss = time.monotonic(), mean_loss()
            self._bar.set_postfix_str(in_words(self._loss, psnr), refresh=False)
        self._bar.update()

    def after_point(self, curve: Curve, network: nn.Module, watched: list[Pair]) -> None:
        try:
            write_curve(self.folder, self.earlier + [{"stage": self.stage} | point for point in curve])
            write_sample(self.folder, network, watched)
        except SrlibError as error:  # on Windows, a spreadsheet that shows the curve must not end the training
            tqdm.write(f"srlib: {error}", sys.stderr)
        if self._bar is not None:
            self._bar.set_postfix_str(in_words(self._loss, curve[-1]["rgb_psnr"]), refresh=False)
        self.live.draw({"": self.folder})

    def keep_best(self, best: dict[str, Any], like: nn.Module) -> None:
        if self.stage == "pixel" and (self.folder / "perceptual.checkpoint").exists():  # the file is stage 2's
            return
        network = copy_of(like)
        network.load_state_dict(best["weights"])
        write_best(self.folder, network, {"stage": self.stage, "step": best["step"]})

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


class WorkerWatcher(Watcher):
    """For a study's job: it leaves files for the process that shows the bar. A job of a second or two leaves none."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._last_status, self._last_point = folder, time.monotonic(), time.monotonic()

    def after_step(self, steps_done: int, mean_loss: Callable[[], float], psnr: float) -> None:
        if time.monotonic() - self._last_status > STATUS_SECONDS:
            self._last_status = time.monotonic()
            with suppress(OSError):  # a full disk is for the checkpoint to report
                (self.folder / "steps").write_text(f"{steps_done} {in_words(mean_loss(), psnr)}", "utf-8")

    def after_point(self, curve: Curve, network: nn.Module, watched: list[Pair]) -> None:
        if time.monotonic() - self._last_point > DRAWING_SECONDS:
            self._last_point = time.monotonic()
            with suppress(SrlibError):
                write_curve(self.folder, curve)
                write_sample(self.folder, network, watched)


def read_status(folder: Path) -> Status:
    try:
        steps, _, words = (folder / "steps").read_text("utf-8").partition(" ")
        return Status(int(steps), words)
    except (OSError, ValueError):  # not begun, or being written
        return Status()


def write_curve(folder: Path, curve: Curve) -> None:
    with replacing(folder / "curve.csv") as aside:
        pd.DataFrame(curve).to_csv(aside, index=False)


def write_sample(folder: Path, network: nn.Module, watched: list[Pair]) -> None:
    """A row for each of the first watched images: bicubic, the network, and the original."""
    pairs = watched[:SAMPLE_ROWS]
    cell = SCALE * min(SAMPLE_SIDE, max(max(pair.lr.shape[:2]) for pair in pairs)) + SAMPLE_GAP
    sheet = np.full((len(pairs) * cell, 3 * cell, 3), 255, np.uint8)
    for row, pair in enumerate(pairs):
        lr = pair.lr[:SAMPLE_SIDE, :SAMPLE_SIDE]
        try:
            pictures = [upscale(lr, model, quiet=True) for model in (Bicubic(), network)]
        except NotFinite:  # the last sound picture stays
            return
        for column, picture in enumerate([*pictures, pair.hr[: SCALE * SAMPLE_SIDE, : SCALE * SAMPLE_SIDE]]):
            sheet[row * cell :, column * cell :][: picture.shape[0], : picture.shape[1]] = picture
    with replacing(_our_place(folder / "sample.png", is_training_sample)) as aside, aside.open("wb") as file:
        encode_png(file, Picture(sheet[:-SAMPLE_GAP, :-SAMPLE_GAP]), SAMPLE_COMMENT)


def write_best(folder: Path, network: nn.Module, best_at: object) -> None:
    with replacing(_our_place(folder / "best.safetensors", _is_our_best)) as aside:
        aside.write_bytes(serialised(network, best_at=best_at))


def _our_place(path: Path, is_ours: Callable[[Path], bool]) -> Path:
    """`path`, or a numbered name beside it if someone else's file is there."""
    names = chain([path], (path.with_stem(f"{path.stem}-{number}") for number in count(2)))
    return next(name for name in names if not name.exists() or is_ours(name))


def _is_our_best(path: Path) -> bool:
    return "best_at" in (our_header(path) or {})


class LiveCurves:
    """In a notebook, one figure that follows the `curve.csv` of some folders. Elsewhere it does nothing."""

    def __init__(self, keep: bool = True) -> None:
        self.keep, self._last_drawn = keep, time.monotonic()
        self._folders: Mapping[str, Path] = {}
        self._output: Any = None

    def __enter__(self) -> "LiveCurves":
        return self

    def __exit__(self, *_: object) -> None:
        if self.keep:
            self._show()
        elif self._output:
            self._output.update({"text/plain": ""}, raw=True)

    def draw(self, folders: Mapping[str, Path]) -> None:
        self._folders = folders
        if time.monotonic() - self._last_drawn > DRAWING_SECONDS:
            self._show()
            self._last_drawn = time.monotonic()

    def _show(self) -> None:
        shell = "IPython" in sys.modules and sys.modules["IPython"].get_ipython()
        if not (hasattr(shell, "kernel") and find_spec("matplotlib")):
            return
        from IPython.display import Image, display

        curves = {}
        for label, folder in self._folders.items():
            with suppress(FileNotFoundError):
                curves[label] = pd.read_csv(folder / "curve.csv")
        if curves and self._output:
            self._output.update(Image(_plotted(curves)))
        elif curves:
            self._output = display(Image(_plotted(curves)), display_id=True)


def _plotted(curves: Mapping[str, pd.DataFrame]) -> bytes:
    """PSNR, and each term of the loss, as a PNG. Stage 2's steps follow on from stage 1's."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 2.8), layout="constrained")
    of_psnr, of_terms = figure.subplots(1, 2)
    for label, curve in curves.items():
        steps = curve["step"].diff().clip(lower=0).fillna(0).cumsum()
        [line] = of_psnr.plot(steps, curve["rgb_psnr"], marker=".", label=label)
        terms = curve.drop(columns=["stage", "step", "rgb_psnr", "colour_error", "vgg_distance"], errors="ignore")
        if len(curves) == 1:
            for name in terms:
                of_terms.plot(steps, terms[name], marker=".", label=name)
        elif "pixel" in terms:
            of_terms.plot(steps, terms["pixel"], marker=".", color=line.get_color())
    of_psnr.set(xlabel="step", ylabel="RGB PSNR (dB)")
    of_psnr.ticklabel_format(axis="y", useOffset=False)  # a small gain must still read in dB
    of_terms.set(xlabel="step", ylabel="unweighted terms" if len(curves) == 1 else "pixel loss", yscale="log")
    for ax in (of_psnr, of_terms):
        if ax.get_legend_handles_labels()[0]:
            for text in ax.legend(fontsize=8).get_texts():
                text.set_parse_math(False)
    figure.savefig(png := io.BytesIO(), format="png", dpi=100)
    return png.getvalue()
