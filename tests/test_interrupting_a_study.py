"""An interrupt reaches a study's whole process group: from a real kernel's manager, or as from a terminal."""

import os
import signal
import subprocess
import sys
import time

import nbformat
import psutil
import pytest
from jupyter_client.manager import start_new_kernel

from srlib.runs.interruption import HOW_TO_GO_ON
from srlib.weights.checkpoints import load_checkpoint

# Two endless trainings, which log each step that they begin, and a probe that would take an hour.
PLAN = """
import multiprocessing, os, time, torch
from dataclasses import replace
from srlib.runs.workers import LocalExecutor
from srlib.networks import Bicubic
from srlib.study.experiments import Arm
from srlib.study.notebook import Study
from srlib.study.profiles import SMOKE

class Logging(torch.nn.PixelShuffle):
    def forward(self, maps):
        if maps.requires_grad and len(maps) == 5 and multiprocessing.parent_process():
            with open(f"{os.environ['SRLIB_OUT']}/{os.getpid()}.steps", "a") as log:
                log.write(".")
            time.sleep(0.2)
        return super().forward(maps)

def slow(network, pair):
    open(f"{os.environ['SRLIB_OUT']}/probing", "w").close()
    time.sleep(3600)

study = Study("99", replace(SMOKE, metrics=("psnr",), recipe=SMOKE.recipe.sized(10**6, 1, batch=5)))
study.score({"": Arm(lambda: torch.nn.Sequential(torch.nn.Conv2d(3, 48, 1), Logging(4)))}, on=SMOKE.tests)
"""
RUN = """
study.measure({"": Arm(Bicubic, 0)}, slow, on=SMOKE.tests, seeds=1)
with LocalExecutor(3) as workers:
    study.run(workers)
"""
AS_IN_A_TERMINAL = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"


@pytest.fixture
def out(tmp_path, monkeypatch):
    monkeypatch.setenv("SRLIB_OUT", str(tmp_path))
    return tmp_path


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def steps_begun(out):
    return sorted(log.stat().st_size for log in out.glob("*.steps"))


def steps_saved(out):
    return sorted(load_checkpoint(file)["progress"]["step"] for file in out.glob("smoke/runs/*/checkpoint"))


def all_at_work(out):
    return len(steps_begun(out)) == 2 and min(steps_begun(out)) > 2 and (out / "probing").exists()


def workers_left(out):
    return [log for log in out.glob("*.steps") if is_running(int(log.stem))]


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_jupyters_interrupt_saves_every_worker_at_its_step_and_shows_one_line(out):
    with (out / "stderr").open("w") as stderr:
        manager, client = start_new_kernel(stderr=stderr)
    try:
        client.kernel_info(reply=True)  # reads past the spare replies that a slow start leaves
        client.execute(PLAN + RUN)
        wait_until(lambda: all_at_work(out))
        manager.interrupt_kernel()
        reply = client.get_shell_msg(timeout=10)["content"]
        assert reply["traceback"] == [HOW_TO_GO_ON]
        assert steps_saved(out) == steps_begun(out) and not workers_left(out)
        assert "Traceback" not in (out / "stderr").read_text()
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


@pytest.fixture
def start():
    started = []

    def in_a_group_of_its_own(code):
        command = [sys.executable, "-c", code]
        started.append(subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True))
        return started[-1]

    yield in_a_group_of_its_own
    for process in started:
        process.kill()


def script(out):
    (out / "script.py").write_text(AS_IN_A_TERMINAL + PLAN + RUN)
    return f"import runpy; runpy.run_path({str(out / 'script.py')!r}, run_name='__main__')"


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_the_process_group_saves_every_worker_at_its_step(number, out, start):
    running = start(script(out))
    wait_until(lambda: all_at_work(out))
    os.killpg(running.pid, number)
    said = running.communicate(timeout=10)[1]
    assert steps_saved(out) == steps_begun(out) and not workers_left(out)
    if number == signal.SIGINT:
        assert said.splitlines()[-1] == HOW_TO_GO_ON and said.count("KeyboardInterrupt") == 1


@pytest.mark.slow
def test_workers_that_are_still_starting_end_in_silence(out, start):
    def workers():
        return [one for one in psutil.Process(running.pid).children() if "LokyProcess" in " ".join(one.cmdline())]

    running = start(script(out))
    wait_until(lambda: len(workers()) == 3)
    time.sleep(0.3)
    os.killpg(running.pid, signal.SIGINT)
    said = running.communicate(timeout=10)[1]
    assert said.splitlines()[-1] == HOW_TO_GO_ON and said.count("KeyboardInterrupt") == 1


@pytest.mark.slow
def test_reproduce_sh_ends_only_once_its_workers_have_saved(out, start):
    sources = {"parameters": "profile = compute = None", "plan": PLAN, "run": RUN}
    cells = [nbformat.v4.new_code_cell(source, metadata={"tags": [tag]}) for tag, source in sources.items()]
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), out / "99_endless.ipynb")
    running = start(
        "import pathlib; from srlib.commands import reproduce\n"
        f"reproduce.NOTEBOOKS = pathlib.Path({str(out)!r}); reproduce.main(['--profile', 'smoke'])"
    )
    wait_until(lambda: all_at_work(out))
    os.killpg(running.pid, signal.SIGINT)
    assert running.wait(timeout=10) == 130
    assert steps_saved(out) == steps_begun(out) and not workers_left(out)
    said = running.communicate(timeout=10)[1]
    assert "the same command goes on" in said.splitlines()[-1] and "Traceback" not in said
