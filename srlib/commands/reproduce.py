"""The command line of `reproduce.sh`. It needs the standard library alone, so names are checked before set-up."""

import argparse
import ast
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from srlib.commands.address import set_address
from srlib.commands.cli import guarded
from srlib.commands.environment import environment_with
from srlib.commands.lab import open_lab
from srlib.errors import SrlibError, require_choice
from srlib.storage import CHECKOUT
from srlib.study.profiles import PROFILES

NOTEBOOKS = CHECKOUT / "notebooks"
COMMANDS = ("check", "test", "lab", "publish", "address")
SIDE_BY_SIDE = ("--numprocesses=logical", "--maxprocesses=4", "--dist=loadfile")  # each takes up to 3 GB
USAGE = """./reproduce.sh [--profile P] [--dry-run] [--slurm PARTITION] [-p NAME VALUE] [NOTEBOOK...]
       ./reproduce.sh check                                 what this machine has, and whether its GPU works
       ./reproduce.sh test [--slow]                         lint, types, pytest and nbval
       ./reproduce.sh lab                                   open JupyterLab
       ./reproduce.sh publish [--profile P] [NOTEBOOK...]   copy the records to results/P, and show them in notebooks/
       ./reproduce.sh address URL                           point every link and Colab badge at this repository"""


def main(argv: Sequence[str]) -> int:
    command, rest = (argv[0], argv[1:]) if argv and argv[0] in COMMANDS else ("run", argv)
    parser = argparse.ArgumentParser("reproduce.sh", USAGE, "Train, and write every table and figure to out/P/.")
    if command == "lab":
        open_lab(rest)
    if command == "check":
        _go_on_with_the_packages(argv)
        from srlib.commands import check

        return check.main(rest)
    if command == "address":
        parser.add_argument("url", metavar="URL", help="where the repository can be cloned from")
        print(set_address(parser.parse_args(rest).url))
        return 0
    if command == "test":
        parser.add_argument("--slow", action="store_true", help="also the longer checks")
        slow = parser.parse_args(rest).slow
        return _test(environment_with("test"), slow)
    parser.add_argument("--profile", default="quick", metavar="P", help=f"{', '.join(PROFILES)}; default quick")
    parser.add_argument("--slurm", metavar="PARTITION", help="run the jobs on this Slurm partition")
    parser.add_argument("notebooks", nargs="*", metavar="NOTEBOOK", help="by name or number, in order; default all")
    if command == "run":
        parser.add_argument("--dry-run", action="store_true", help="list what is still to do, and its cost")
        parser.add_argument(
            "-p",
            nargs=2,
            action="append",
            default=[],
            metavar=("NAME", "VALUE"),
            help="set a notebook's parameter",
        )
    options = parser.parse_intermixed_args(rest)
    require_choice("profile", options.profile, PROFILES)
    if options.slurm:
        os.environ["SRLIB_SLURM"] = options.slurm
    notebooks = _choose_notebooks(options.notebooks)
    parameters = _share_out(dict(getattr(options, "p", [])), notebooks)
    _go_on_with_the_packages(argv)

    from tqdm import tqdm

    from srlib.commands import publishing, runner

    tqdm.set_lock(threading.RLock())  # its own is a semaphore, which `_stop` would leak with a warning
    os.environ.setdefault("PYTHONWARNINGS", "ignore:resource_tracker")  # loky's tracker frees the workers' semaphores
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _stop if command == "publish" else _unwind)
    try:
        if command == "publish":
            publishing.publish(sorted(notebooks), options.profile)
        else:
            runner.reproduce(parameters, options.profile, options.dry_run)
    except KeyboardInterrupt as interrupt:
        _stop(interrupt.args[0] if interrupt.args else signal.SIGINT)
    return 0


def _go_on_with_the_packages(argv: Sequence[str]) -> None:
    """Returns if this Python has them. Otherwise the command starts again in one that does."""
    if (python := environment_with("notebooks")) != sys.executable:
        os.execv(python, [python, "-P", "-m", "srlib.commands.reproduce", *argv])


def _unwind(number: int, _: object) -> None:
    """On the way out, our own workers save their steps, and our Slurm jobs are cancelled."""
    raise KeyboardInterrupt(number)


def _stop(number: int, _: object = None) -> None:
    """Stop a notebook's kernel, and leave without unwinding papermill's event loop, which would print a traceback."""
    import psutil

    from srlib.runs.workers import SECONDS_TO_SAVE

    workers = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):  # it has just ended
            if process.ppid() == os.getpid():  # a kernel stops its workers or its Slurm jobs, and ends when we do
                process.send_signal(signal.SIGINT)
            elif any("LokyProcess" in word for word in process.cmdline()):
                workers.append(process)
    psutil.wait_procs(workers, SECONDS_TO_SAVE)
    time.sleep(1)
    print("\nreproduce.sh: interrupted; the same command goes on from what was saved", file=sys.stderr, flush=True)
    os._exit(128 + number)


def _choose_notebooks(names: Sequence[str]) -> list[Path]:
    known = {path.stem: path for path in sorted(NOTEBOOKS.glob("*.ipynb"))}
    by_number = {stem.partition("_")[0]: stem for stem in known}
    stems = [by_number.get(name.zfill(2), Path(name).name.removesuffix(".ipynb")) for name in names]
    for stem in stems:
        require_choice("notebook", stem, known)
    return [known[stem] for stem in dict.fromkeys(stems or known)]


def _share_out(given: dict[str, str], notebooks: list[Path]) -> dict[Path, dict[str, Any]]:
    """Each notebook gets the parameters that it declares. Papermill would only warn of an unknown one."""
    declared = {path: _parameter_names(path) - {"profile", "compute"} for path in notebooks}
    for name in given:
        require_choice("parameter", name, sorted(set().union(*declared.values())))
    if "images" in given:  # a notebook runs in its own folder
        given = given | {"images": str(Path(given["images"]).expanduser().absolute())}
    return {path: {name: _value(text) for name, text in given.items() if name in declared[path]} for path in notebooks}


def _parameter_names(notebook: Path) -> set[str]:
    for cell in json.loads(notebook.read_bytes())["cells"]:
        if "parameters" in cell["metadata"].get("tags", []):
            nodes = ast.walk(ast.parse("".join(cell["source"])))
            return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    raise SrlibError(f"{notebook.name} has no cell tagged `parameters`")


def _value(text: str) -> Any:
    """A Python literal, with true and false in any case; anything else is a string."""
    try:
        return ast.literal_eval(text.capitalize() if text.lower() in ("true", "false", "none") else text)
    except (ValueError, SyntaxError):
        return text


def _test(python: str, slow: bool) -> int:
    markers = "not slurm" if slow else "not slow and not slurm"
    with tempfile.TemporaryDirectory() as out:
        for check, variables in (
            (["ruff", "check", "."], {}),
            (["ruff", "format", "--check", "."], {}),
            (["mypy"], {}),
            (["pytest", "tests", "-m", markers, *SIDE_BY_SIDE], {"OMP_NUM_THREADS": "1"}),
            (
                ["pytest", "--nbval-lax", "--nbval-current-env", "notebooks"],
                {"SRLIB_PROFILE": "smoke", "SRLIB_OUT": out},
            ),
        ):
            print("==", *check, flush=True)
            if status := subprocess.call([python, "-m", *check], cwd=CHECKOUT, env=os.environ | variables):
                return status
    return 0


if __name__ == "__main__":
    sys.exit(guarded("reproduce.sh", lambda: main(sys.argv[1:])))
