"""Keeping names as plain text in CSV files, and in Markdown and LaTeX tables."""

import math
import re
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from srlib.storage import replacing

LATEX = str.maketrans(
    {mark: f"\\{mark}" for mark in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "[": "{[}", "*": "{*}"}
    | {mark: f"${mark}$" for mark in "<>|"}
    | {"±": r"$\pm$", "×": r"$\times$", "≥": r"$\geq$", "−": "$-$", "–": "--"}
    | {"↑": r"$\uparrow$", "↓": r"$\downarrow$"}
    | {"α": r"$\alpha$", "β": r"$\beta$", "γ": r"$\gamma$", "ρ": r"$\rho$"}
)


def write_csv(table: pd.DataFrame, path: Path) -> None:
    with replacing(path) as aside:
        aside.write_text(to_csv(table), "utf-8", "backslashreplace")


def to_csv(table: pd.DataFrame) -> str:
    """A name that a spreadsheet would run as a formula gets an apostrophe in front."""

    def defuse(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell

    return table.map(defuse).rename(columns=defuse).to_csv(index=False, lineterminator="\n")


def decimals_for(column: Iterable[float]) -> int:
    """Those that give the smallest number of a column four digits."""
    smallest = min((abs(number) for number in column if math.isfinite(number) and number), default=1)
    return min(max(3 - math.floor(math.log10(smallest)), 0), 12)


def latex_text(text: object) -> str:
    return " ".join(str(text).split()).translate(LATEX)


def markdown_text(text: object) -> str:
    escaped = re.sub(r"[\\`*_\[<>|$&~]", r"\\\g<0>", " ".join(str(text).split()))
    # Jupyter looks for mathematics after the escapes are gone, but never across elements.
    return re.sub(r"\\(.)", lambda mark: f"<span>{mark[0]}</span>" if mark[1] in "$\\" else mark[0], escaped)
