"""`srlib.compare`: several models on several sets, in one table with the best values in bold."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from torch import nn

from srlib import text
from srlib.data.damage import DamageLike
from srlib.data.sets import DatasetLike
from srlib.engine.evaluation import Evaluation, Folder, Pictures, Subject, folder_of, scorer_for
from srlib.engine.metrics import AnyMetric, Metrics, Scorer
from srlib.errors import SrlibError
from srlib.storage import digest, replacing, require_writable
from srlib.weights.files import ModelLike, as_model

Models = ModelLike | Iterable[ModelLike] | Mapping[str, ModelLike] | None
Outputs = Folder | Iterable[Folder] | Mapping[str, Folder] | None
ARROWS = {"higher": " ↑", "lower": " ↓", None: ""}
SEAL = "srlib table "  # followed by a digest of the whole file, by which we know that it is ours and unedited


def compare(
    models: Models,
    datasets: DatasetLike | Iterable[DatasetLike] | None = None,
    metrics: Metrics | None = None,
    *,
    outputs: Outputs = None,
    lr: Folder | Iterable[Folder] | None = None,
    damage: DamageLike = None,
    table: str | os.PathLike[str] | None = None,
) -> "Comparison":
    """Score every model and every folder of `outputs` on every set, as `evaluate` does one.

    Each takes one value or a list, and a dict gives models and outputs their labels. `lr` has a folder for each set;
    with no `datasets`, each is a set of real pictures. `table` is a .tex, .md or .csv file to write.
    Everything is checked first. A picture that cannot be scored is named, and its row says how many were scored.
    """
    subjects = labelled(models, outputs)
    sets = sets_of(subjects, datasets, lr, damage)
    scorer = scorer_for(metrics, next(iter(sets.values())))
    if table is not None:
        require_free_for_table(Path(table).expanduser())
    comparison = Comparison.of(subjects, sets, scorer)
    if table is not None:
        comparison.save(table)
    return comparison


def labelled(models: Models, outputs: Outputs) -> dict[str, Subject]:
    subjects: dict[str, Subject] = {}
    for given, load in ((models, as_model), (outputs, folder_of)):
        pairs = given.items() if isinstance(given, Mapping) else [(_label(one), one) for one in as_list(given)]
        for label, one in pairs:
            if str(label) in subjects:
                raise SrlibError(f"two models would both be called {label}: give each a label")
            subjects[str(label)] = load(one)
    if not subjects:
        raise SrlibError("give a model or a folder of outputs")
    return subjects


def sets_of(subjects: Mapping[str, Subject], datasets: Any, lr: Any, damage: DamageLike) -> dict[str, Pictures]:
    """By their labels."""
    datasets, inputs = as_list(datasets), as_list(lr)
    if datasets and inputs and len(datasets) != len(inputs):
        raise SrlibError(f"each dataset needs its own lr folder, in the same order: {len(inputs)} for {len(datasets)}")
    count = max(len(datasets), len(inputs), 1)
    given = list(zip(datasets or [None] * count, inputs or [None] * count, strict=True))
    sets = [Pictures.of(subjects.values(), dataset, folder, damage) for dataset, folder in given]
    labels = [pictures.name for pictures in sets]
    if len(set(labels)) < count:  # a/test and b/test
        labels = [" from ".join(str(getattr(one, "source", one)) for one in pair if one) for pair in given]
    if len(set(labels)) < count:
        raise SrlibError(f"{max(labels, key=labels.count)} is given twice")
    return dict(zip(labels, sets, strict=True))


def as_list(given: Any) -> list[Any]:
    if given is None:
        return []
    if isinstance(given, str | nn.Module) or not isinstance(given, Iterable):
        return [given]
    return list(given)


@dataclass(frozen=True)
class Row:
    """One model on one set. `problems` has a line for each picture that was left out."""

    dataset: str
    model: str
    scores: pd.DataFrame
    problems: list[str]
    pictures: Pictures

    def mean(self, metric: str) -> float:
        return float(self.scores[metric].astype(float).mean(skipna=False))

    @property
    def count(self) -> str:
        scored, whole = len(self.scores), self.pictures.full_count
        return str(scored) if scored == whole else f"{scored} of {whole}"


@dataclass(frozen=True, repr=False)
class Comparison:
    """Shows itself as a table, in a notebook or with `print`."""

    rows: list[Row]
    scorer: Scorer
    protocol: str

    @classmethod
    def of(cls, subjects: Mapping[str, Subject], sets: Mapping[str, Pictures], scorer: Scorer) -> "Comparison":
        evaluations = {name: Evaluation(subjects, pictures, scorer) for name, pictures in sets.items()}
        rows = []
        for name, evaluation in evaluations.items():
            for label in subjects:
                scores = evaluation.scores(label)
                rows.append(Row(name, label, scores, list(evaluation.problems[label].values()), evaluation.pictures))
        return cls(rows, scorer, protocol_of(scorer, sets, subjects))

    @property
    def means(self) -> pd.DataFrame:
        """By `dataset` and `model`: the number of `images` that were scored, and each metric's mean over them."""
        table = [
            {"dataset": row.dataset, "model": row.model, "images": len(row.scores)}
            | {name: row.mean(name) for name in self.scorer.names}
            for row in self.rows
        ]
        return pd.DataFrame(table).set_index(["dataset", "model"])

    @property
    def scores(self) -> pd.DataFrame:
        """One row for each `model`, `dataset` and `image`."""
        scored = [row for row in self.rows if len(row.scores)] or self.rows
        tables = {(row.model, row.dataset): row.scores for row in scored}
        return pd.concat(tables, names=["model", "dataset"]).reset_index(["model", "dataset"]).reset_index(drop=True)

    @property
    def problems(self) -> list[str]:
        return list(dict.fromkeys(problem for row in self.rows for problem in row.problems))

    def save(self, file: str | os.PathLike[str]) -> None:
        """As LaTeX, Markdown or CSV, by its suffix. Only a table of ours that nobody has edited is replaced."""
        path = Path(file).expanduser()
        require_free_for_table(path)
        suffix = path.suffix.lower()
        if suffix == ".tex":
            content = f"% {SEAL}\n{self.to_latex()}"
        elif suffix == ".md":
            content = f"<!-- {SEAL} -->\n\n{self.to_markdown()}"
        else:
            content = text.to_csv(self._plain_table().assign(source=SEAL))
        content = content.encode(errors="backslashreplace").decode()  # a file's name may be in any encoding
        with replacing(path) as aside:
            aside.write_text(content.replace(SEAL, SEAL + digest(content)), "utf-8")

    def to_markdown(self) -> str:
        heading, *body = self._cells(text.markdown_text, "**{}**")
        rule = [":--", ":--", *["--:"] * (len(heading) - 2)]
        lines = [f"| {' | '.join(cells)} |" for cells in (heading, rule, *body)]
        return "\n".join([*lines, "", text.markdown_text(self._caption("in bold")), ""])

    def to_latex(self) -> str:
        """It needs no package."""
        heading, *body = self._cells(text.latex_text, r"\textbf{{{}}}")
        lines = [r"\hline", " & ".join(heading) + r" \\"]
        for cells in body:
            if cells[0]:  # the first row of a set
                lines.append(r"\hline")
            lines.append(" & ".join(cells) + r" \\")
        caption, columns = text.latex_text(self._caption("in bold")), "ll" + "r" * (len(heading) - 2)
        tabular = [rf"\begin{{tabular}}{{{columns}}}", *lines, r"\hline", r"\end{tabular}"]
        opening = [r"\begin{table}", r"\centering\small", rf"\caption{{{caption}}}\smallskip"]
        return "\n".join([*opening, *tabular, r"\end{table}", ""])

    def __repr__(self) -> str:
        cells = self._cells(lambda cell: " ".join(cell.split()), "*{}")
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = [
            "  ".join([*map(str.ljust, line[:2], widths[:2]), *map(str.rjust, line[2:], widths[2:])]) for line in cells
        ]
        return "\n".join([*lines, "", self._caption("marked *")])

    def _repr_markdown_(self) -> str:
        return self.to_markdown()

    def _cells(self, escape: Callable[[str], str], bold: str) -> list[list[str]]:
        metrics = self.scorer.metrics
        lines = [["Set", "Model", "Images", *(escape(metric.label + ARROWS[metric.better]) for metric in metrics)]]
        for number, row in enumerate(self.rows):
            is_first = number == 0 or self.rows[number - 1].dataset != row.dataset
            cells = [escape(row.dataset) if is_first else "", escape(row.model), row.count]
            for metric in metrics:
                cell = escape(self._shown(row, metric) if len(row.scores) else "–")
                cells.append(bold.format(cell) if self._is_best(row, metric) else cell)
            lines.append(cells)
        return lines

    def _plain_table(self) -> pd.DataFrame:
        """A CSV file has no bold, so `best` names the metrics in which a row is the best."""
        table = self.means.reset_index()
        table.insert(3, "images in set", [row.pictures.full_count for row in self.rows])
        best = [[metric.name for metric in self.scorer.metrics if self._is_best(row, metric)] for row in self.rows]
        return table.assign(best=[", ".join(names) for names in best], protocol=self.protocol)

    def _shown(self, row: Row, metric: AnyMetric) -> str:
        return shown(row.mean(metric.name), metric, [one.mean(metric.name) for one in self.rows])

    def _is_best(self, row: Row, metric: AnyMetric) -> bool:
        """Among the rows of its set that have every picture. Values that look the same are all the best."""
        rivals = [one for one in self.rows if one.dataset == row.dataset and self._is_ranked(one)]
        best = best_of([one.mean(metric.name) for one in rivals], metric)
        if best is None or not self._is_ranked(row):
            return False
        return self._shown(row, metric) == self._shown(rivals[best], metric)

    def _is_ranked(self, row: Row) -> bool:
        """A picture that no model could be scored on is left out for all alike."""
        scored = {name for one in self.rows if one.dataset == row.dataset for name in one.scores["image"]}
        return len(row.scores) == len(scored) > 0

    def _caption(self, marked: str) -> str:
        sentences = [f"Means over each set's images. {self.protocol}."]
        if any(self._is_best(row, metric) for row in self.rows for metric in self.scorer.metrics):
            sentences.append(f"The best of each set is {marked}.")
        if not all(map(self._is_ranked, self.rows)):
            sentences.append("A row that lacks an image which another row has is not ranked.")
        if unranked := [metric.label for metric in self.scorer.metrics if metric.better is None]:
            sentences.append(
                f"Not ranked, since it was not said whether higher or lower is better: {', '.join(unranked)}."
            )
        return " ".join(sentences)


