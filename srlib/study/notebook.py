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

from srlib.data.pairs import read_pair
from srlib.data.sets import DatasetLike, ImageSet, require_disjoint
from srlib.engine.backbones import pretrained_file
from srlib.engine.fingerprint import describe_network
from srlib.engine.metrics import METRICS, Scorer
from srlib.engine.step import has_edge_branch
from srlib.errors import SrlibError, require_choice, require_count
from srlib.networks import MFSR, SRGAN, Bicubic
from srlib.networks.layers import build
from srlib.networks.mfsr import Wiring
from srlib.study import plots, tables
from srlib.study.executors import LocalExecutor, run_jobs, worker_count
from srlib.study.experiments import Arm, Experiment, lineage
from srlib.study.jobs import Job, Measurement, Probe, Snapshot, Training, Untrained
from srlib.study.probes import Output, Scores, describe_probe
from srlib.study.profiles import PROFILES, Profile, out_folder, results_folder
from srlib.study.stores import LocalStore, PublishedStore
from srlib.text import markdown_text

Arms = Mapping[str, Arm]
Sets = DatasetLike | Sequence[DatasetLike]


class Study:
    """Plan with `score`, `picture` and `measure`, then `run`, then read each experiment.

    Without `compute`, the results are the published records of the profile, and nothing is trained or written.
    With it, they are this machine's, under `out/<profile>/`. `profile=None` takes `SRLIB_PROFILE` if that is
    set; otherwise the largest published profile, or `quick` when computing.
    """

    def __init__(
        self,
        name: str,
        profile: str | Profile | None = None,
        *,
        compute: bool = False,
        seeds: int | None = None,
        metrics: str | Sequence[str] | None = None,
    ) -> None:
        require_choice("value of compute", compute, (False, True))
        self.name = name
        self.profile = _choose_profile(profile, compute, seeds, metrics)
        self.compute = compute or self.profile.name == "smoke"  # which takes seconds, and is never published
        self.out = out_folder(self.profile.name)
        self.store = LocalStore(self.out) if self.compute else PublishedStore(results_folder(self.profile.name))
        self.planned: list[Job] = []
        plots.use_style()

    def mfsr(self, blocks: int, refine: Wiring = None, edge: Wiring = None) -> MFSR:
        """The paper's network of this depth and wiring, at the profile's size."""
        return MFSR(self.profile.blocks(blocks), self.profile.width, refine, edge, self.profile.recipe.skip)

    def srgan(self, blocks: int = 16) -> SRGAN:
        return SRGAN(self.profile.blocks(blocks), self.profile.width, self.profile.recipe.skip)

    def score(self, arms: Arms, on: Sets) -> Experiment:
        """Plan the profile's metrics for every arm and seed."""
        return self.measure(arms, Scores(self.profile.metrics), on)

    def picture(self, arms: Arms, photograph: str, *, top: int, left: int, side: int) -> tuple[Experiment, np.ndarray]:
        """Plan each arm's output, at the first seed, for a square of an embedded test photograph.

        Returns the experiment and that square of the original.
        """
        names = list(ImageSet("embedded").files)
        require_choice("photograph", photograph, names)
        images, probe = ImageSet("embedded", start=names.index(photograph), limit=1), Output(top, left, side)
        return self.measure(arms, probe, images, seeds=1), probe.cut(read_pair(images, photograph).hr)

    def measure(self, arms: Arms, probe: Probe, on: Sets, seeds: int | None = None) -> Experiment:
        """Plan `probe(network, pair)` on each image. Editing the function, or a value that it uses, runs it anew."""
        sets = [ImageSet.of(images) for images in ([on] if isinstance(on, ImageSet | str | os.PathLike) else on)]
        self._check_sets(sets, probe)
        description = describe_probe(probe)
        probe = probe if isinstance(probe, Scores | Output) else Snapshot(probe)
        jobs = [
            (label, seed, Measurement(subject, images, probe, description))
            for label, arm in arms.items()
            for seed, subject in enumerate(self._subjects(arm, seeds or self.profile.seeds))
            for images in sets
        ]
        self.planned += [job for _, _, job in jobs]
        return Experiment(jobs, self.store)

    def run(self, executor: Executor | None = None) -> None:
        """Do the planned jobs that have no record yet, then say where the results come from."""
        trained_now = 0
        if isinstance(self.store, LocalStore):
            self._fetch_and_check()
            if jobs := self.store.missing(self.planned):
                with nullcontext(executor) if executor else LocalExecutor(min(worker_count(), len(jobs))) as workers:
                    run_jobs(jobs, self.store, workers)
            trained_now = sum(isinstance(job, Training) for job in jobs)
        display(Markdown(self._provenance(trained_now)))

    def table(
        self,
        name: str,
        table: pd.DataFrame,
        caption: str,
        *,
        scale: str = "",
        show: pd.DataFrame | None = None,
    ) -> None:
        """Show a table, or the part `show` of a long one. When computing, also write it as CSV and Markdown.

        Under it stands the profile's scale, or `scale` for numbers that do not come from the profile's runs.
        """
        scale = scale or self.profile.scale
        if self.compute:
            tables.save(table, caption, scale, self._path("tables", name))
        display(Markdown(tables.to_markdown(table if show is None else show, caption, scale)))

    def figure(self, name: str, figure: Figure, *, scale: str = "") -> None:
        """Show a figure with its scale. When computing, also write it as PNG and PDF."""
        plots.finish(figure, scale or self.profile.scale, self._path("figures", name) if self.compute else None)

    def _path(self, kind: str, name: str) -> Path:
        return self.out / kind / f"{self.name.partition('_')[0]}_{name}"

    def _check_sets(self, sets: list[ImageSet], probe: Probe) -> None:
        if len({images.name for images in sets}) < len(sets):
            raise SrlibError(f"two of {', '.join(images.source for images in sets)} would share a name in tables")
        for images in sets:
            if self.compute and images.is_at_hand:
                _ = images.files  # a mistyped folder fails here, before it joins the plan
            for metric in (METRICS[name] for name in (probe.metrics if isinstance(probe, Scores) else ())):
                if images.crop and images.crop < metric.least_side:
                    raise SrlibError(
                        f"{metric.label} needs {metric.least_side} pixels a side, "
                        f"and the {self.profile.name} profile scores crops of {images.crop}"
                    )

    def _subjects(self, arm: Arm, seeds: int) -> list[Untrained | Training]:
        if arm.network is Bicubic:  # nothing to train or to seed
            return [Untrained(Bicubic, {"class": "Bicubic"}, 0)] * seeds
        if isinstance(arm.network, MFSR | SRGAN):
            description = describe_network(arm.network)
            has_edge_loss = isinstance(arm.network, MFSR) and arm.network.edge == "parallel"
        else:
            network = build(arm.network, 0)
            description, has_edge_loss = describe_network(network), has_edge_branch(network)
            arm = replace(arm, network=Snapshot(arm.network))
        recipe = arm.recipe or self.profile.recipe
        recipe = recipe if has_edge_loss else recipe.with_loss(edge=0.0)  # or one run would have two keys
        subjects: list[Untrained | Training] = [Untrained(arm.network, description, seed) for seed in range(seeds)]
        for stage in (recipe.pixel, recipe.perceptual)[: arm.stage]:
            subjects = [Training(subject, self.profile.train, stage, self.profile.select) for subject in subjects]
        return subjects

    def _fetch_and_check(self) -> None:
        """Whatever can fail for want of a file does so here, before the long work."""
        train, select = self.profile.train, self.profile.select
        held_back = (train, select, replace(select, crop=None))
        tests = list(dict.fromkeys(job.images for job in self.planned if job.images not in held_back))
        require_disjoint(training=[train], selection=[select], test=tests)
        assert isinstance(self.store, LocalStore)
        for job in self.store.missing(self.planned):
            if isinstance(job, Training) and job.stage.loss.perceptual:
                pretrained_file(job.stage.loss.backbone)
            elif isinstance(job, Measurement) and isinstance(job.probe, Scores):
                Scorer(job.probe.metrics)

    def _provenance(self, trained_now: int) -> str:
        trainings = {training.spec_key: training for job in self.planned for training in lineage(job)}
        runs = [self.store.record(job) for job in trainings.values()]
        records = runs + [self.store.record(job) for job in self.planned]
        sets = {(images["name"], images["images"]) for record in records for images in record["data"]}
        hardware = ", ".join(sorted({record["environment"]["hardware"] for record in records}))
        source = (
            f"**Computed here**, with {trained_now} of the {len(runs)} trainings done just now."
            if self.compute
            else f"**Published records** of {len(runs)} trainings; set `compute = True` to make your own."
        )
        lines = [
            f"{source} {markdown_text(self.profile.scale)}.",
            f"Images: {markdown_text(', '.join(tables.set_label(*images) for images in sorted(sets)))}. "
            f"Hardware: {markdown_text(hardware)}.",
        ]
        for run in (run for run in runs if run["status"] != "ok"):
            network = markdown_text(trainings[run["key"].partition("-")[0]].origin.spec)
            lines.append(f"**A run {run['status']}** and is left out of every mean: {network}: {run['reason']}.")
        return "\n\n".join(lines)


def _choose_profile(
    profile: str | Profile | None, compute: bool, seeds: int | None, metrics: str | Sequence[str] | None
) -> Profile:
    if not isinstance(profile, Profile):
        published = [name for name in PROFILES if results_folder(name).is_dir() and not compute]
        profile = profile or os.environ.get("SRLIB_PROFILE") or (published or ["quick"])[-1]
        require_choice("profile", profile, PROFILES)
        profile = PROFILES[profile]
    if seeds is not None:
        require_count("seeds", seeds)
        profile = replace(profile, seeds=seeds)
    if metrics is not None:
        profile = replace(profile, metrics=tuple(metrics.split(",") if isinstance(metrics, str) else metrics))
    for name in profile.metrics:
        require_choice("metric", name, METRICS)
    return profile
