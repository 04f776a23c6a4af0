"""Notebooks from outside: what each still needs, running them through papermill, and publishing their records."""

import io
import linecache
import logging
import shutil
import sys
import time
from contextlib import chdir, redirect_stdout
from pathlib import Path
from typing import Any

import nbformat
import papermill
from nbclient.exceptions import DeadKernelError

from srlib.data.sets import EMBEDDED
from srlib.devices import default_device, describe
from srlib.engine.workers import worker_count
from srlib.errors import SrlibError
from srlib.storage import replacing, require_writable
from srlib.study.costs import Costs, in_words
from srlib.study.executors import default_executor
from srlib.study.jobs import Job, Measurement, Training, slurm_partition
from srlib.study.notebook import Study
from srlib.study.profiles import out_folder, record_list, results_folder
from srlib.study.stores import LocalStore

START_UP_SECONDS = 8  # of a kernel, and again of its workers
WIDGET = "application/vnd.jupyter.widget-view+json"
Notebooks = dict[Path, dict[str, Any]]  # each one's parameters


def reproduce(notebooks: Notebooks, profile: str, dry_run: bool) -> None:
    started, out = time.monotonic(), out_folder(profile)
    if not dry_run:
        require_writable(out)
    if slurm_partition() and not dry_run:
        default_executor(out).shutdown()  # a mistyped partition fails here
    _announce({path: plan(path, profile, parameters) for path, parameters in notebooks.items()}, dry_run)
    if dry_run:
        return
    for path, parameters in notebooks.items():
        print(f"\n{path.stem}", flush=True)
        _execute(path, out / "notebooks" / path.name, parameters | {"profile": profile, "compute": True})
    print(f"\nDone in {in_words(time.monotonic() - started)}. Tables, figures and notebooks are in {out}")


def publish(notebooks: Notebooks, profile: str) -> None:
    """Put the records that these notebooks use in `results/<profile>/`, and refresh the notebooks' outputs."""
    store, results = LocalStore(out_folder(profile)), results_folder(profile)
    planned = {path: plan(path, profile, {}).planned for path in notebooks}
    if missing := store.missing(job for jobs in planned.values() for job in jobs):
        raise SrlibError(f"{len(missing)} jobs are not done: run ./reproduce.sh --profile {profile} first")
    for path, jobs in planned.items():
        records = {
            store.record_file(one) for job in jobs if _may_be_published(job, store) for one in (job, *job.lineage)
        }
        for record in records:
            with replacing(results / record.name) as aside:
                shutil.copyfile(record, aside)
        with replacing(record_list(profile, path.stem)) as aside:
            aside.write_text("".join(sorted(f"{record.name}\n" for record in records)))
    in_use = {results / name for listing in results.glob("*.txt") for name in listing.read_text().split()}
    for outdated in set(results.glob("*.json")) - in_use:
        outdated.unlink()
    for path in notebooks:
        notebook = _execute(path, None, {})
        notebook.metadata = {name: notebook.metadata[name] for name in ("kernelspec", "language_info")}
        for cell in notebook.cells:  # timings would change at every run
            cell.metadata = {"tags": cell.metadata["tags"]} if cell.metadata.get("tags") else {}
            if cell.cell_type == "code":  # a widget is nothing without its kernel
                cell.outputs = [output for output in cell.outputs if WIDGET not in output.get("data", {})]
        with replacing(path) as aside:
            nbformat.write(nbformat.from_dict(notebook), aside)
    print(f"{len(in_use)} records are in {results}")


def _may_be_published(job: Job, store: LocalStore) -> bool:
    """The benchmarks' images belong to their owners."""
    is_embedded = not isinstance(job, Measurement) or job.images.source in EMBEDDED
    return is_embedded or "png" not in store.record(job).get("rows", {})


