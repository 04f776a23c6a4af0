"""`srlib.compare_crops`: a picture with a box on it, and that box in each model's output, with the scores."""

import io
import os
import textwrap
from collections.abc import Mapping, Sequence
from math import ceil
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from srlib.data.damage import DamageLike
from srlib.data.resize import SCALE, crop_to_scale, shrink
from srlib.data.sets import DatasetLike
from srlib.data.texture import busiest_corner
from srlib.engine.comparison import ARROWS, Models, Outputs, best_of, labelled, protocol_of, shown
from srlib.engine.evaluation import Evaluation, Folder, Pictures, Subject, scorer_for
from srlib.engine.metrics import Metrics, Scorer
from srlib.errors import SrlibError, some_of
from srlib.storage import replacing, require_writable

try:
    from matplotlib import rc_context
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.patches import Rectangle
except ModuleNotFoundError:
    raise SrlibError('drawing needs matplotlib: pip install ".[metrics]" in a clone of srlib') from None

Box = tuple[int, int, int]  # left, top and side, in the output's pixels
Line = tuple[str, bool]  # of text under a panel, and whether it is bold
CREATOR = "srlib.compare_crops"  # in a file's metadata, by which we know that it is ours
CROP, GAP, LINE = 1.5, 0.08, 0.15  # inches
FONT_SIZE, LETTERS_PER_INCH = 8, 15


class CropsFigure(Figure):
    """A notebook shows it even if pyplot was never imported. `box` is the square that was cut."""

    box: Box

    def _repr_png_(self) -> bytes:
        self.savefig(png := io.BytesIO(), format="png", dpi="figure")
        return png.getvalue()


def compare_crops(
    models: Models,
    dataset: DatasetLike | None = None,
    metrics: Metrics | None = None,
    *,
    image: str | None = None,
    outputs: Outputs = None,
    lr: Folder | None = None,
    damage: DamageLike = None,
    box: Sequence[int] | None = None,
    figure: str | os.PathLike[str] | None = None,
) -> CropsFigure:
    """Draw one picture of a set, the first unless `image` names another. The other arguments are as in `compare`.

    `box` is (left, top, side) in the output's pixels; by default, the square with the most texture.
    The scores are the whole picture's. `figure` is a .png, .pdf or .svg file to write.
    """
    subjects = labelled(models, outputs)
    pictures = Pictures.of(subjects.values(), dataset, lr, damage)
    return draw_crops(subjects, pictures, scorer_for(metrics, pictures), image, box, figure)


def draw_crops(
    subjects: Mapping[str, Subject],
    pictures: Pictures,
    scorer: Scorer,
    image: str | None,
    box: Sequence[int] | None,
    file: str | os.PathLike[str] | None,
) -> CropsFigure:
    name, path = _chosen(pictures, image), Path(file).expanduser() if file else None
    if path:
        _require_free(path)
    evaluation, whole = Evaluation(subjects, pictures, scorer, only=name), pictures.at_full_size(name, scorer)
    left, top, side = _busiest_box(whole) if box is None else _checked_box(box, whole)
    window = np.s_[top : top + side, left : left + side]

    crops, scores = {}, {}
    for label in subjects:
        output, scores[label] = evaluation.score(label, name)
        if output.shape != whole.shape:
            raise SrlibError(f"{label}'s output for {name} has another size than the others")
        crops[label] = output[window].copy()
    panels = [(crops[label], _lines(label, scores, scorer)) for label in subjects]
    lr, hr = pictures.read(name, scorer, with_input=False)
    if hr is not None:
        panels.insert(0, (hr[window], [("Reference", False)]))
    elif lr is not None:
        panels.insert(0, (lr.repeat(SCALE, 0).repeat(SCALE, 1)[window], [("Input", False)]))

    protocol = protocol_of(scorer, {pictures.name: pictures}, subjects)
    note = f"Box at left {left}, top {top}, side {side}. Scores of the whole picture: {protocol}."
    figure = _laid_out(whole, f"{name} from {pictures.name}", (left, top, side), panels, note)
    if path:
        with replacing(path) as aside, rc_context({"pdf.fonttype": 42}):  # journals refuse Type 3 fonts
            figure.savefig(aside, format=path.suffix[1:].lower(), dpi=300, metadata={"Creator": CREATOR})
    return figure


def _chosen(pictures: Pictures, image: str | None) -> str:
    if name := pictures.name_of(image):
        return name
    raise SrlibError(f"{pictures.name} has no picture {image!r}: it has {some_of(list(pictures.files))}")


