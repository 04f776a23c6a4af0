"""The executor for a Slurm cluster. Slurm does the scheduling, and submitit the submitting and requeueing."""

import os
import shutil
import subprocess
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import submitit
import torch

from srlib.errors import SrlibError, require_choice
from srlib.runs.interruption import say_how_to_go_on
from srlib.runs.jobs import Job
from srlib.runs.needs import needs_a_gpu

QUEUED_AT_ONCE = 200
POLL_SECONDS = 2.0
JOB_NAME = "srlib"
# sbatch's own variables, such as SBATCH_TIMELIMIT and SBATCH_ACCOUNT, override and add to these.
REQUEST = {"job_name": JOB_NAME, "time": 60, "cpus_per_task": 1, "mem": "12G"}
GPU_VARIABLES = ("SBATCH_GRES", "SBATCH_GPUS")  # the beginnings of their names


class SlurmExecutor(ThreadPoolExecutor):
    """One Slurm job for each call, with a GPU if it needs one and the partition has any.

    Logs go to `folder`, which the nodes share. A job that is pre-empted or runs out of time is requeued.
    An `exclusive` one has a whole node, for timings.
    """

    def __init__(self, partition: str, folder: Path, exclusive: bool = False) -> None:
        if not shutil.which("sbatch"):
            raise SrlibError("there is no `sbatch` on the PATH: run this on a login node of the cluster")
        offers = [line.split() for line in _ask("sinfo", "--noheader", "--format=%R %G").splitlines()]
        require_choice("partition", partition, list(dict.fromkeys(name for name, _ in offers)))
        super().__init__(1 if exclusive else QUEUED_AT_ONCE)
        self._exclusive = exclusive
        self._slurm = submitit.SlurmExecutor(folder, max_num_timeout=10**6)
        self._slurm.update_parameters(partition=partition, **REQUEST)
        self._slurm.update_parameters(additional_parameters={"requeue": True})  # a cluster may not allow it unasked
        if exclusive:  # srun would otherwise bind the task to the one core that it asked for
            self._slurm.update_parameters(exclusive=True, srun_args=["--cpu-bind=none", "--whole"])
        self._has_gpus = any(name == partition and "gpu" in resources for name, resources in offers)
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._unfinished: set[str] = set()
        self._queue: set[str] = set()
        self._asked_at = 0.0

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return super().submit(self._see_through, _Call(partial(function, *args, **kwargs), self._exclusive), True)

    def submit_job(self, perform: Callable[[Job], None], job: Job) -> Future[None]:
        return super().submit(self._see_through, _Call(partial(perform, job), self._exclusive), needs_a_gpu(job))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = True) -> None:
        """Cancels the jobs that are left. A training saves when it is cancelled."""
        self._closed.set()
        super().shutdown(wait=False, cancel_futures=True)
        with self._lock:
            if self._unfinished:
                subprocess.run(["scancel", *self._unfinished], check=False)

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        self.shutdown()
        say_how_to_go_on(error)

    def _sbatch(self, call: "_Call", needs_gpu: bool) -> Any:
        if self._has_gpus and not needs_gpu:
            self._slurm.update_parameters(gres=None)
            asked = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith(GPU_VARIABLES)}
            try:
                with suppress(submitit.core.utils.FailedJobError):  # a partition may insist on a GPU
                    return self._slurm.submit(call)
            finally:
                os.environ.update(asked)
        self._slurm.update_parameters(gres="gpu:1" if self._has_gpus else None)
        return self._slurm.submit(call)

    def _see_through(self, call: "_Call", needs_gpu: bool) -> Any:
        with self._lock:
            if self._closed.is_set():
                return None
            try:
                job = self._sbatch(call, needs_gpu)
            except submitit.core.utils.FailedJobError as error:
                raise SrlibError(f"Slurm refused the job: {' '.join(str(error).split())}") from None
            self._unfinished.add(job.job_id)
            self._queue.add(job.job_id)
        # Submitit asks the accounting database, without which it would wait for a killed job for ever.
        while not job.paths.result_pickle.exists() and self._is_queued(job.job_id):
            if self._closed.wait(POLL_SECONDS / 4):
                return None
        with self._lock:
            self._unfinished.remove(job.job_id)
        if not (_appears(job.paths.result_pickle) and job.exception() is None):
            raise SrlibError(f"Slurm job {job.job_id} ended with no result; see {job.paths.stderr}")
        raised, value = job.result()
        if raised:
            raise raised
        return value

    def _is_queued(self, job_id: str) -> bool:
        """One question to the controller serves every waiting job."""
        with self._lock:
            if time.monotonic() - self._asked_at > POLL_SECONDS:
                with suppress(SrlibError):  # a busy controller is no reason to give up on its jobs
                    self._queue = set(_ask("squeue", "--me", f"--name={JOB_NAME}", "--noheader", "--format=%i").split())
                self._asked_at = time.monotonic()
            return job_id in self._queue


class _Call(submitit.helpers.Checkpointable):
    """Submitit requeues a `Checkpointable`. What it needs in order to go on is in the run's own checkpoint."""

    def __init__(self, function: Callable[[], Any], exclusive: bool) -> None:
        self.function, self.exclusive = function, exclusive

    def __call__(self) -> tuple[Exception | None, Any]:
        # One thread, as in a local worker, so that the scores are the same.
        torch.set_num_threads(torch.get_num_threads() if self.exclusive else 1)
        try:
            return None, self.function()
        except Exception as error:  # submitit would keep only its traceback's text
            traceback.print_exc()
            return error, None


def _appears(file: Path) -> bool:
    """Listing the folder makes a network file system show a file that another node has just written."""
    return file.name in {path.name for path in file.parent.iterdir()}


def _ask(*command: str) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SrlibError(f"Slurm does not answer: {' '.join(done.stderr.split())}")
    return done.stdout
