"""`Study`: what a notebook holds in order to plan experiments, run them and keep its tables and figures."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from IPython.display import Markdown, display
from matplotlib.figure import Figure

from srlib.data.sets import DatasetLike
from srlib.engine.metrics import metric_names
from srlib.errors import SrlibError, require_choice, require_count
from srlib.study import plots, tables
from srlib.study.checks import check_inputs, check_roles
from srlib.study.claims import CAVEAT
from srlib.study.executors import default_executor, run_jobs
from srlib.study.jobs import Measurement, Training, slurm_partition, with_lineages
from srlib.study.ledger import Entry, Ledger, entry_for
from srlib.study.listings import Listing, complete_profiles
from srlib.study.plans import Plan
from srlib.study.probes import Output, Scores
from srlib.study.profiles import PROFILES, Profile, out_folder, results_folder
from srlib.study.records import NOT_RUN
from srlib.study.stores import LocalStore, PublishedStore
from srlib.study.verdicts import COLUMNS, Part
from srlib.text import markdown_text


class Study(Plan):
    """Plan with `score`, `picture`, `measure` and `calculate`, then `run`, then read each experiment.

    Without `compute`, the results are the published records of the profile, and nothing is trained or written.
    With it, they are this machine's, under `out/<profile>/`. `profile=None` takes `SRLIB_PROFILE` if that is
    set; otherwise the largest profile in which this notebook is published in full, or `quick` when computing.
    `images` is a folder of your own, split for training, selection and testing. It implies `compute`.
    """

    def __init__(
        self,
        name: str,
        profile: str | Profile | None = None,
        *,
        compute: bool = False,
        seeds: int | None = None,
        metrics: str | Sequence[str] | None = None,
        images: DatasetLike | None = None,
    ) -> None:
        require_choice("value of compute", compute, (False, True))
        self.name = name
        compute = compute or images is not None
        profile = _choose_profile(name, profile, compute, seeds, metrics)
        profile = profile.with_fresh_sets() if images is None else profile.on_folder(images)
        self.compute = compute or profile.name == "smoke"  # which takes seconds, and is never published
        self.out = out_folder(profile.name)
        published = PublishedStore(results_folder(profile.name), Listing(profile.name, name).awaited)
        super().__init__(profile, LocalStore(self.out) if self.compute else published)
        self.ledger = Ledger(self.store.folder)
        self.entry: Entry | None = None  # this notebook's verdicts
        plots.use_style()

    def run(self, executor: Executor | None = None) -> None:
        """Do the planned jobs that have no record yet, round after round, then say where the results come from."""
        trained_now = 0
        with nullcontext(executor) if executor or not self.compute else default_executor(self.out) as workers:
            while True:
                if workers and isinstance(self.store, LocalStore):
                    trained_now += self._do_missing(self.store, workers)
                elif not self.can_be_shown:
                    raise SrlibError(
                        f"results/{self.profile.name} lacks runs that this notebook's later cells depend on: "
                        "set compute = True to make them here"
                    )
                if not self.advance():
                    break
        display(Markdown(self._provenance(trained_now)))

    @property
    def can_be_shown(self) -> bool:
        """A table of scores can do without some of its runs. A later round, a timing or a probe's analysis cannot."""
        missing = [job for job in self.store.missing(self.planned) if not isinstance(job, Training)]
        if missing and any(followed.rounds for followed in self.followed):
            return False
        return all(isinstance(job, Measurement) and isinstance(job.probe, Scores | Output) for job in missing)

    def scale_of(self, rows: pd.DataFrame, stage: int | None = None) -> str:
        """The profile's scale, with the images behind these rows and the stage after which they were taken."""
        after = {None: "", 1: "after the pixel stage alone, ", 2: "after both stages, "}[stage]
        return f"{self.profile.scale}; {after}on {tables.scored_on(rows)}"

    def table(
        self,
        name: str,
        table: pd.DataFrame,
        caption: str,
        *,
        scale: str = "",
        show: pd.DataFrame | None = None,
    ) -> None:
        """Show a table, or the part `show` of a long one. When computing, also write it as CSV, Markdown and LaTeX.

        Under it stands the profile's scale, or `scale` for numbers that do not come from the profile's runs.
        """
        scale = scale or self.profile.scale
        if self.compute:
            tables.save(table, caption, scale, self._path("tables", name))
        self._show(
            "table", name, {"text/markdown": tables.to_markdown(table if show is None else show, caption, scale)}
        )

    def figure(self, name: str, figure: Figure, *, scale: str = "") -> None:
        """Show a figure with its scale. When computing, also write it as PNG and PDF."""
        stem = self._path("figures", name) if self.compute else None
        self._show("figure", name, plots.finish(figure, scale or self.profile.scale, stem))

    def verdicts(self, claims: Mapping[str, Sequence[Part]], caption: str, *, scale: str = "") -> None:
        """Judge each claim by its parts, and show that. When computing, also enter it in the profile's `claims.csv`.

        `scale` is that of the parts that have none of their own.
        """
        scale = scale or self.profile.scale
        claims = {name: [replace(part, scale=part.scale or scale) for part in own] for name, own in claims.items()}
        if not self.compute and self.store.missing(self.planned):
            claims = {name: [_awaiting(part) for part in parts] for name, parts in claims.items()}
        self.entry = entry_for(self.name, claims, self.profile)
        if self.compute:
            self.ledger.enter(self.name, self.entry)
        table, wholes = pd.DataFrame(self.entry["parts"], columns=COLUMNS), self.entry["claims"]
        self.table("verdicts", table if wholes else table.drop(columns="paper"), caption, scale=_scales(claims))
        if wholes:
            lines = [
                f"- **{name}: {row['verdict']}**{markdown_text(tables.remarks(row))}." for name, row in wholes.items()
            ]
            display(Markdown("\n".join([*lines, "", CAVEAT])))

    def _show(self, kind: str, name: str, content: dict[str, str]) -> None:
        """The report finds an output by its label."""
        label = {"name": f"{name.replace('_', ' ').capitalize()} ({kind})", "computed": self.compute}
        display(content | {"text/plain": label["name"]}, raw=True, metadata={"srlib": label})

    def _path(self, kind: str, name: str) -> Path:
        return self.out / kind / f"{self.name.partition('_')[0]}_{name}"

    def _do_missing(self, store: LocalStore, workers: Executor) -> int:
        """Returns the number of trainings."""
        check_roles(self.planned, self.profile)
        jobs = store.missing(self.planned)
        check_inputs(jobs, store)
        timings = [job for job in jobs if job.alone]
        if others := [job for job in jobs if job not in timings]:
            run_jobs(others, store, workers)
        if timings and slurm_partition():
            with default_executor(self.out, exclusive=True) as whole_node:
                run_jobs(timings, store, whole_node)
        for job in timings:  # here, with every core and nothing else running
            store.perform(job)
        return sum(isinstance(job, Training) for job in jobs)

    def _provenance(self, trained_now: int) -> str:
        runs = {run.spec_key: run for job in self.planned for run in job.lineage}
        records = {job.spec_key: self.store.record(job) for job in with_lineages(self.planned)}
        awaited = sum(record["status"] == NOT_RUN for record in records.values())
        machines = {record["environment"]["hardware"] for record in records.values() if record["status"] != NOT_RUN}
        sets = {(images["name"], images["images"]) for record in records.values() for images in record["data"]}
        lines = [
            "**Computed here.**" if self.compute else "**Published records**; set `compute = True` to make your own.",
            f"Hardware: {markdown_text(', '.join(sorted(machines)))}." * bool(machines),
            f"**{awaited} of {len(records)} jobs are {NOT_RUN}**, and the tables say which." * bool(awaited),
        ]
        if runs:
            now = f", {trained_now} of them just now" * self.compute
            images = ", ".join(tables.set_label(*images) for images in sorted(sets))
            lines += [markdown_text(f"{len(runs)} trainings{now}; {self.profile.scale}. Images: {images}.")]
        for key, run in runs.items():
            if (status := records[key]["status"]) not in ("ok", NOT_RUN):
                what = markdown_text(f"{run.origin.spec}: {records[key]['reason']}")
                lines.append(f"\n\n**A run {status}**, so tables omit it and its verdicts are inconclusive: {what}.")
        return " ".join(filter(None, lines))


def _awaiting(part: Part) -> Part:
    return replace(part, needs=(*part.needs, "runs that are not there yet")) if np.isnan(part.per_seed).any() else part


def _scales(claims: Mapping[str, Sequence[Part]]) -> str:
    """Each scale, with the claims that rest on it if there are several."""
    names: dict[str, dict[str, None]] = {}
    for name, parts in claims.items():
        for part in parts:
            names.setdefault(part.scale, {})[name] = None
    return ". ".join(f"{', '.join(own)}: " * (len(names) > 1) + scale for scale, own in names.items())


def _choose_profile(
    notebook: str, profile: str | Profile | None, compute: bool, seeds: int | None, metrics: str | Sequence[str] | None
) -> Profile:
    if not isinstance(profile, Profile):
        published = [] if compute else complete_profiles(notebook)
        profile = profile or os.environ.get("SRLIB_PROFILE") or (published or ["quick"])[-1]
        require_choice("profile", profile, PROFILES)
        profile = PROFILES[profile]
    if seeds is not None:
        require_count("seeds", seeds)
        profile = replace(profile, seeds=seeds)
    if metrics is not None:
        profile = replace(profile, metrics=metric_names(metrics))
    return profile
