"""`srlib evaluate`: a table of scores for each model on each set."""

import argparse
import sys
from itertools import product

import pandas as pd

from srlib.data.sets import PUBLISHED, ImageSet
from srlib.engine.evaluation import Incomplete, evaluate
from srlib.engine.metrics import metric_names, protocol_of
from srlib.errors import SrlibError
from srlib.storage import require_writable
from srlib.text import write_csv
from srlib.weights.files import load_model


def run(arguments: argparse.Namespace) -> int:
    metrics = metric_names(",".join(arguments.metrics or ["psnr,ssim,lpips"]))
    if arguments.csv:
        require_writable(arguments.csv.parent)
    # Everything is looked up first, so that a slip in the last name does not wait for the others' scores.
    models = {name: load_model(name) for name in arguments.model or ()} | dict.fromkeys(arguments.outputs or ())
    sets = {name: ImageSet.of(name) for name in arguments.dataset}
    counts = {name: len(images.files) for name, images in sets.items()}
    tables: dict[tuple[str, str], pd.DataFrame] = {}
    status = 0
    for (subject, model), (dataset, images) in product(models.items(), sets.items()):
        failure = None
        try:
            scores = evaluate(model, images, metrics, outputs=subject if model is None else None)
        except Incomplete as error:  # each has been named already
            scores, failure = error.scores, f"{len(error.problems)} of {counts[dataset]} images were not scored"
        except SrlibError as error:
            if len(models) * len(sets) == 1:
                raise
            scores, failure = pd.DataFrame(), str(error)
        if len(scores):
            if tables:
                print()
            print(f"{subject} on {images.name}: {protocol_of(metrics)}")
            print(_with_mean(scores, max(counts[dataset], _full_count(images))), flush=True)
            tables[subject, dataset] = scores
        if failure:
            print(f"srlib: {failure}", file=sys.stderr)
            status = 1
    if arguments.csv and tables:
        together = pd.concat(tables, names=["model", "dataset"])
        if len(models) * len(sets) > 1:
            together = together.reset_index(["model", "dataset"])
        write_csv(together, arguments.csv)
    return status


def _full_count(images: ImageSet) -> int:
    return PUBLISHED[images.name].count if images.name in PUBLISHED else 0


def _with_mean(scores: pd.DataFrame, full_count: int) -> str:
    label = f"mean of {len(scores)}" if len(scores) == full_count else f"mean of {len(scores)} of {full_count}"
    shown = scores.copy()
    shown.loc[len(shown)] = [label, *scores.iloc[:, 1:].mean(skipna=False)]
    return shown.to_string(index=False, float_format="{:.4f}".format, na_rep="undefined")
