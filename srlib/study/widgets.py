"""Things to try in JupyterLab and Colab. Each notebook has a still figure beside them, for readers with no kernel."""

import html
import io
import tempfile
from collections.abc import Callable
from dataclasses import replace
from itertools import chain, count
from pathlib import Path
from typing import Any

import imagecodecs
import ipywidgets as ui
import numpy as np
from matplotlib.figure import Figure

from srlib.data.images import Picture, as_rgb, read_image, write_png
from srlib.data.resize import SCALE
from srlib.data.routing import Router
from srlib.engine.upscaling import upscale
from srlib.errors import SrlibError
from srlib.networks import MMSR
from srlib.study import plots
from srlib.weights.files import load_model

PREVIEW_SIDE = 224  # of the input, so that a slider answers within a second


class BeforeAndAfter(ui.VBox):
    """Upload a picture, wipe between it and its enlargement, trade fidelity for detail, and save the result."""

    def __init__(self, example: np.ndarray, folder: str | Path = "upscaled") -> None:
        self.upload = ui.FileUpload(accept="image/*", description="Your picture")
        self.detail, self.wipe = _slider("detail", 1.0, 0.0, 1.0, 0.1), _slider("wipe", 0.5, 0.0, 1.0, 0.02)
        self.save, self.message, self.view = ui.Button(description="Save it whole"), ui.HTML(), _picture()
        super().__init__(
            [ui.HBox([self.upload, self.save]), ui.HBox([self.detail, self.wipe]), self.message, self.view]
        )
        self.folder, self.name, self.picture = Path(folder), "example.png", Picture(example)
        self.upload.observe(self._reporting(self._take_upload), "value")
        self.detail.observe(self._reporting(self._enlarge), "value")
        self.wipe.observe(lambda _: self._draw(), "value")
        self.save.on_click(self._reporting(self._save))
        self._enlarge()

    def _take_upload(self) -> None:
        value = self.upload.value  # Colab's ipywidgets 7 has a dict by name, and version 8 a tuple
        for name, file in value.items() if isinstance(value, dict) else ((one["name"], one) for one in value):
            with tempfile.TemporaryDirectory() as folder:
                copy = Path(folder) / "upload"
                copy.write_bytes(file["content"])
                try:
                    self.picture, self.name = read_image(copy), name
                except SrlibError as error:
                    raise SrlibError(str(error).replace(str(copy), name)) from None
            self._enlarge()

    def _enlarge(self) -> None:
        self._say("Enlarging…")
        height, width = self.picture.pixels.shape[:2]
        top, left = (max(side - PREVIEW_SIDE, 0) // 2 for side in (height, width))
        part = self.picture.pixels[top : top + PREVIEW_SIDE, left : left + PREVIEW_SIDE]
        self.before = as_rgb(part).repeat(SCALE, 0).repeat(SCALE, 1)
        self.after = as_rgb(upscale(part, load_model(detail=self.detail.value), quiet=True))
        self._draw()
        shown = "its centre" if max(height, width) > PREVIEW_SIDE else "all of it"
        self._say(f"{self.name}, {width}×{height}: {shown}, before on the left and after on the right.")

    def _draw(self) -> None:
        split = round(self.wipe.value * self.after.shape[1])
        joined = np.hstack([self.before[:, :split], self.after[:, split:]])
        joined[:, max(split - 1, 0) : split] = 255
        self.view.value = imagecodecs.png_encode(joined, level=1)

    def _save(self) -> None:
        self._say("Enlarging the whole picture…")
        stem = Path(self.name).stem or "picture"
        stems = chain([stem], (f"{stem}-{number}" for number in count(2)))
        targets = (self.folder / f"{one}.png" for one in stems)
        target = next(path for path in targets if not path.exists())
        write_png(target, upscale(self.picture, load_model(detail=self.detail.value), quiet=True))
        self._say(f"Saved as {target}")

    def _say(self, text: str) -> None:
        self.message.value = html.escape(text)

    def _reporting(self, action: Callable[[], None]) -> Callable[[object], None]:
        """An error in a widget's callback would otherwise go to a log that nobody has open."""

        def act(_: object) -> None:
            try:
                action()
            except SrlibError as error:
                self._say(str(error))

        return act


def routing_sliders(lr: np.ndarray, router: Router) -> ui.VBox:
    """TVAT's threshold and the two class edges, over a live routing map."""
    threshold, view = _slider("threshold", router.threshold, 0.0, 25.0, 1.0), _picture()
    edges = ui.FloatRangeSlider(
        value=router.edges, min=0, max=20, step=0.25, description="edges", continuous_update=False
    )

    def draw(_: object = None) -> None:
        figure, png = Figure(figsize=(4.5, 5), layout="constrained"), io.BytesIO()
        plots.routing_map(figure.subplots(), lr, replace(router, threshold=threshold.value, edges=edges.value))
        figure.savefig(png, format="png", dpi=110)
        view.value = png.getvalue()

    return _live([threshold, edges], view, draw)


def overlap_slider(lr: np.ndarray, mmsr: MMSR, zoom: int = 2) -> ui.VBox:
    """The overlap of an MMSR's fragments, over its output."""
    overlap, view = _slider("overlap", 0, 0, mmsr.router.fragment, 1), _picture()

    def draw(_: object = None) -> None:
        output = upscale(lr, mmsr.routed(overlap=overlap.value), quiet=True)
        view.value = imagecodecs.png_encode(output.repeat(zoom, 0).repeat(zoom, 1), level=1)

    return _live([overlap], view, draw)


def _live(sliders: list[Any], view: ui.Image, draw: Callable[..., None]) -> ui.VBox:
    for slider in sliders:
        slider.observe(draw, "value")
    draw()
    return ui.VBox([ui.HBox(sliders), view])


def _slider(name: str, value: float, low: float, high: float, step: float) -> Any:
    kind = ui.IntSlider if isinstance(step, int) else ui.FloatSlider
    return kind(value, min=low, max=high, step=step, description=name, continuous_update=name == "wipe")


def _picture() -> ui.Image:
    return ui.Image(layout={"max_width": "100%", "align_self": "flex-start"})
