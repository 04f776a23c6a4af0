"""The source that the notebooks show is the source that runs."""

import inspect
import textwrap

import nbformat
import pytest

from srlib import SrlibError
from srlib.engine.losses import Objective
from srlib.networks.mfsr import MFSR, RRDB
from srlib.storage import CHECKOUT
from srlib.study import show_source, source


@pytest.fixture
def shown(monkeypatch):
    texts = []
    monkeypatch.setattr(source, "display", lambda markdown: texts.append(markdown.data))
    return texts


@pytest.mark.parametrize(
    ("file", "name", "loaded"),
    [
        ("networks/mfsr.py", "RRDB", RRDB),
        ("networks/mfsr.py", "MFSR", MFSR),  # which has a decorator
        ("engine/losses.py", "Objective.forward", Objective.forward),
    ],
)
def test_it_shows_what_python_loaded_under_the_name_of_its_file(file, name, loaded, shown):
    show_source(file, name)
    code = textwrap.dedent(inspect.getsource(loaded))
    assert shown == [f"From [srlib/{file}](../srlib/{file}): `{name}`\n\n```python\n{code}```"]


def test_a_wrong_file_or_name_is_refused():
    with pytest.raises(SrlibError, match=r"no source file 'mfsr\.py'"):
        show_source("mfsr.py", "RRDB")
    with pytest.raises(SrlibError, match=r"RDDB.*RRDB"):
        show_source("networks/mfsr.py", "RDDB")


def test_the_committed_notebooks_show_todays_source(shown):
    showing = set()
    for path in CHECKOUT.glob("notebooks/*.ipynb"):
        for cell in nbformat.read(path, 4).cells:
            if cell.cell_type == "code" and "show_source(" in cell.source:
                shown.clear()
                exec(cell.source, {"show_source": show_source})
                committed = [output.data["text/markdown"] for output in cell.outputs]
                assert committed == shown, f"run ./reproduce.sh publish --profile cpu {path.name[:2]}"
                showing.add(path.name[:2])
    assert showing >= {"01", "03"}