def best_of(values: Sequence[float], metric: AnyMetric) -> int | None:
    """The place of the best value. None unless the metric has a direction, and two values are defined."""
    if metric.better is None or np.count_nonzero(~np.isnan(values)) < 2:
        return None
    return int(np.nanargmax(values) if metric.better == "higher" else np.nanargmin(values))


def shown(value: float, metric: AnyMetric, column: Sequence[float]) -> str:
    """With the metric's own decimals, or else with those that suit its column."""
    if np.isnan(value):
        return "undefined"
    decimals = getattr(metric, "decimals", None)
    if decimals is None:
        decimals = text.decimals_for(column)
    return f"{value:.{decimals}f}".replace("-", "−")


def require_free_for_table(path: Path) -> None:
    if path.suffix.lower() not in (".tex", ".md", ".csv"):
        raise SrlibError(f"{path}: a table's name must end in .tex, .md or .csv")
    if path.exists() and not _is_our_table(path):
        raise SrlibError(f"{path} is there already, and is not a table as srlib wrote it: choose another name")
    require_writable(path.parent)


def _is_our_table(path: Path) -> bool:
    if not path.is_file():
        return False
    content = path.read_text("utf-8", "replace")
    sealed = content.partition(SEAL)[2][: len(digest(""))]
    return not content or digest(content.replace(SEAL + sealed, SEAL)) == sealed


def _label(given: object) -> str:
    return type(given).__name__ if isinstance(given, nn.Module) else str(given)


def protocol_of(scorer: Scorer, sets: Mapping[str, Pictures], subjects: Mapping[str, Subject]) -> str:
    names: dict[str, list[str]] = {}
    for name, pictures in sets.items():
        names.setdefault(pictures.protocol(subjects.values()), []).append(name)
    origins = list(names)
    if len(names) > 1:
        origins = [f"for {', '.join(own)}, {origin}" for origin, own in names.items()]
    folders = [label for label, subject in subjects.items() if isinstance(subject, Path)]
    if 0 < len(folders) < len(subjects):
        origins.append(f"outputs as given for {', '.join(folders)}")
    return "; ".join([scorer.protocol, *origins])
