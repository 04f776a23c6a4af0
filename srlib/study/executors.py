"""Fan-out. Jobs go to any `concurrent.futures.Executor`; the default has a process for each core or GPU."""

import os
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from queue import SimpleQueue
from typing import Any

import loky
import torch
from tqdm import tqdm

from srlib.devices import default_device
from srlib.engine import gpu
from srlib.study.jobs import Job, Training
from srlib.study.stores import LocalStore

BYTES_PER_WORKER = 3 * 2**30
GPU_BYTES_PER_WORKER = 16 * 2**30
OTHER_JOB_STEPS = 10  # what a job without steps counts for in the progress bar


def worker_count() -> int:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    workers, cards = max(min(loky.cpu_count(), memory // BYTES_PER_WORKER), 1), torch.cuda.device_count()
    if cards and gpu.is_fast(default_device()):  # one run leaves most of a large card idle
        fit = min(torch.cuda.get_device_properties(card).total_memory for card in range(cards)) // GPU_BYTES_PER_WORKER
        return cards * max(min(fit, workers // cards), 1)
    return cards or workers


class LocalExecutor(ThreadPoolExecutor):
    """One loky process for each place, a core or a GPU. Loky can run classes and functions from notebook cells.

    A CPU worker has one thread: small runs gain little from more, and results then do not depend on the cores.
    """

    def __init__(self, workers: int) -> None:
        super().__init__(workers)
        self._processes = [_process_at(place) for place in range(workers)]
        self._free: SimpleQueue[int] = SimpleQueue()
        for place in range(workers):
            self._free.put(place)

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        def in_a_free_process() -> Any:
            place = self._free.get()
            try:
                return self._processes[place].submit(function, *args, **kwargs).result()
            except loky.BrokenProcessPool:  # killed, for memory perhaps: the other jobs get a new one
                self._processes[place] = _process_at(place)
                raise
            finally:
                self._free.put(place)

        return super().submit(in_a_free_process)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = True) -> None:
        """Stops at once, so that an interrupt does not wait for a training. Checkpoints keep the work."""
        super().shutdown(wait=False, cancel_futures=True)
        for process in self._processes:
            process.shutdown(kill_workers=True)


def run_jobs(jobs: list[Job], store: LocalStore, executor: Executor) -> None:
    """Start each job once its subject is trained. If one raises, the others finish before it is raised here."""
    waiting = {job.key: job for job in jobs}
    running: dict[Future[None], Job] = {}
    unfinished, errors = set(waiting), []
    sizes = {job.key: job.stage.steps if isinstance(job, Training) else OTHER_JOB_STEPS for job in jobs}
    layout = "{desc}: {percentage:3.0f}%|{bar:30}| {elapsed} gone, {remaining} left"
    with tqdm(desc=f"{len(jobs)} jobs", total=sum(sizes.values()), bar_format=layout, smoothing=0) as bar:
        while True:
            for job in sorted(waiting.values(), key=lambda job: -sizes[job.key]):
                if not any(subject.key in unfinished for subject in job.lineage[-1:]):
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
            done = sum(size for key, size in sizes.items() if key not in unfinished)
            bar.update(max(done + sum(map(store.steps_done, running.values())) - bar.n, 0))
    if errors:
        raise errors[0]


def _process_at(place: int) -> loky.ProcessPoolExecutor:
    return loky.ProcessPoolExecutor(1, initializer=_settle, initargs=(place,))


def _settle(place: int) -> None:
    # Loky would take the loaded metrics for a leak, and restart the worker to be rid of them.
    loky.process_executor._MAX_MEMORY_LEAK_SIZE = BYTES_PER_WORKER
    if torch.cuda.is_available():
        torch.cuda.set_device(place % torch.cuda.device_count())
    else:
        torch.set_num_threads(1)
