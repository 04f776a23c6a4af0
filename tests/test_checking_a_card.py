"""The self-check, the `check` command, and cards that torch cannot use."""

import subprocess
import sys

import pytest
import simulated_card
import torch
from conftest import on_the_card

from srlib.accel import fused, self_check
from srlib.commands import check
from srlib.devices import default_device
from srlib.engine import gpu_trial
from srlib.runs import records
from srlib.runs.jobs import Calculation, Snapshot
from srlib.runs.places import worker_count

PASSED = {"fused": "matches", "graph": "matches"}


@pytest.fixture
def unchecked(simulate, monkeypatch, tmp_path):
    """A T4 of which nothing is known yet."""
    monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path)
    with simulate("T4") as card:
        self_check._known.cache_clear()
        yield card


def answer_with(monkeypatch, program):
    """Put this program in the place of the trial, and give the list of its runs."""
    run, runs = subprocess.run, []

    def instead(command, **options):
        if "srlib.engine.gpu_trial" not in command:
            return run(command, **options)
        runs.append(command)
        return run([sys.executable, "-S", "-c", program], **options)

    monkeypatch.setattr(subprocess, "run", instead)
    return runs


@pytest.mark.slow
def test_a_card_is_checked_in_a_process_of_its_own_and_records_say_how_it_went(unchecked, monkeypatch, tmp_path):
    for name, value in on_the_card("T4", tmp_path).items():
        monkeypatch.setenv(name, value)
    monkeypatch.syspath_prepend(simulated_card.__file__.replace("simulated_card.py", "on_the_card"))
    assert records.environment()["self-check"] == "fused: matches; graph: matches"
    assert records.environment()["hardware"] == "simulated T4, fast path" and not unchecked.counts


def test_the_outcome_is_kept_for_one_card_and_one_torch(unchecked, monkeypatch):
    def in_a_new_session():
        self_check._known.cache_clear()
        return self_check.findings(unchecked.device)

    runs = answer_with(monkeypatch, "print('fused: matches\\ngraph: matches')")
    assert in_a_new_session() == in_a_new_session() == PASSED and len(runs) == 1
    unchecked.model = "L4"
    assert in_a_new_session() == PASSED and len(runs) == 2
    monkeypatch.setattr(torch, "__version__", "9.9")
    assert in_a_new_session() == PASSED and len(runs) == 3


def test_a_crash_fails_only_the_parts_that_are_left_and_is_not_kept(unchecked, monkeypatch):
    runs = answer_with(monkeypatch, "print('fused: matches'); raise SystemExit('stopped')")
    assert self_check.has_passed("fused", unchecked.device) and not self_check.has_passed("graph", unchecked.device)
    assert "status 1 stopped" in self_check.check(unchecked.device)["graph"] and len(runs) == 2


def test_the_trial_finds_a_wrong_kernel_and_a_graph_that_does_nothing(simulate, monkeypatch):
    kernel = fused._kernel
    monkeypatch.setattr(fused, "_kernel", lambda name, count: kernel(name.replace("activated", "added"), count))
    monkeypatch.setattr(simulated_card.Graph, "replay", lambda graph: None)
    with simulate("H100") as card:
        found = dict(gpu_trial.try_parts(card.device))
    assert "gradients differ" in found["fused"] and "differ" in found["graph"]


def test_a_timings_key_covers_the_switch(simulate, monkeypatch):
    with simulate("T4"):
        fast = Calculation(Snapshot(dict), {}, alone=True).key
        monkeypatch.setenv("SRLIB_GPU_FAST", "0")
        assert Calculation(Snapshot(dict), {}, alone=True).key != fast


@pytest.fixture
def checked(monkeypatch, capsys):
    """What `check` prints, with this answer from nvidia-smi, and without its timings."""
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(check, "_seconds", lambda work, warm_up: 1.0)
    monkeypatch.setattr(check.shutil, "which", lambda name: name)

    def printed(answer):
        run = subprocess.run

        def instead(command, **options):
            return (
                subprocess.CompletedProcess(command, 0, answer, "")
                if "nvidia-smi" in command
                else run(command, **options)
            )

        monkeypatch.setattr(subprocess, "run", instead)
        assert check.main([]) == 0
        return capsys.readouterr().out

    return printed


def test_a_card_that_is_too_old_for_the_wheel_leaves_the_cpu_path_alone_and_is_explained(simulate, checked):
    workers = worker_count()
    with simulate("V100") as card:
        assert default_device().type == "cpu" and worker_count() == workers
        words = checked("Tesla V100-SXM2-16GB, 16384 MiB, 580.65.06, 7.0\n")
    assert "and not for 7.0" in words and "whl/cu126" in words and "steps a second" in words and not card.counts


@pytest.mark.parametrize(("driver", "remedy"), [("535.183.01", "whl/cu126"), ("515.43", "update NVIDIA's driver")])
def test_a_driver_that_is_too_old_leaves_the_cpu_path_alone_and_is_explained(driver, remedy, checked, monkeypatch):
    workers = worker_count()
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert worker_count() == workers
    words = checked(f"Tesla T4, 15360 MiB, {driver}, 7.5\n")
    assert f"does not start with driver {driver}" in words and remedy in words
