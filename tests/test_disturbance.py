"""Timings on a machine that other programs use."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import psutil
import pytest

from srlib.runs import disturbance
from srlib.study.notebook import Study


@pytest.fixture
def take_timing(tmp_path, monkeypatch):
    """Runs a study's timing, where each look at the machine gets the next answer. Gives its record and its attempts."""
    monkeypatch.setenv("SRLIB_OUT", str(tmp_path))
    monkeypatch.setattr(disturbance, "GLANCE_SECONDS", 0.05)
    log = str(tmp_path / "log")

    def timing():
        with open(log, "a") as file:  # noqa: PTH123
            file.write(".")
            return pd.DataFrame({"attempt": [file.tell()]})

    def take(*busy):
        answers = list(busy)
        monkeypatch.setattr(disturbance.OtherPrograms, "have_disturbed", lambda self: answers.pop(0))
        study = Study("99", "smoke")
        job = study.calculate(timing, {"": ()}, alone=True).jobs[""]
        with ThreadPoolExecutor(1) as here:
            study.run(here)
            study.run(here)  # as a later round does, which must find the same numbers
        record = study.store.record(job)
        assert not answers
        return record.get("disturbed", False), record["rows"]["attempt"][0]

    return take


def test_a_disturbed_timing_is_repeated(take_timing):
    assert take_timing(True, False, False) == (False, 2)
    assert take_timing() == (False, 2)


def test_one_that_stays_disturbed_is_marked_and_the_next_study_takes_it_again(take_timing):
    assert take_timing(True, False, True, False, True) == (True, 3)
    assert take_timing(False) == (False, 4)


def test_no_attempt_is_wasted_while_the_machine_stays_busy(take_timing):
    assert take_timing(True, True) == (True, 1)


@pytest.mark.skipif(sys.platform != "linux", reason="pins a process to a core")
def test_a_busy_program_on_our_core_is_noticed():
    process = psutil.Process()
    cores = process.cpu_affinity()
    process.cpu_affinity(cores[:1])
    try:
        # Its parent ends at once, so that it is no child of ours. It stops by itself.
        spin = "import os, time\nend = time.time() + 1.2\nif not os.fork():\n  while time.time() < end: pass"
        subprocess.run([sys.executable, "-S", "-c", spin], check=True)
        others = disturbance.OtherPrograms()
        time.sleep(1.2)
        assert others.have_disturbed()
    finally:
        process.cpu_affinity(cores)


def test_our_own_work_disturbs_nothing(monkeypatch):
    idle = psutil.cpu_times(percpu=True)
    ours = psutil.cpu_times()._make(0.0 for _ in idle[0])
    monkeypatch.setattr(
        psutil, "cpu_times", lambda percpu: [ours._replace(user=time.process_time() / len(idle))] * len(idle)
    )
    others, started = disturbance.OtherPrograms(), time.process_time()
    while time.process_time() < started + 0.3:
        pass
    assert others._seconds() - others.before < 0.05
