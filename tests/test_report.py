from html.parser import HTMLParser
from urllib.parse import urlsplit

import nbformat
import pandas as pd
import pytest

from srlib.commands import report
from srlib.study import plots
from srlib.study.controls import Control
from srlib.study.notebook import Study
from srlib.study.verdicts import Part

NAME = '<img src=x onerror="alert(1)"> [a](b) *c* $d$ &amp; | \\ `e`'
NOTEBOOK = "03_amfsr_ablation"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.text, self.attributes = "", []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data

    def all(self, attribute):
        return [value for name, value in self.attributes if name == attribute]


@pytest.fixture
def out(tmp_path, monkeypatch):
    """A visitor's run of one notebook, with a hostile name in a table, a figure and a verdict."""
    monkeypatch.setenv("SRLIB_OUT", str(tmp_path / "my résultats"))
    cell = nbformat.v4.new_code_cell()

    def display(content, raw=False, metadata=None):
        if raw:
            cell.outputs.append(nbformat.v4.new_output("display_data", content, metadata=metadata))

    monkeypatch.setattr("srlib.study.notebook.display", display)
    study = Study(NOTEBOOK, "cpu", compute=True)
    study.table("table_2", pd.DataFrame({"arm": [NAME], "PSNR": [12.345]}), NAME)
    study.figure("curves", plots.panels(1)[0])
    control = Control.of(Part(NAME, [2.0, 2.1, 2.2]))
    study.verdicts({"A4": [Part(NAME, [1.0, 1.1, 1.2], paper=0.569)]}, "", controls={"C1": control})
    (executed := study.out / "notebooks" / f"{NOTEBOOK}.ipynb").parent.mkdir()
    nbformat.write(nbformat.v4.new_notebook(cells=[cell]), executed)
    report.write_page(executed)
    return study.out


def test_names_stay_text(out):
    index, notebook = Page(report.write_report("cpu")), Page(out / "notebooks" / f"{NOTEBOOK}.html")
    assert index.text.count(NAME) == 6 and notebook.text.count(NAME) == 4
    assert not index.all("onerror") and not notebook.all("onerror")


def test_the_report_needs_no_network_and_every_link_arrives(out):
    index = Page(report.write_report("cpu"))
    assert index.all("src") and all(source.startswith("data:image/") for source in index.all("src"))
    links = [urlsplit(link) for link in index.all("href")]
    assert any(link.path and link.fragment for link in links)
    pages = {path: Page(out / (path or "index.html")) for path in {link.path for link in links}}
    assert all(link.fragment in pages[link.path].all("id") for link in links if link.fragment)


def test_the_visitors_results_stand_beside_the_published_ones(out):
    text = " ".join(Page(report.write_report("cpu")).text.split())
    table = text.partition("Table 2 (table)")[2].partition("Table 2 (figure)")[0]
    assert 0 <= table.index("yours") < table.index("12.345") < table.index("published") < table.index("row 10")
    assert "1 supported, 25 not testable here" in text and "1.10 (0.85 to 1.35)" in text


def test_files_that_a_kill_cut_short_count_as_not_run(out):
    for path in (out / "notebooks" / f"{NOTEBOOK}.ipynb", out / "verdicts" / f"{NOTEBOOK}.json"):
        path.write_bytes(path.read_bytes()[:100])
    text = Page(report.write_report("cpu")).text
    assert "26 not testable here" in text and "12.345" not in text
