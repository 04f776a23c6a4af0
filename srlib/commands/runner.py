"""Reproducing: what each notebook still needs and what that costs, then all their jobs, and each notebook in turn."""

import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import chdir
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from tqdm import tqdm

from srlib.accel.memory import release_card_memory
from srlib.commands.cells import execute, plan, runs_as_usual
from srlib.commands.kernels import SharedKernel
from srlib.commands.report import write_report
from srlib.devices import default_device, describe, usable_cards
from srlib.errors import SrlibError, about
from srlib.runs.costs import Costs, in_words
from srlib.runs.executors import JobQueue, default_executor
from srlib.runs.jobs import Job, Training, slurm_partition, with_lineages
from srlib.runs.places import worker_count
from srlib.runs.stores import TAKEN, LocalStore
from srlib.runs.workers import LocalExecutor
from srlib.storage import require_writable
from srlib.study.claims import OVERVIEW
from srlib.study.notebook import Study
from srlib.study.profiles import out_folder

NOTEBOOK_SECONDS = 4  # to draw its figures and its tables
SHORT_RUN_SECONDS = 300  # such a run writes the report once, at its end
Notebooks = dict[Path, dict[str, Any]]  # each one's parameters


def reproduce(notebooks: Notebooks, profile: str, dry_run: bool) -> None:
    started, out = time.monotonic(), out_folder(profile)
    if not dry_run:
        require_writable(out)
    if slurm_partition() and not dry_run:
        default_executor(out).shutdown()  # a mistyped partition fails here
    studies = {path: plan(path, profile, parameters) for path, parameters in notebooks.items()}
    release_card_memory()  # which a notebook's first cells may have taken
    with LocalExecutor(1) as timer:
        _announce(studies, timer, list_runs=dry_run)
    if dry_run:
        return
    with chdir(next(iter(notebooks)).parent):  # a notebook's paths start there, also in its jobs
        _Run(notebooks, studies, profile).to_its_end()
    report = write_report(profile)
    print(f"\nDone in {in_words(time.monotonic() - started)}. The verdicts, tables and figures are in {report}")


class _Run:
    """The notebooks' jobs share one queue. Papermill runs each notebook as soon as all its records are there."""

    def __init__(self, notebooks: Notebooks, studies: dict[Path, Study], profile: str) -> None:
        self.notebooks, self.studies, self.profile = notebooks, studies, profile
        self.out, self._started = out_folder(profile), time.monotonic()
        self._checked: set[object] = set()
        self._kernel = SharedKernel()
        # One notebook at a time, since all write to the same verdicts and report. Ctrl-C never reaches this thread.
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None

    def to_its_end(self) -> None:
        """The overview comes last, since it shows the other notebooks' verdicts."""
        overview = [path for path in self.notebooks if path.stem == OVERVIEW]
        usual = [path for path in self.notebooks if path not in overview and runs_as_usual(path)]
        try:
            done = self._share_the_workers(usual)
            for path in self.notebooks:
                if path not in done + overview:
                    self._writer.submit(self._write, path, None).result()
            for path in overview:
                self._writer.submit(self._write_from_records, path).result()
        except SrlibError:
            write_report(self.profile)  # of the notebooks that did end
            raise
        finally:
            self._kernel.close()

    def _share_the_workers(self, paths: list[Path]) -> list[Path]:
        """Returns the notebooks that it has seen to their end. Every input is checked before the first job starts."""
        first_jobs, done = {}, []
        for path in paths:
            with about(path.name):
                first_jobs[path] = self.studies[path].jobs_to_do(self._checked)
        with default_executor(self.out) as workers, JobQueue(workers) as queue:
            unfinished = {path: self._see_through(path, first_jobs[path], queue, n) for n, path in enumerate(paths)}
            while unfinished:
                for path, steps in list(unfinished.items()):
                    try:
                        next(steps)
                    except StopIteration:
                        done.append(path)
                        del unfinished[path]
                    except Exception as error:  # hours of the other notebooks' jobs need not wait for it
                        tqdm.write(f"{path.stem} failed, and gets another try at the end: {error}")
                        del unfinished[path]
                queue.work(beside=self._writing)
        return done

    def _see_through(self, path: Path, jobs: list[Job], queue: JobQueue, rank: int) -> Iterator[None]:
        """One notebook's rounds of jobs, and then the notebook. It yields whenever it has to wait."""
        while True:
            queue.add(jobs, self._store(path), rank)
            while not queue.is_through(jobs):
                yield
            if not self.studies[path].advance():
                break
            jobs = self.studies[path].jobs_to_do(self._checked)
        while self._writing:
            yield
        self._writing = writing = self._writer.submit(self._write_from_records, path)
        while not writing.done():
            yield
        self._writing = None
        writing.result()

    def _write_from_records(self, path: Path) -> None:
        taken = {job.key for job in self.studies[path].planned if job.alone} & self._store(path).taken
        with self._kernel.afresh(path.parent, {TAKEN: " ".join(taken)}):
            self._write(path, self._kernel)

    def _write(self, path: Path, kernel: SharedKernel | None) -> None:
        executed = self.out / "notebooks" / path.name
        execute(path, executed, self.notebooks[path] | {"profile": self.profile, "compute": True}, kernel)
        if time.monotonic() - self._started > SHORT_RUN_SECONDS:
            write_report(self.profile)
        tqdm.write(f"{path.stem} is done")

    def _store(self, path: Path) -> LocalStore:
        return cast(LocalStore, self.studies[path].store)


def _in_brief(job: Training) -> str:
    network = ", ".join(f"{name}={value}" for name, value in job.origin.description.items() if value)
    if job.stage.loss.edge:
        network += ", edge loss"
    return f"stage {len(job.lineage) + 1}, seed {job.origin.seed}: {network.removeprefix('class=')}"


def _announce(studies: dict[Path, Study], timer: LocalExecutor, list_runs: bool) -> None:
    first = next(iter(studies.values()))
    workers, cost, store = worker_count(), Costs(first.profile.search.repeats, timer), LocalStore(first.out)
    print(f"{first.profile.scale}\non {describe(default_device())}, {workers} at a time\n", flush=True)
    abreast = len(usable_cards()) or workers  # jobs that share a card share its speed
    counted: set[str] = set()
    total = 0.0
    for path, study in studies.items():
        jobs = [job for job in store.missing(study.planned) if job.spec_key not in counted]
        counted |= {job.spec_key for job in jobs}
        trainings = [job for job in jobs if isinstance(job, Training)]
        # A search's later rounds are not known yet. Each costs about what its last planned one does.
        later = [
            one
            for followed in study.followed
            for one in with_lineages(followed.last_round) * followed.rounds_left
            if not (isinstance(one, Training) and one.stage.elastic)
        ]
        seconds = sum(map(cost, jobs + later)) / min(abreast, len(jobs) or 1)
        seconds += NOTEBOOK_SECONDS
        total += seconds
        work = f"{len(trainings):3} trainings, {len(jobs) - len(trainings):3} other jobs"
        if later:
            work += f", then about {len(later)} jobs in later rounds"
        print(f"{path.stem:28}{work}, about {in_words(seconds)}", flush=True)
        if list_runs:
            lines = replace(store, study=study.name).reasons(jobs)
            lines += [f"{_in_brief(job)} ({in_words(cost(job))})" for job in trainings]
            for line in lines:
                print(f"    {line}")
    print(f"\nAbout {in_words(total)} in all, not counting downloads.", flush=True)
    if slurm_partition():
        print(f"That is for this machine. The jobs go to the Slurm partition {slurm_partition()}.", flush=True)
