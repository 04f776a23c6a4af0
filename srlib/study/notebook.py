"""`Study`: what a notebook holds in order to plan experiments, run them and keep its tables and figures."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from IPython.display import Markdown, display
from matplotlib.figure import Figure

from srlib.data.sets import DatasetLike, ImageSet
from srlib.engine.metrics import Metrics
from srlib.errors import SrlibError, require_choice
from srlib.runs.executors import default_executor, run_jobs
from srlib.runs.jobs import Measurement, Training, with_lineages
from srlib.runs.records import NOT_RUN
from srlib.runs.stores import LocalStore, PublishedStore
from srlib.study import plots, tables
from srlib.study.cell_order import FROM_THE_TOP, Moment, explain_missing_names
from srlib.study.claims import CAVEAT
from srlib.study.controls import Control, plan_control, resting_on
from srlib.study.ledger import CONTROL_COLUMNS, Entry, Ledger, entry_for
from srlib.study.listings import Listing, complete_profiles, file_stem
from srlib.study.parameters import FILE_NAME, IMAGES, Kind, choose_profile, differences
from srlib.study.plans import Plan
from srlib.study.probes import Output, Scores
from srlib.study.profiles import Profile, out_folder, results_folder
from srlib.study.verdicts import COLUMNS, QUIET_TIMING, Part
from srlib.text import markdown_text

explain_missing_names()


class Study(Plan):
    """Plan with `score`, `picture`, `measure` and `calculate`, then `run`, then read each experiment.

    Without `compute`, the results are the published records of the profile, and nothing is trained or written.
    With it, they are this machine's, under `out/<profile>/`. `profile=None` takes `SRLIB_PROFILE` if that is
    set; otherwise the largest profile in which this notebook is published in full, or `quick` when computing.
    `images` is a folder of your own, split for training, selection and testing. It implies `compute`.
    `metrics` are names, ours or pyiqa's, and functions of your own, each best given as a `Metric`.
    """

    def __init__(
        self,
        name: str,
        profile: str | Profile | None = None,
        *,
        compute: bool = False,
        seeds: int | None = None,
        metrics: Metrics | None = None,
        images: DatasetLike | None = None,
    ) -> None:
        require_choice("value of compute", compute, (False, True))
        FILE_NAME.require("a study's name", name)
        IMAGES.or_none().require("images", images)
        self.name = name
        compute = compute or images is not None
        self._is_default_profile = profile is None
        profile = choose_profile(name, profile, compute, seeds, metrics)
        self._changed = differences(profile) | ({"images": ImageSet.of(images).name} if images else {})
        self._made = Moment()
        self._refusals: dict[str, str] = {}  # by the parameter's name
        self._jobs_at_failure: int | None = None
        self._controls: dict[str, Callable[[], Control]] = {}
        profile = profile.with_fresh_sets() if images is None else profile.on_folder(images)
        self.compute = compute or profile.name == "smoke"  # which takes seconds, and is never published
        self.out = out_folder(profile.name)
        published = PublishedStore(results_folder(profile.name), Listing(profile.name, name).awaited)
        super().__init__(profile, LocalStore(self.out, name) if self.compute else published)
        self.ledger = Ledger(self.store.folder)
        self.entry: Entry | None = None  # this notebook's verdicts
        self.shown: dict[str, tables.Shown | Figure] = {}  # by the stem of its files, for publishing
        plots.use_style()

    def parameter(self, name: str, value: Any, kind: Kind, *, standard: Any) -> None:
        """Refuse a notebook's parameter unless it is of this kind. If it is not the `standard`, verdicts say so."""
        self._refusals.pop(name, None)
        if not kind.admits(value):
            self._refusals[name] = kind.refusal(name, value)  # a notebook's later cells can still be run
            raise SrlibError(self._refusals[name])
        self._changed.pop(name, None)
        if (list(value) if isinstance(value, tuple | range) else value) != standard:
            self._changed[name] = str(value)

    def plan_controls(self, *names: str) -> None:
        """Plan the jobs of these shared controls. The study's verdicts on image quality then rest on them."""
        self._controls |= {name: plan_control(self, name) for name in names}

    def run(self, executor: Executor | None = None) -> None:
        """Do the planned jobs that have no record yet, round after round, then say where the results come from."""
        self._require_sound()
        published = complete_profiles(self.name)
        if self.compute and self._is_default_profile and published and published[-1] != self.profile.name:
            ours = f'The published results are those of `profile = "{published[-1]}"`.'
            display(Markdown(f"**This is the `{self.profile.name}` profile.** {ours}"))
        was_planned_again = self._jobs_at_failure not in (None, len(self.planned))
        try:
            trained_now = self._run_rounds(executor)
        except Exception as error:
            if was_planned_again:
                raise SrlibError(f"the jobs that failed before are still in this study: {FROM_THE_TOP}") from error
            self._jobs_at_failure = len(self.planned)
            raise
        self._jobs_at_failure = None
        display(Markdown(self._provenance(trained_now)))

    @property
    def can_be_shown(self) -> bool:
        """A table can do without some of its runs. A later round or a timing cannot, nor a probe without any."""
        missing = [job for job in self.store.missing(self.planned) if not isinstance(job, Training)]
        if missing and any(followed.rounds for followed in self.followed):
            return False
        measured = [job for job in self.planned if isinstance(job, Measurement) and job not in missing]
        begun = [job.probe_description for job in measured]
        return all(
            isinstance(job, Measurement) and (isinstance(job.probe, Scores | Output) or job.probe_description in begun)
            for job in missing
        )

    @property
    def changes(self) -> str:
        """The parameters that are not the notebook's or the profile's own, in words."""
        changed = ", ".join(f"{name} = {value}" for name, value in self._changed.items())
        return f"with changed parameters: {changed}" if changed else ""

    @property
    def scale(self) -> str:
        """The profile's, with any network that has another width, and any changed parameter."""
        networks = [run.origin.description for job in self.planned for run in job.lineage]
        widths = dict.fromkeys(
            f"{network['class']} is {network['width']} wide"
            for network in networks
            if network.get("width", self.profile.width) != self.profile.width
        )
        return "; ".join(filter(None, (self.profile.scale, *widths, self.changes)))

    def scale_of(self, rows: pd.DataFrame, stage: int | None = None) -> str:
        """The study's scale, with the images behind these rows and the stage after which they were taken."""
        after = {None: "", 1: "after the pixel stage alone, ", 2: "after both stages, "}[stage]
        return f"{self.scale}; {after}on {tables.scored_on(rows)}"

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

        Under it stands the study's scale, or `scale` for numbers that do not come from the profile's runs.
        """
        self._require_sound()
        stem = file_stem(self.name, "table", name)
        self.shown[stem] = shown = tables.Shown.of(table, caption, scale or self.scale, show)
        if self.compute:
            shown.save(self.out / stem)
        self._show("table", name, {"text/markdown": shown.markdown()})

    def figure(self, name: str, figure: Figure, *, scale: str = "") -> None:
        """Show a figure with its scale. When computing, also write it as PNG and PDF."""
        plt.close(figure)  # or Jupyter would show it, even when it is refused
        self._require_sound()
        stem = file_stem(self.name, "figure", name)
        self.shown[stem] = figure
        self._show("figure", name, plots.finish(figure, scale or self.scale, self.out / stem if self.compute else None))

    def verdicts(
        self,
        claims: Mapping[str, Sequence[Part]],
        caption: str,
        *,
        scale: str = "",
        controls: Mapping[str, Control] | None = None,
    ) -> None:
        """Judge each claim by its parts, and show that. When computing, also enter it in the profile's CSV files.

        `scale` is that of the parts that have none of their own. `controls` are measured on the notebook's own
        experiments, and join those of `plan_controls`. Image quality is judged only if its controls pass.
        """
        self._require_sound()
        controls = {name: measure() for name, measure in self._controls.items()} | dict(controls or {})
        is_awaiting, is_disturbed = not self.compute and self.store.missing(self.planned), self._is_disturbed

        def prepared(part: Part) -> Part:
            part = replace(part, scale=part.scale or scale or self.scale)
            if is_awaiting:
                part = _awaiting(part)
            if is_disturbed and part.rests_on_time:
                part = part.needing(QUIET_TIMING)
            return resting_on(part, controls, self.profile)

        claims = {name: [prepared(part) for part in parts] for name, parts in claims.items()}
        self.entry = entry_for(self.name, claims, self.profile, controls, self.changes)
        if self.compute:
            self.ledger.enter(self.name, self.entry)
        if controls:
            outcomes = pd.DataFrame(self.entry["controls"], columns=CONTROL_COLUMNS)
            self.table("positive_controls", outcomes, "Positive controls: known truths, with their 95% intervals")
        table, wholes = pd.DataFrame(self.entry["parts"], columns=COLUMNS), self.entry["claims"]
        self.table("verdicts", table.rename(columns={"our_threshold": "our threshold"}), caption, scale=_scales(claims))
        if wholes:
            lines = [
                f"- **{name}: {row['verdict']}**{markdown_text(tables.remarks(row))}." for name, row in wholes.items()
            ]
            display(Markdown("\n".join([*lines, "", CAVEAT])))

    def entry_of_controls(self) -> Entry:
        """The shared controls whose runs are all there, for a notebook that cannot give its verdicts yet."""
        controls = {name: measure() for name, measure in self._controls.items()}
        measured = {name: control for name, control in controls.items() if not np.isnan(control.found.mean)}
        return entry_for(self.name, {}, self.profile, measured, self.changes)

    def _show(self, kind: str, name: str, content: dict[str, str]) -> None:
        """The report finds an output by its label."""
        label = {"name": f"{name.replace('_', ' ').capitalize()} ({kind})", "computed": self.compute}
        display(content | {"text/plain": label["name"]}, raw=True, metadata={"srlib": label})

    def _require_sound(self) -> None:
        self._made.require_current()
        if self._refusals:
            raise SrlibError(next(iter(self._refusals.values())))

    def _run_rounds(self, executor: Executor | None) -> int:
        """Returns the number of trainings."""
        trained_now = 0
        with nullcontext(executor) if executor or not self.compute else default_executor(self.out) as workers:
            while True:
                if workers and isinstance(self.store, LocalStore):
                    run_jobs(jobs := self.jobs_to_do(), self.store, workers)
                    trained_now += sum(isinstance(job, Training) for job in jobs)
                else:
                    self._require_published()
                if not self.advance():
                    return trained_now

    def _require_published(self) -> None:
        name = self.profile.name
        advice = f'to make them here, set compute = True and profile = "{name}", and {FROM_THE_TOP}'
        awaited = Listing(name, self.name).awaited
        if any(job.spec_key not in awaited for job in self.store.missing(self.planned)):
            raise SrlibError(f"results/{name} has no runs {self.changes or 'of these experiments'}; {advice}")
        if not self.can_be_shown:
            raise SrlibError(f"results/{name} lacks runs that this notebook's later cells depend on; {advice}")

    @property
    def _is_disturbed(self) -> bool:
        """Whether other programs took the cores during a timing, every time that it was tried."""
        return any(self.store.record(job).get("disturbed") for job in self.planned if job.alone)

    def _provenance(self, trained_now: int) -> str:
        runs = {run.spec_key: run for job in self.planned for run in job.lineage}
        records = {job.spec_key: self.store.record(job) for job in with_lineages(self.planned)}
        awaited = sum(record["status"] == NOT_RUN for record in records.values())
        machines = {record["environment"]["hardware"] for record in records.values() if record["status"] != NOT_RUN}
        sets = {(images["name"], images["images"]) for record in records.values() for images in record["data"]}
        own = f'set `compute = True` and `profile = "{self.profile.name}"` to make your own'
        lines = ["**Computed here.**" if self.compute else f"**Published records**; {own}."]
        if machines:
            lines.append(f"Hardware: {markdown_text(', '.join(sorted(machines)))}.")
        if awaited:
            lines.append(f"**{awaited} of {len(records)} jobs are {NOT_RUN}**, and the tables say which.")
        if runs:
            now = f", {trained_now} of them just now" if self.compute else ""
            images = ", ".join(tables.set_label(*images) for images in sorted(sets))
            lines += [markdown_text(f"{len(runs)} trainings{now}; {self.scale}. Images: {images}.")]
        if self._is_disturbed:
            lines.append("\n\n**Other programs disturbed a timing**, so its times are unreliable and give no verdict.")
        for key, run in runs.items():
            if (status := records[key]["status"]) not in ("ok", NOT_RUN):
                what = markdown_text(f"{run.origin.spec}: {records[key]['reason']}")
                lines.append(f"\n\n**A run {status}**, so tables omit it and its verdicts are inconclusive: {what}.")
        return " ".join(lines)


def _awaiting(part: Part) -> Part:
    return part.needing("runs that are not there yet") if np.isnan(part.per_seed).any() else part


def _scales(claims: Mapping[str, Sequence[Part]]) -> str:
    """Each scale, with the claims that rest on it if there are several."""
    names: dict[str, dict[str, None]] = {}
    for name, parts in claims.items():
        for part in parts:
            names.setdefault(part.scale, {})[name] = None
    if len(names) == 1:
        return next(iter(names))
    return ". ".join(f"{', '.join(own)}: {scale}" for scale, own in names.items())
