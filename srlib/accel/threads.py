"""Keeping torch's threads from spinning while another program needs a core.

Between operations, OpenMP's threads spin for some milliseconds. That is fastest on a quiet machine. On a busy one, a
thread spins on the core that its partner is waiting for, and the work takes many times as long as on one thread.
OMP_WAIT_POLICY would stop that, but it is read once, as torch loads, and it slows a quiet machine. However, GNU OpenMP
also stops spinning for as long as it manages more threads than there are cores, and those threads may be asleep.

This does not reach the gradients of a conv's weights, where oneDNN spins at barriers of its own.
"""

import ctypes
import os
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import torch

GLANCE_SECONDS = 0.05
CROWDED_SHARE = 0.15  # of the time, spent waiting for a core
QUIET_GLANCES = 4  # in a row, before the threads may spin again


@contextmanager
def sharing_cores() -> Iterator[None]:
    """The number of threads that compute stays as it is, and so does every result."""
    if torch.get_num_threads() == 1 or not hasattr(os, "sched_getaffinity"):  # the watch needs Linux
        yield
        return
    done = threading.Event()
    threading.Thread(target=_watch, args=(done,), daemon=True).start()
    try:
        yield
    finally:
        done.set()


def _watch(done: threading.Event) -> None:
    while not done.is_set():
        if _is_crowded(done):
            with _idle_team():
                while any(_is_crowded(done) for _ in range(QUIET_GLANCES)):
                    pass


@contextmanager
def _idle_team() -> Iterator[None]:
    """A team for every core, given nothing to do. It lasts as long as the thread that called it together."""
    process = ctypes.CDLL(None)
    with ThreadPoolExecutor(1) as caller:
        if hasattr(process, "GOMP_parallel"):
            caller.submit(process.GOMP_parallel, process.getpid, None, len(os.sched_getaffinity(0)) + 1, 0).result()
        yield


def _is_crowded(done: threading.Event) -> bool:
    """Whether our threads queue for a core during the next glance."""
    started, before = time.monotonic(), _seconds_queued()
    if done.wait(GLANCE_SECONDS):
        return False
    return _seconds_queued() - before > CROWDED_SHARE * (time.monotonic() - started)


def _seconds_queued() -> float:
    nanoseconds = 0
    for file in Path("/proc/self/task").glob("*/schedstat"):
        with suppress(OSError):  # that thread has just ended
            nanoseconds += int(file.read_text().split()[1])
    return nanoseconds / 1e9