def _require_free(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise SrlibError(f"{path}: a figure's name must end in .png, .pdf or .svg")
    if path.exists() and not (path.is_file() and CREATOR.encode() in path.read_bytes()):
        raise SrlibError(f"{path} is there already, and is not a figure that srlib drew: choose another name")
    require_writable(path.parent)


def _busiest_box(whole: np.ndarray) -> Box:
    """A fifth of the shorter side, within the sizes at which single pixels still show."""
    shorter = min(whole.shape[:2]) // SCALE
    side = min(int(np.clip(shorter // 5, 12, 40)), shorter)
    top, left = busiest_corner(shrink(crop_to_scale(whole)), side)
    return SCALE * int(left), SCALE * int(top), SCALE * side


def _checked_box(box: Any, whole: np.ndarray) -> Box:
    if np.shape(box) != (3,) or not all(isinstance(number, Integral) for number in box):
        raise SrlibError(f"a box is three whole numbers, (left, top, side), not {box!r}")
    (left, top, side), (height, width) = map(int, box), whole.shape[:2]
    if min(left, top) < 0 or side < 1 or left + side > width or top + side > height:
        raise SrlibError(f"a box at left {left}, top {top}, of side {side} does not lie within {width}×{height} pixels")
    return left, top, side


def _lines(label: str, scores: dict[str, dict[str, float]], scorer: Scorer) -> list[Line]:
    lines = [(part, False) for part in _wrapped(label, CROP)]
    for metric in scorer.metrics:
        column = [one[metric.name] for one in scores.values()]
        value, best = shown(scores[label][metric.name], metric, column), best_of(column, metric)
        is_best = best is not None and value == shown(column[best], metric, column)
        lines += [(part, is_best) for part in _wrapped(f"{metric.label}{ARROWS[metric.better]} {value}", CROP)]
    return lines


def _wrapped(words: str, inches: float) -> list[str]:
    return textwrap.wrap(words, int(inches * LETTERS_PER_INCH)) or [""]


def _laid_out(
    whole: np.ndarray, title: str, box: Box, panels: list[tuple[np.ndarray, list[Line]]], note: str
) -> CropsFigure:
    """The whole picture on the left, and the crops in rows beside it. Places are in inches from the top left."""
    rows = 1 if len(panels) <= 3 else max(2, ceil(len(panels) / 5))
    columns = ceil(len(panels) / rows)
    text_height = LINE * max(len(lines) for _, lines in panels) + GAP
    tallest = rows * (CROP + text_height) - text_height
    zoom = min(tallest / whole.shape[0], 1.6 * tallest / whole.shape[1])
    whole_width, whole_height = zoom * whole.shape[1], zoom * whole.shape[0]
    left_width = max(whole_width, CROP)
    width = 2 * GAP + left_width + columns * (CROP + GAP)
    titles, notes = _wrapped(title, left_width), _wrapped(note, 1.2 * width)
    notes_top = GAP + max(rows * (CROP + text_height), whole_height + LINE * len(titles) + GAP)
    height = notes_top + LINE * len(notes)
    figure = CropsFigure((width, height), dpi=130)
    figure.set_layout_engine("none")
    figure.box = box

    def write(x: float, y: float, words: str, size: float = FONT_SIZE, **style: Any) -> None:
        figure.text(x / width, 1 - y / height, words, va="baseline", parse_math=False, size=size, **style)

    def place(pixels: np.ndarray, x: float, y: float, wide: float, high: float, lines: list[Line]) -> Axes:
        ax = figure.add_axes((x / width, 1 - (y + high) / height, wide / width, high / height))
        ax.imshow(pixels, interpolation="antialiased" if pixels is whole else "none")
        ax.axis("off")
        for number, (words, is_bold) in enumerate(lines, 1):
            write(x + wide / 2, y + high + number * LINE, words, ha="center", weight="bold" if is_bold else "normal")
        return ax

    ax = place(
        whole, GAP + (left_width - whole_width) / 2, GAP, whole_width, whole_height, [(t, False) for t in titles]
    )
    left, top, side = box
    for colour, line in (("white", 2.8), ("red", 1.4)):  # so that it shows on any picture
        ax.add_patch(Rectangle((left - 0.5, top - 0.5), side, side, fill=False, color=colour, lw=line, clip_on=False))
    for number, (pixels, lines) in enumerate(panels):
        row, column = divmod(number, columns)
        place(pixels, 2 * GAP + left_width + column * (CROP + GAP), GAP + row * (CROP + text_height), CROP, CROP, lines)
    for number, words in enumerate(notes):
        write(GAP, notes_top + (number + 0.6) * LINE, words, size=FONT_SIZE - 1.5, color="#555555")
    return figure
