"""Boxes and arrows, for drawing a network."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import matplotlib.pyplot as plt
from matplotlib.figure import Figure

from srlib.study.plots import GREY

FILLS = {"plain": "#eeeeee", "trunk": "#cfe3f3", "refine": "#cdebdf", "edge": "#f8dcc5", "data": "white"}


def diagram(boxes: Mapping[str, tuple[float, float, str]], paths: Sequence[Sequence[str]], width: float = 9) -> Figure:
    """`boxes` gives each label its place and its kind, one of `FILLS`. What follows a `#` in a label is not shown.

    Arrows join the boxes of each path. One between rows turns a corner, and one that skips boxes in a row arcs.
    """
    xs, ys, _ = zip(*boxes.values(), strict=True)
    figure, ax = plt.subplots(figsize=(width, 0.72 * (max(ys) - min(ys)) + 1.3))
    ax.set(xlim=(min(xs) - 0.5, max(xs) + 0.5), ylim=(min(ys) - 0.7, max(ys) + 0.55))
    ax.axis("off")
    drawn = {
        label: ax.text(
            x,
            y,
            label.partition("#")[0],
            ha="center",
            va="center",
            fontsize=8,
            bbox={
                "boxstyle": "round,pad=0.4",
                "facecolor": FILLS[kind],
                "edgecolor": "none" if kind == "data" else GREY,
            },
        )
        for label, (x, y, kind) in boxes.items()
    }
    for start, end in (pair for path in paths for pair in pairwise(path)):
        (x0, y0, _), (x1, y1, _) = boxes[start], boxes[end]
        if x0 != x1 and y0 != y1:  # a branch leaves its row at once, and joins another as late as it can
            route = "angle,angleA=90,angleB=0,rad=6" if abs(y1) > abs(y0) else "angle,angleA=0,angleB=90,rad=6"
        else:
            route = (
                f"arc3,rad={0.8 / (x1 - x0)}" if any(x0 < x < x1 and y == y0 for x, y, _ in boxes.values()) else "arc3"
            )
        ends = {"patchA": drawn[start].get_bbox_patch(), "patchB": drawn[end].get_bbox_patch()}
        style = {
            "arrowstyle": "-|>",
            "color": GREY,
            "linewidth": 0.9,
            "connectionstyle": route,
            "shrinkA": 0,
            "shrinkB": 0,
        }
        ax.annotate("", (x1, y1), (x0, y0), arrowprops=style | ends, zorder=4)
    return figure
