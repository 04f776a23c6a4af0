"""Worker processes on this machine, one for each core or GPU."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent import futures
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from multiprocessing import resource_tracker
from queue import SimpleQueue
from typing import Any

import loky
import torch
from tqdm import tqdm

from srlib.accel import gpu
from srlib.devices import default_device, memory_bytes
from srlib.errors import SrlibError
from srlib.runs.interruption import say_how_to_go_on

SECONDS_TO_SAVE = 60  # for the step under way; a worker ends as soon as it has saved
BYTES_PER_WORKER = 3 * 2**30
GPU_BYTES_PER_WORKER = 16 * 2**30


def worker_count() -> int:
    workers, cards = max(min(loky.cpu_count(), memory_bytes() // BYTES_PER_WORKER), 1), torch.cuda.device_count()
    if cards and gpu.is_fast(default_device()):  # one run leaves most of a large card idle
        fit = min(torch.cuda.get_device_properties(card).total_memory for card in range(cards)) // GPU_BYTES_PER_WORKER
        return cards * max(min(fit, workers // cards), 1)
    return cards or workers


def side_by_side(runs: int) -> "LocalExecutor":
    """An executor for a few long runs, which share out the GPUs, or else the cores."""
    workers = min(runs, torch.cuda.device_count() or max(memory_bytes() // BYTES_PER_WORKER, 1))
    return LocalExecutor(workers, threads=max(loky.cpu_count() // workers, 1))


class LocalExecutor(ThreadPoolExecutor):
    """One loky process for each place, a core or a GPU. Loky can run classes and functions from notebook cells.

    A CPU worker has one thread by default: small runs gain little from more, and results do not depend on the cores.
    """

    def __init__(self, workers: int, threads: int = 1) -> None:
        super().__init__(workers)
        self._torch_threads = threads
        self._lock, self._closed = threading.Lock(), False  # so that no job starts unseen during the shutdown
        self._busy: dict[int, Future[Any]] = {}  # the last job of each process id
        self._processes = [self._process_at(place) for place in range(workers)]
        self._free: SimpleQueue[int] = SimpleQueue()
        for place in range(workers):
            self._free.put(place)

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        def in_a_free_process() -> Any:
            place = self._free.get()
            try:
                process = self._processes[place]
                with self._while_open():
                    _deafen_new_processes()
                    starting = process.submit(os.getpid)
                pid = starting.result()
                with self._while_open():
                    self._busy[pid] = running = process.submit(function, *args, **kwargs)
                return running.result()
            except loky.process_executor.TerminatedWorkerError:  # the other jobs get a new one
                self._processes[place] = self._process_at(place)
                raise SrlibError("a worker was killed, perhaps for want of memory; run again to go on") from None
            finally:
                self._free.put(place)

        return super().submit(in_a_free_process)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = True) -> None:
        """An interrupt does not wait for a training to end, only for it to save."""
        super().shutdown(wait=False, cancel_futures=True)
        with self._lock:
            self._closed = True
            busy = {pid: running for pid, running in self._busy.items() if not running.done()}
        try:
            for pid in busy:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGTERM)
            futures.wait(busy.values(), SECONDS_TO_SAVE)
        finally:  # a second interrupt ends the wait
            for process in self._processes:
                process.shutdown(kill_workers=True)

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        self.shutdown()
        say_how_to_go_on(error)

    @contextmanager
    def _while_open(self) -> Iterator[None]:
        with self._lock:
            if self._closed:
                raise futures.CancelledError
            yield

    def _process_at(self, place: int) -> loky.ProcessPoolExecutor:
        return loky.ProcessPoolExecutor(1, initializer=_settle, initargs=(place, self._torch_threads, os.getpid()))


def _deafen_new_processes() -> None:
    """Until `_settle`, Ctrl-C would end a starting worker with a traceback. It inherits this thread's signal mask."""
    if os.name == "posix":
        resource_tracker.ensure_running()  # whose own start would undo the mask
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])


def _settle(place: int, threads: int, parent: int) -> None:
    # Loky would take the loaded metrics for a leak, and restart the worker to be rid of them.
    loky.process_executor._MAX_MEMORY_LEAK_SIZE = BYTES_PER_WORKER
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the parent too, which stops its workers
    tqdm.set_lock(threading.RLock())  # its own is a semaphore, which a stopped worker would leak with a warning
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    if torch.cuda.is_available():
        torch.cuda.set_device(place % torch.cuda.device_count())
    else:
        torch.set_num_threads(threads)


def _end_with(parent: int) -> None:
    """A parent that is killed cannot stop its workers, and they would hold their runs' locks."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os.kill(os.getpid(), signal.SIGTERM)
