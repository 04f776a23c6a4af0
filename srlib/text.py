"""Keeping names as plain text in CSV files, Markdown tables and plot labels."""

import re
from pathlib import Path

import pandas as pd

from srlib.storage import replacing


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """A name that a spreadsheet would run as a formula gets an apostrophe in front."""

    def defuse(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell

    with replacing(path) as aside:
        table.map(defuse).rename(columns=defuse).to_csv(aside, index=False, errors="backslashreplace")


def markdown_text(text: object) -> str:
    return re.sub(r"[\\`*_\[<>|$&~]", r"\\\g<0>", " ".join(str(text).split()))