def plan(path: Path, profile: str, parameters: dict[str, Any], compute: bool = True) -> Study:
    """Execute a notebook's cells up to the one tagged `run`, which trains nothing, and return its `study`."""
    from IPython.core.inputtransformer2 import TransformerManager

    names: dict[str, Any] = {"__name__": "__main__"}
    for number, cell in enumerate(nbformat.read(path, as_version=4).cells, 1):
        tags = cell.metadata.get("tags", [])
        if "run" in tags:
            break
        if cell.cell_type != "code":
            continue
        lines = TransformerManager().transform_cell(cell.source).splitlines(keepends=True)
        lines = [line.replace("get_ipython()", "None and _") for line in lines]  # magics plan nothing
        name = f"<{path.name}, cell {number}>"
        linecache.cache[name] = (0, None, lines, name)  # a probe's key needs its source
        try:
            with chdir(path.parent), redirect_stdout(io.StringIO()):
                exec(compile("".join(lines), name, "exec"), names)
        except Exception as error:
            raise _failure(path, number, cell.source, type(error).__name__, str(error)) from None
        if "parameters" in tags:
            names |= parameters | {"profile": profile, "compute": compute}
    if not isinstance(names.get("study"), Study):
        raise SrlibError(f"{path.name} makes no `study` before its cell tagged `run`")
    study = names["study"]
    while compute and not study.store.missing(study.planned) and study.advance():  # a search, as far as its records go
        pass
    return study


def _announce(studies: dict[Path, Study], list_runs: bool) -> None:
    first = next(iter(studies.values()))
    workers, cost, store = worker_count(), Costs(first.profile.search.repeats), LocalStore(first.out)
    print(f"{first.profile.scale}\non {describe(default_device())}, {workers} at a time\n", flush=True)
    counted: set[str] = set()
    total = 0.0
    for path, study in studies.items():
        jobs = [job for job in store.missing(study.planned) if job.spec_key not in counted]
        counted |= {job.spec_key for job in jobs}
        trainings = [job for job in jobs if isinstance(job, Training)]
        # A search's later rounds are not known yet. Each costs about what its last planned one does.
        later = [
            one
            for followed in study.followed
            for job in followed.last_round * followed.rounds_left
            for one in (job, *job.lineage)
            if not (isinstance(one, Training) and one.stage.elastic)
        ]
        seconds = sum(map(cost, jobs + later)) / min(workers, len(jobs) or 1) + START_UP_SECONDS * (1 + bool(jobs))
        total += seconds
        work = f"{len(trainings):3} trainings, {len(jobs) - len(trainings):3} other jobs"
        work += f", then about {len(later)} jobs in later rounds" * bool(later)
        print(f"{path.stem:28}{work}, about {in_words(seconds)}", flush=True)
        for job in trainings if list_runs else ():
            network = ", ".join(f"{name}={value}" for name, value in job.origin.description.items() if value)
            network = network.removeprefix("class=") + ", edge loss" * bool(job.stage.loss.edge)
            print(f"    stage {len(job.lineage) + 1}, seed {job.origin.seed}: {network} ({in_words(cost(job))})")
    print(f"\nAbout {in_words(total)} in all, not counting downloads.", flush=True)
    if slurm_partition():
        print(f"That is for this machine. The jobs go to the Slurm partition {slurm_partition()}.", flush=True)


def _execute(path: Path, output: Path | None, parameters: dict[str, Any]) -> Any:
    if output:
        output.parent.mkdir(parents=True, exist_ok=True)
    logging.getLogger("papermill").setLevel(logging.CRITICAL)
    try:
        return papermill.execute_notebook(
            path,
            output,
            parameters,
            cwd=path.parent,
            progress_bar=False,
            stderr_file=sys.stderr,
            coalesce_streams=True,
            extra_arguments=["--IPKernelApp.log_level=CRITICAL"],
        )
    except DeadKernelError:
        raise SrlibError(
            f"{path.name}: its kernel was killed, perhaps for want of memory; run again to go on"
        ) from None
    except OSError as error:  # papermill's copy of the notebook
        raise SrlibError(f"{output or path}: {error.strerror or error}") from None
    except papermill.PapermillExecutionError as error:
        number = error.cell_index + 1 - bool(parameters)  # papermill adds a cell for them
        raise _failure(path, number, error.source, error.ename, error.evalue, output) from None


def _failure(path: Path, number: int, source: str, kind: str, message: str, copy: Path | None = None) -> SrlibError:
    if kind in ("SrlibError", "Damaged", "OSError", "PermissionError"):  # a mistake in use, not in the cell
        return SrlibError(f"{path.name}: {message}")
    first_line = source.strip().partition("\n")[0]
    traceback = f"\nThe traceback is in {copy}" if copy else ""
    return SrlibError(f"{path.name} failed in cell {number} (`{first_line}`): {kind}: {message}{traceback}")
