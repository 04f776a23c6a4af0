"""Fan-out. Jobs go to any `concurrent.futures.Executor`: this machine's workers, a Slurm partition, or your own."""

from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from functools import partial
from pathlib import Path

from tqdm import tqdm

from srlib.accel.memory import release_card_memory
from srlib.devices import usable_cards
from srlib.runs.jobs import Job, Training, slurm_partition
from srlib.runs.needs import CardBytes, needs_a_gpu
from srlib.runs.places import cores, worker_count
from srlib.runs.stores import LocalStore
from srlib.runs.watching import LiveCurves
from srlib.runs.workers import LocalExecutor

OTHER_JOB_STEPS = 10  # what a job without steps counts for in the progress bar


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
    """Start each job once its subject is trained. If one raises, the others finish before it is raised here."""
    release_card_memory()  # of a timing that ran in this process
    submit = getattr(executor, "submit_job", executor.submit)  # ours ask what each job needs
    waiting = {job.key: job for job in jobs}
    running: dict[Future[None], Job] = {}
    unfinished, errors = set(waiting), []
    sizes = {job.key: job.stage.steps if isinstance(job, Training) else OTHER_JOB_STEPS for job in jobs}
    layout = "{desc}: {percentage:3.0f}%|{bar:30}| {elapsed} gone, {remaining} left{postfix}"
    bar = tqdm(desc=f"{len(jobs)} jobs", total=sum(sizes.values()), bar_format=layout, smoothing=0)
    with bar, LiveCurves(keep=False) as live:
        while True:
            for job in sorted(waiting.values(), key=lambda job: -sizes[job.key]):
                if not any(subject.key in unfinished for subject in job.parents):
                    running[submit(store.perform, waiting.pop(job.key))] = job
            if not running:
                break
            for future in wait(running, timeout=2, return_when=FIRST_COMPLETED).done:
                job = running.pop(future)
                if error := future.exception():
                    error.add_note(f"in the job {job.spec}")
                    errors.append(error)
                else:
                    unfinished.remove(job.key)
                    store.taken.add(job.key)  # the worker had a copy of the store
            done = sum(size for key, size in sizes.items() if key not in unfinished)
            statuses = {job: store.workshop.status(job) for job in running.values() if isinstance(job, Training)}
            under_way = [job for job, status in statuses.items() if status.steps_done]
            bar.set_postfix_str(statuses[under_way[0]].words if under_way else "", refresh=False)
            bar.update(max(done + sum(status.steps_done for status in statuses.values()) - bar.n, 0))
            live.draw({job.title: store.workshop.folder_of(job) for job in under_way})
    if errors:
        raise errors[0]
