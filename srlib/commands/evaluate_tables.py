"""`srlib evaluate`: each picture's scores for one model on one set, or one table of means for several."""

import argparse
import sys
from pathlib import Path

from srlib.commands.own_code import defined_at
from srlib.engine.comparison import Comparison, Row, labelled, require_free_for_table, sets_of
from srlib.engine.evaluation import Pictures, scorer_for
from srlib.engine.metrics import Metric, MetricLike
from srlib.errors import SrlibError
from srlib.storage import require_writable
from srlib.text import write_csv

SCORES_HEADINGS = (b"image,", b"model,dataset,image,")


def run(arguments: argparse.Namespace) -> int:
    # Everything is looked up first, so that a slip in the last name does not wait for the others' scores.
    metrics = [_metric(one) for given in arguments.metrics or () for one in given.split(",")]
    _check_files(arguments)
    subjects = labelled(_by_label(arguments.model), _by_label(arguments.outputs))
    sets = sets_of(subjects, arguments.dataset, arguments.lr, arguments.damage)
    scorer = scorer_for(metrics or None, next(iter(sets.values())))
    if arguments.figure:
        from srlib.engine.crops import draw_crops

        pictured = _holding(arguments.image, list(sets.values()))
        draw_crops(subjects, pictured, scorer, arguments.image, arguments.box, arguments.figure)
    comparison = Comparison.of(subjects, sets, scorer)
    scores, is_single = comparison.scores, len(comparison.rows) == 1
    if len(scores):
        print(_each_picture(comparison.rows[0], comparison.protocol) if is_single else comparison, flush=True)
        if arguments.csv:
            write_csv(comparison.rows[0].scores if is_single else scores, arguments.csv)
        if arguments.table:
            comparison.save(arguments.table)
    for row in comparison.rows:
        if row.problems:  # each has been named already
            failure = f"{len(row.problems)} of {len(row.pictures.files)} images were not scored"
            print(f"srlib: {row.model} on {row.dataset}: {failure}", file=sys.stderr)
    return 1 if comparison.problems else 0


def _metric(given: str) -> MetricLike:
    """A name, or FILE.py:NAME for a function or a `Metric` in a file of your own."""
    if ":" not in given:
        return given
    name, found = defined_at(given)
    return found if isinstance(found, Metric) else Metric(found, name=name)


def _by_label(values: list[str] | None) -> dict[str, str]:
    """Each is LABEL=VALUE, or is its own label. A path may hold a `=` too."""
    found: dict[str, str] = {}
    for given in values or ():
        label, _, value = given.partition("=")
        if not (label and value) or Path(given).expanduser().exists():
            label = value = given
        if found.setdefault(label, value) != value:
            raise SrlibError(f"two models would both be called {label}: give each a label")
    return found


def _check_files(arguments: argparse.Namespace) -> None:
    if not arguments.figure and (arguments.image or arguments.box):
        raise SrlibError("--image and --box say what to draw, so they need --figure FILE")
    if arguments.table:
        require_free_for_table(arguments.table)
    if not (csv := arguments.csv):
        return
    if arguments.table and csv.resolve() == arguments.table.resolve():
        raise SrlibError(f"--csv and --table would both write {csv}")
    if csv.exists() and csv.stat().st_size and not (csv.is_file() and csv.read_bytes().startswith(SCORES_HEADINGS)):
        raise SrlibError(f"{csv} is there already, and is not a file of srlib's scores: choose another name")
    require_writable(csv.parent)


def _holding(image: str | None, sets: list[Pictures]) -> Pictures:
    return next((pictures for pictures in sets if pictures.name_of(image)), sets[0])


def _each_picture(row: Row, protocol: str) -> str:
    shown = row.scores.copy()
    shown.loc[len(shown)] = [f"mean of {row.count}", *map(row.mean, shown.columns[1:])]
    formatters = {name: _number for name in shown.columns[1:]}
    table = shown.to_string(index=False, formatters=formatters, na_rep="undefined")
    return f"{row.model} on {row.dataset}: {protocol}\n{table}"


def _number(value: float) -> str:
    return f"{value:.3e}" if 0 < abs(value) < 0.01 else f"{value:.4f}"
