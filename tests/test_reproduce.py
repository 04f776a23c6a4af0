import os
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest

from srlib.commands import reproduce, runner
from srlib.commands.environment import environment_with, requirements
from srlib.errors import SrlibError
from srlib.storage import CHECKOUT

NOTEBOOKS = sorted((CHECKOUT / "notebooks").glob("*.ipynb"))


def reproduce_sh(*arguments, cwd, **variables):
    path = os.pathsep.join([sys.executable.rpartition("/")[0], os.environ["PATH"]])
    env = os.environ | {"PATH": path, "SRLIB_OUT": "my résultats"} | variables
    return subprocess.run([CHECKOUT / "reproduce.sh", *arguments], cwd=cwd, env=env, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--profile", "fast"], "unknown profile 'fast'"),
        (["03", "42"], "unknown notebook '42'"),
        (["07", "-p", "depths", "[1]"], "unknown parameter 'depths'"),
    ],
)
def test_names_are_checked_with_no_package_installed(arguments, message, tmp_path):
    command = [sys.executable, "-S", "-m", "srlib.commands.reproduce", *arguments]  # -S hides site-packages
    done = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True)
    assert done.returncode == 1
    assert message in done.stderr and len(done.stderr.splitlines()) == 1


def test_parameters_arrive_as_values():
    shared = reproduce._share_out({"depths": "[2, 3]", "seeds": "4", "images": "mine"}, NOTEBOOKS)
    assert shared[CHECKOUT / "notebooks/13_your_own_idea.ipynb"]["images"] == str(Path.cwd() / "mine")
    assert shared[CHECKOUT / "notebooks/06_amfsr_rrdb_compression.ipynb"] == {"depths": [2, 3], "seeds": 4}
    assert shared[CHECKOUT / "notebooks/00_start_here.ipynb"] == {"seeds": 4}
    assert [reproduce._value(text) for text in ("false", "psnr,ssim")] == [False, "psnr,ssim"]


def test_an_environment_that_has_the_packages_is_used_as_it_is(monkeypatch):
    monkeypatch.setenv("JUPYTER_PATH", "")
    assert {"pyiqa==0.1.16", "papermill>=2.6", "nbval>=0.11"} <= set(requirements("test"))
    assert environment_with("test") == sys.executable


def test_help_loads_nothing_heavy():
    code = "import sys, srlib.commands.cli as c; c._parser().format_help(); print({'torch', 'numpy'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_a_run_from_another_folder_writes_its_tables_and_a_second_trains_nothing(tmp_path):
    arguments = ("--profile", "smoke", "0", "-p", "seeds", "1", "-p", "metrics", "psnr")
    first = reproduce_sh(*arguments, cwd=tmp_path)
    assert first.returncode == 0, first.stderr
    assert "2 trainings" in first.stdout
    out = tmp_path / "my résultats" / "smoke"
    for file in ("tables/00_protocol.csv", "tables/00_protocol.md", "figures/00_first_picture.png", "index.html"):
        assert (out / file).stat().st_size > 100
    assert "Computed here" in (out / "notebooks" / "00_start_here.ipynb").read_text()
    assert "0 trainings,   0 other jobs" in reproduce_sh(*arguments, "--dry-run", cwd=tmp_path).stdout


@pytest.mark.parametrize(("failing", "cell"), [("plan", 3), ("run", 4)])
def test_a_failure_names_the_notebook_and_the_cell(failing, cell, tmp_path, monkeypatch):
    monkeypatch.setenv("SRLIB_OUT", str(tmp_path))
    sources = {
        "imports": "from srlib.study.notebook import Study",
        "parameters": "profile = None\ncompute = False",
        "plan": "study = Study('99_broken', profile, compute=compute)",
        "run": "study.run()",
    } | {failing: "1 / 0"}
    cells = [nbformat.v4.new_code_cell(source, metadata={"tags": [tag]}) for tag, source in sources.items()]
    metadata = nbformat.read(NOTEBOOKS[0], 4).metadata
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=metadata), tmp_path / "99_broken.ipynb")
    with pytest.raises(SrlibError, match=rf"99_broken.ipynb failed in cell {cell} \(`1 / 0`\): ZeroDivisionError"):
        runner.reproduce({tmp_path / "99_broken.ipynb": {}}, "smoke", dry_run=False)


@pytest.mark.slow
@pytest.mark.parametrize("profile", ["cpu", "gpu", "paper"])
def test_a_dry_run_of_a_large_profile_downloads_nothing(profile, tmp_path):
    done = reproduce_sh(
        "--dry-run", "--profile", profile, cwd=tmp_path, SRLIB_DATA="none", XDG_CACHE_HOME=str(tmp_path)
    )
    assert done.returncode == 0, done.stderr
    assert "stage 2, seed 2" in done.stdout and not (tmp_path / "none").exists()
