"""Fan-out. Jobs go to any `concurrent.futures.Executor`: this machine's workers, a Slurm partition, or your own."""

from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from pathlib import Path

from tqdm import tqdm

from srlib.runs.jobs import Job, Training, slurm_partition
from srlib.runs.stores import LocalStore
from srlib.runs.watching import LiveCurves
from srlib.runs.workers import LocalExecutor, worker_count

OTHER_JOB_STEPS = 10  # what a job without steps counts for in the progress bar


def default_executor(out: Path, exclusive: bool = False) -> Executor:
    if not slurm_partition():
        return LocalExecutor(worker_count())
    from srlib.runs.slurm import SlurmExecutor

    return SlurmExecutor(slurm_partition(), out / "slurm", exclusive)


def run_jobs(jobs: list[Job], store: LocalStore, executor: Executor) -> None:
    """Start each job once its subject is trained. If one raises, the others finish before it is raised here."""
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
                    running[executor.submit(store.perform, waiting.pop(job.key))] = job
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
