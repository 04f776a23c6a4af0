"""Fan-out. Jobs go to any `concurrent.futures.Executor`: this machine's workers, a Slurm partition, or your own."""

import math
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from tqdm import tqdm

from srlib.accel.memory import release_card_memory
from srlib.devices import usable_cards
from srlib.runs.jobs import Job, Training, slurm_partition, with_lineages
from srlib.runs.needs import CardBytes, needs_a_gpu
from srlib.runs.places import cores, worker_count
from srlib.runs.stores import LocalStore
from srlib.runs.watching import LiveCurves
from srlib.runs.workers import LocalExecutor

OTHER_JOB_STEPS = 10  # what a job without steps counts for in the progress bar
BAR = "{desc}: {percentage:3.0f}%|{bar:30}| {elapsed} gone, {remaining} left{postfix}"


def default_executor(out: Path, exclusive: bool = False) -> Executor:
    if not slurm_partition():
        return CardExecutor(worker_count()) if usable_cards() else LocalExecutor(worker_count())
    from srlib.runs.slurm import SlurmExecutor

    return SlurmExecutor(slurm_partition(), out / "slurm", exclusive)


class CardExecutor(LocalExecutor):
    """Workers on the GPUs, and beside them others on the spare cores, for the jobs that need no GPU."""

    def __init__(self, workers: int) -> None:
        super().__init__(workers)
        self.without_gpus = LocalExecutor(max(cores() - workers, 1), uses_gpus=False)
        self._card_bytes = CardBytes()

    def submit_job(self, perform: Callable[[Job], None], job: Job) -> Future[None]:
        if not needs_a_gpu(job):
            return self.without_gpus.submit(perform, job)
        return self.submit_taking(self._card_bytes(job), partial(perform, job))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = True) -> None:
        try:
            super().shutdown()
        finally:
            self.without_gpus.shutdown()


def run_jobs(jobs: list[Job], store: LocalStore, executor: Executor) -> None:
    """If a job raises, the others finish before it is raised here."""
    with JobQueue(executor) as queue:
        queue.add(jobs, store)
        while not queue.is_through(jobs):
            queue.work()


@dataclass(eq=False)
class _Queued:
    job: Job
    stores: list[LocalStore]  # of all who asked for it
    rank: int
    executor: Executor | None  # None is this process

    @property
    def size(self) -> int:
        return self.job.stage.steps if isinstance(self.job, Training) else OTHER_JOB_STEPS


class JobQueue(ExitStack):
    """Jobs of one study or several. Each starts once its subject is trained, and the lowest rank goes first.

    Within a rank, a network is finished and scored before another is begun, so a study that is stopped has whole rows.
    A timing has the machine to itself. It runs in this process, with every core, or on a whole node of a cluster.
    """

    def __init__(self, executor: Executor) -> None:
        super().__init__()
        self.executor = executor
        self._whole_node: Executor | None = None
        self._unfinished: dict[str, _Queued] = {}
        self._running: dict[Future[None], _Queued] = {}
        self._errors: dict[str, BaseException] = {}
        self._job_count = self._steps_done = 0
        self._bar = self.enter_context(tqdm(total=1, bar_format=BAR, smoothing=0, delay=0.001))  # not while it is empty
        self._live = self.enter_context(LiveCurves(keep=False))
        self.callback(self._show)

    def add(self, jobs: list[Job], store: LocalStore, rank: int = 0) -> None:
        for job in jobs:
            if job.key not in self._unfinished:
                self._unfinished[job.key] = _Queued(job, [], rank, self._executor_for(job, store))
                self._job_count += 1
            queued = self._unfinished[job.key]
            queued.stores.append(store)
            queued.rank = min(queued.rank, rank)

    def is_through(self, jobs: list[Job]) -> bool:
        """Whether all of these have ended. Once they have, the error of any that failed is raised here."""
        if any(job.key in self._unfinished for job in jobs):
            return False
        for job in jobs:
            if job.key in self._errors:
                raise self._errors[job.key]
        return True

    def work(self, beside: Future[Any] | None = None) -> None:
        """Start what can start, and wait a little for a job to end. Other work `beside` it takes a worker's place."""
        ready = self._ready()
        timings = [one for one in ready if one.executor is None]
        if timings and not (self._running or beside):
            self._show("timing: leave the machine idle")
            self._time(timings[0])
            return
        for one in ready:
            if one.executor is None:  # its turn has come, so the workers must fall idle
                break
            if self._has_room(one.executor, beside):
                submit = getattr(one.executor, "submit_job", one.executor.submit)  # ours ask what each job needs
                self._running[submit(one.stores[0].perform, one.job)] = one
        self._show()
        for future in wait([*self._running, *filter(None, [beside])], timeout=2, return_when=FIRST_COMPLETED).done:
            if future is not beside:
                self._end(self._running.pop(future), future.exception())

    def _executor_for(self, job: Job, store: LocalStore) -> Executor | None:
        if job.alone and slurm_partition():
            self._whole_node = self._whole_node or self.enter_context(default_executor(store.folder, exclusive=True))
            return self._whole_node
        if job.alone:
            return None
        if isinstance(self.executor, CardExecutor) and not needs_a_gpu(job):
            return self.executor.without_gpus
        return self.executor

    def _ready(self) -> list[_Queued]:
        started = {one.job.key for one in self._running.values()}
        ready = [
            one
            for key, one in self._unfinished.items()
            if key not in started and not any(parent.key in self._unfinished for parent in one.job.parents)
        ]
        return sorted(ready, key=lambda one: (one.rank, one.job.alone, not one.job.parents, -one.size))

    def _has_room(self, executor: Executor, beside: Future[Any] | None) -> bool:
        """Our workers get no more than they can start, so that a job of a lower rank can still go first."""
        taken = sum(one.executor is executor for one in self._running.values())
        if beside and executor is self.executor:
            taken += 1
        return taken < (executor.workers if isinstance(executor, LocalExecutor) else math.inf)

    def _time(self, timing: _Queued) -> None:
        try:
            timing.stores[0].perform(timing.job)
        except Exception as error:
            self._end(timing, error)
        else:
            self._end(timing, None)
        release_card_memory()

    def _end(self, ended: _Queued, error: BaseException | None) -> None:
        del self._unfinished[ended.job.key]
        if error is None:
            self._errors.pop(ended.job.key, None)
            self._steps_done += ended.size
            for store in ended.stores:  # a worker had only a copy
                store.taken.add(ended.job.key)
            return
        error.add_note(f"in the job {ended.job.spec}")
        self._errors[ended.job.key] = error
        for key, one in list(self._unfinished.items()):
            rests_on_it = any(run.key == ended.job.key for run in with_lineages(one.job.parents))
            if rests_on_it and one not in self._running.values():
                self._errors[key] = error
                del self._unfinished[key]

    def _show(self, words: str = "") -> None:
        if not self._job_count:
            return
        workshops = {one.job: one.stores[0].workshop for one in self._running.values() if isinstance(one.job, Training)}
        statuses = {job: workshop.status(job) for job, workshop in workshops.items()}
        under_way = [job for job, status in statuses.items() if status.steps_done]
        total = self._steps_done + sum(one.size for one in self._unfinished.values())
        self._bar.total, self._bar.desc = max(total, self._bar.n, 1), f"{self._job_count} jobs"
        self._bar.set_postfix_str(statuses[under_way[0]].words if under_way else words, refresh=bool(words))
        self._bar.update(max(self._steps_done + sum(one.steps_done for one in statuses.values()) - self._bar.n, 0))
        self._live.draw({job.title: workshops[job].folder_of(job) for job in under_way})
