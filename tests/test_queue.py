"""Several notebooks' jobs in one queue, and the notebooks in one kernel."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import nbformat
import pytest

from srlib.commands import runner
from srlib.errors import SrlibError
from srlib.runs.executors import JobQueue
from srlib.storage import CHECKOUT


@dataclass(frozen=True)
class Errand:
    key: str
    parents: tuple = ()
    alone: bool = False
    spec_key = spec = property(lambda self: self.key)


@dataclass
class Log:
    """Stands for a store. It notes when each job begins and ends."""

    events: list = field(default_factory=list)
    taken: set = field(default_factory=set)

    def perform(self, job):
        self.events.append(f"begin {job.key}")
        time.sleep(0.02)
        self.events.append(f"end {job.key}")
        if job.key == "broken":
            raise SrlibError("it broke")


def work_off(queue, jobs):
    while not queue.is_through(jobs):
        queue.work()


def test_a_job_that_two_studies_ask_for_is_done_once_and_before_its_children():
    log, shared = Log(), Errand("shared")
    first, second = [shared, Errand("a", (shared,))], [shared, Errand("b", (shared,))]
    with ThreadPoolExecutor(2) as workers, JobQueue(workers) as queue:
        queue.add(first, log, 0)
        queue.add(second, log, 1)
        work_off(queue, first + second)
    assert log.events[:2] == ["begin shared", "end shared"]
    assert sorted(log.events[2:]) == ["begin a", "begin b", "end a", "end b"]


def test_a_network_is_finished_before_the_next_is_begun():
    class OneWorker(JobQueue):
        def _has_room(self, executor, beside):
            return not self._running

    log, first, second = Log(), Errand("first"), Errand("second")
    jobs = [first, second, Errand("first's scores", (first,)), Errand("second's scores", (second,))]
    with ThreadPoolExecutor(1) as worker, OneWorker(worker) as queue:
        queue.add(jobs, log)
        work_off(queue, jobs)
    assert log.events[::2] == ["begin first", "begin first's scores", "begin second", "begin second's scores"]


def test_a_timing_overlaps_no_other_studys_job():
    log, short = Log(), Errand("parent")
    first, second = [short, Errand("timing", (short,), alone=True)], [Errand(str(number)) for number in range(6)]
    with ThreadPoolExecutor(2) as workers, JobQueue(workers) as queue:
        queue.add(first, log, 0)
        queue.add(second, log, 1)
        work_off(queue, first + second)
    place = log.events.index("begin timing")
    assert log.events[place + 1] == "end timing"
    assert 2 * sum(event.startswith("end") for event in log.events[:place]) == place


def test_a_failure_stops_what_rests_on_it_and_nothing_else():
    log, broken = Log(), Errand("broken")
    child = Errand("child", (broken,))
    failing, sound = [broken, child, Errand("grandchild", (child,))], [Errand("other")]
    with ThreadPoolExecutor(1) as workers, JobQueue(workers) as queue:
        queue.add(failing, log, 0)
        queue.add(sound, log, 1)
        work_off(queue, sound)
        with pytest.raises(SrlibError, match="it broke"):
            work_off(queue, failing)
    assert log.events == ["begin broken", "end broken", "begin other", "end other"]


def test_notebooks_share_a_kernel_but_no_names_and_one_failure_spares_the_rest(tmp_path, monkeypatch):
    monkeypatch.setenv("SRLIB_OUT", str(tmp_path))
    metadata = nbformat.read(CHECKOUT / "notebooks" / "00_start_here.ipynb", 4).metadata
    note = "assert 'secret' not in dir()\nsecret = Path(f'{study.name}.pid').write_text(str(os.getpid()))"
    notebooks = {}
    for name, last_cell in (("97_first", note), ("98_broken", "1 / 0"), ("99_last", note)):
        sources = {
            "imports": "import os\nfrom pathlib import Path\nfrom srlib.study import Study",
            "parameters": "profile = None\ncompute = False",
            "plan": f"study = Study({name!r}, profile, compute=compute)",
            "run": "study.run()",
            "analysis": last_cell,
        }
        cells = [nbformat.v4.new_code_cell(source, metadata={"tags": [tag]}) for tag, source in sources.items()]
        nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=metadata), tmp_path / f"{name}.ipynb")
        notebooks[tmp_path / f"{name}.ipynb"] = {}
    with pytest.raises(SrlibError, match=r"98_broken\.ipynb failed in cell 5"):
        runner.reproduce(notebooks, "smoke", dry_run=False)
    assert (tmp_path / "97_first.pid").read_text() == (tmp_path / "99_last.pid").read_text()
