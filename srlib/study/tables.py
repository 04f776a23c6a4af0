"""From per-image scores to the tables that a notebook shows and saves."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from tabulate import tabulate

from srlib.data.sets import PUBLISHED
from srlib.engine.metrics import METRICS, OTHER_COLUMNS, direction_of, label_of
from srlib.runs.records import NOT_RUN
from srlib.storage import CHECKOUT, replacing
from srlib.study.verdicts import VERDICTS, estimate, seed_means
from srlib.text import decimals_for, latex_text, markdown_text, write_csv

DECIMALS = {metric.label: metric.decimals for metric in METRICS.values()}


def summarise(scores: pd.DataFrame) -> pd.DataFrame:
    """One row an arm: each metric's mean over seeds and, under "<metric> ±", half its 95% interval.

    Runs that diverged or collapsed are left out of the mean and counted under "failed". So are those "not run yet".
    """
    absent = scores[scores["status"] != "ok"]
    left_out = absent.groupby("arm")["seed"].unique()
    table = pd.DataFrame(index=pd.Index(scores["arm"].unique(), name="arm"))
    for name in _measured(scores):
        means, label = seed_means(scores, name), label_of(name)
        found = [estimate(means[arm].drop(left_out.get(arm, []))) for arm in table.index]
        table[label] = [one.mean for one in found]
        table[f"{label} ±"] = [one.high - one.mean for one in found]
        if name not in METRICS:
            table.attrs.setdefault("better", {})[label] = direction_of(name, scores.attrs)
    for why, runs in absent.groupby(absent["status"].where(absent["status"] == NOT_RUN, "failed")):
        counts = runs.groupby("arm")["seed"].nunique()
        table[why] = [f"{counts.get(arm, 0)} of {scores['seed'].nunique()}" for arm in table.index]
    return table


def summarise_by_set(scores: pd.DataFrame) -> pd.DataFrame:
    """`summarise` for each data set, labelled with the number of its images that were scored."""
    by_set = {scored_on(rows): summarise(rows) for _, rows in scores.groupby("dataset", sort=False)}
    return pd.concat(by_set, names=["set"])


def relative_to(scores: pd.DataFrame, arm: str) -> pd.DataFrame:
    """Each score less that of `arm` at the same seed and image."""
    metrics, pairing = _measured(scores), ["seed", "dataset", "image"]
    baseline = scores[pairing].merge(scores[scores["arm"] == arm], how="left", on=pairing)
    return scores.assign(**{name: scores[name].to_numpy() - baseline[name].to_numpy() for name in metrics})


def intervals(per_seed: pd.DataFrame) -> pd.DataFrame:
    """From seeds by arms to one row an arm, with its `mean` and, under "mean ±", half its 95% interval.

    A seed whose run failed is NaN. It is left out, as in `summarise`.
    """
    found = {arm: estimate(per_seed[arm].dropna()) for arm in per_seed}
    table = pd.DataFrame([{"mean": one.mean, "mean ±": one.high - one.mean} for one in found.values()], list(found))
    return table.rename_axis(per_seed.columns.name)


def scored_on(scores: pd.DataFrame) -> str:
    """The sets behind these scores, with their counts."""
    counts = scores["image"].where(scores["status"] == "ok").groupby(scores["dataset"], sort=False).nunique()
    return ", ".join(set_label(str(name), count) for name, count in counts.items())


def set_label(name: str, count: int) -> str:
    """A subset says so."""
    of = f" of {PUBLISHED[name].count}" if name in PUBLISHED and count != PUBLISHED[name].count else ""
    images = "image" if count == 1 and not of else "images"
    return f"{name} ({count}{of} {images})"


def interval_in_words(row: Mapping[str, Any]) -> str:
    """A verdict's `ours`, `low` and `high`, to two digits of the interval's half; empty if there is none."""
    if np.isnan(row["ours"]):
        return ""
    if not (half := row["high"] - row["ours"]) > 0:
        return f"{row['ours']:.4g}".replace("-", "−")
    digits = max(1 - int(np.floor(np.log10(half))), 0)
    return "{:.{n}f} ({:.{n}f} to {:.{n}f})".format(row["ours"], row["low"], row["high"], n=digits).replace("-", "−")


def remarks(row: Mapping[str, Any]) -> str:
    """What follows a claim's verdict: a word on its size, and what is missing."""
    size = row["size"]
    if size in VERDICTS:
        size = "" if size == row["verdict"] else f"size {size}"
    elif size:
        size = f"the effect is {size}"
    return "".join(f"; {remark}" for remark in (size, row["note"]) if remark)


def tally(claims: pd.DataFrame) -> str:
    counts = claims["verdict"].value_counts()
    return ", ".join(f"{counts[verdict]} {verdict}" for verdict in VERDICTS if verdict in counts)


def published_scores() -> pd.DataFrame:
    """Other papers' ×4 numbers, each with its protocol and source. Rank only the rows of one source together."""
    return pd.read_csv(CHECKOUT / "data" / "published.csv")


def to_markdown(table: pd.DataFrame, caption: str, scale: str) -> str:
    return f"**{markdown_text(caption)}**\n\n{_typeset(table, 'pipe', markdown_text)}\n\n*{markdown_text(scale)}*\n"


def to_latex(table: pd.DataFrame, caption: str, scale: str) -> str:
    body = _typeset(table, "latex_raw", latex_text)
    return f"\\begin{{table}}\n\\centering\n\\caption{{{latex_text(f'{caption} ({scale})')}}}\n{body}\n\\end{{table}}\n"


def save(table: pd.DataFrame, caption: str, scale: str, stem: Path) -> None:
    write_csv(_flat(table), Path(f"{stem}.csv"))
    for suffix, typeset in {"md": to_markdown, "tex": to_latex}.items():
        with replacing(Path(f"{stem}.{suffix}")) as aside:
            aside.write_text(typeset(table, caption, scale), encoding="utf-8")


def _measured(scores: pd.DataFrame) -> list[str]:
    """The columns of real numbers, with the protocol's metrics first."""
    others = [name for name in scores.select_dtypes("floating") if name not in (*METRICS, *OTHER_COLUMNS)]
    return [name for name in METRICS if name in scores] + others


def _typeset(table: pd.DataFrame, style: str, escape: Callable[[object], str]) -> str:
    other_metrics = [name for name in table.attrs.get("better", ()) if f"{name} ±" in table]
    table = _flat(table)
    table = table.loc[:, (table.notna() & (table != "")).any()]  # one seed has no intervals to show
    columns, sides = {}, []
    for name in (name for name in table if not str(name).endswith(" ±")):
        decimals = decimals_for(table[name]) if name in other_metrics else DECIMALS.get(name)
        cells = [_cell(value, decimals) for value in table[name]]
        for row, half in enumerate(table.get(f"{name} ±", [])):
            cells[row] += "" if np.isnan(half) else f" ± {_cell(half, decimals)}"
        columns[escape(name)] = [escape(cell) for cell in cells]
        sides.append("right" if pd.api.types.is_numeric_dtype(table[name]) else "left")
    return tabulate(columns, "keys", style, disable_numparse=True, colalign=sides)


def _flat(table: pd.DataFrame) -> pd.DataFrame:
    return table.reset_index(drop=not any(table.index.names))


def _cell(value: object, decimals: int | None) -> str:
    if pd.isna(value):
        return "–"
    if isinstance(value, float):
        if decimals is not None:
            return f"{value:.{decimals}f}"
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return f"{value:,}" if type(value) is int else str(value)
