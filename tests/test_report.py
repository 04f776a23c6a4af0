"""The report of a visitor's run, as files. test_report_in_a_browser.py looks at it."""

import shutil
import zipfile
from html.parser import HTMLParser
from urllib.parse import unquote, urlsplit

import nbformat
import pandas as pd
import pytest

from srlib.commands.report import write_report
from srlib.commands.report_yours import YourRun
from srlib.runs.records import read_record, write_record
from srlib.storage import CHECKOUT, read_json
from srlib.study import plots
from srlib.study.controls import Control
from srlib.study.ledger import Ledger
from srlib.study.listings import complete_profiles
from srlib.study.notebook import Study
from srlib.study.verdicts import Part

NAME = '<img src=x onerror="alert(1)"> [a](b) *c* $d$ &amp; | \\ `e`'
NOTEBOOK = "03_amfsr_ablation"
QUICK = CHECKOUT / "results" / "quick"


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


def visit(folder, monkeypatch):
    """A visitor's run of one notebook, with a hostile name in a table and a verdict. Returns its folder."""
    monkeypatch.setenv("SRLIB_OUT", str(folder / "my résultats"))
    committed = nbformat.read(CHECKOUT / "notebooks" / f"{NOTEBOOK}.ipynb", 4)
    cell = next(cell for cell in committed.cells if 'study.table("table_2"' in cell.source.replace("(\n    ", "("))
    cell.outputs = []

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
    return study.out


@pytest.fixture(scope="module")
def moved(tmp_path_factory):
    """The report as its receiver has it, with nothing left where it was made."""
    made, elsewhere = tmp_path_factory.mktemp("made"), tmp_path_factory.mktemp("elsewhere")
    with pytest.MonkeyPatch.context() as monkeypatch:
        out = visit(made, monkeypatch)
        write_report("cpu")
    with zipfile.ZipFile(out / "report.zip") as archive:
        archive.extractall(elsewhere)
    shutil.rmtree(made)
    return elsewhere / "report"


@pytest.fixture
def ours_again(tmp_path, monkeypatch):
    """A visitor's `quick` run that came out just as ours did."""
    monkeypatch.setenv("SRLIB_OUT", str(tmp_path))
    shutil.copytree(QUICK, tmp_path / "quick/records", ignore=shutil.ignore_patterns("verdicts", "*.txt", "*.csv"))
    shutil.copytree(QUICK / "verdicts", tmp_path / "quick/verdicts")
    return tmp_path / "quick"


def test_names_stay_text(moved):
    index, notebook = Page(moved / "index.html"), Page(moved / "notebooks" / f"{NOTEBOOK}.html")
    assert index.text.count(NAME) == 1 and notebook.text.count(NAME) == 4
    assert not index.all("onerror") and not notebook.all("onerror")


def test_a_moved_report_needs_no_network_and_every_link_arrives_and_leads_back(moved):
    pages = {path: Page(path) for path in moved.rglob("*.html")}
    assert len(pages) > 16
    for path, page in pages.items():
        assert "<pre>" not in page.text, path.name
        assert all(source.startswith("data:image/") for source in page.all("src"))
        assert path.name == "index.html" or "../index.html" in page.all("href")
        for link in map(urlsplit, page.all("href")):
            if link.scheme != "https":
                target = (path.parent / unquote(link.path)).resolve() if link.path else path
                assert target.is_relative_to(moved) and target.is_file(), (path.name, link)
                assert not link.fragment or unquote(link.fragment) in pages[target].all("id"), (path.name, link)


def test_the_visitors_results_follow_ours_and_both_have_their_files(moved):
    page = Page(moved / "notebooks" / f"{NOTEBOOK}.html")
    ours, _, yours = page.text.partition("Your cpu run")
    published = complete_profiles(NOTEBOOK)[-1]
    assert f"Our {published} study" in ours and "12.345" not in ours and "12.345" in yours
    for name in ("tables/03_table_2.csv", "tables/03_table_2.tex"):
        assert {f"../{name}", f"../ours/{name}"} <= set(page.all("href"))
        assert "12.345" in (moved / name).read_text(encoding="utf-8")
        assert (moved / "ours" / name).read_bytes() == (CHECKOUT / "results" / published / name).read_bytes()
    assert "../figures/03_curves.pdf" in page.all("href")
    assert "1.10 (0.85 to 1.35)" in Page(moved / "index.html").text


def test_files_that_a_kill_cut_short_count_as_not_run(tmp_path, monkeypatch):
    out = visit(tmp_path, monkeypatch)
    for path in (out / "notebooks" / f"{NOTEBOOK}.ipynb", out / "verdicts" / f"{NOTEBOOK}.json"):
        path.write_bytes(path.read_bytes()[:100])
    assert "It cannot judge 26" in Page(write_report("cpu")).text
    assert "12.345" not in Page(out / "notebooks" / f"{NOTEBOOK}.html").text


def test_a_visitor_who_deleted_our_records_still_gets_a_report(tmp_path, monkeypatch):
    visit(tmp_path, monkeypatch)
    monkeypatch.setattr("srlib.study.profiles.CHECKOUT", tmp_path)
    text = Page(write_report("cpu")).text
    assert "We have published no run of the cpu profile" in text and "1.10 (0.85 to 1.35)" in text


def test_one_line_says_whether_the_verdicts_agree(ours_again):
    judged = (pd.read_csv(QUICK / "claims.csv")["verdict"] != "not testable here").sum()
    assert YourRun("quick").agreement().startswith(f"Your run agrees with our quick run: {judged} of {judged} verdicts")
    entry = read_json("verdicts", ours_again / "verdicts/01_amfsr_architecture.json")
    for verdict, answer in {"inconclusive": "mostly agrees with", "contradicted": "differs from"}.items():
        entry["claims"]["A1"]["verdict"] = verdict
        Ledger(ours_again).enter("01_amfsr_architecture", entry)
        assert f"Your run {answer} our quick run: {judged - 1} of {judged} verdicts" in YourRun("quick").agreement()


def test_a_disturbed_timing_is_no_disagreement(ours_again):
    judged = (pd.read_csv(QUICK / "claims.csv")["verdict"] != "not testable here").sum()
    entry = read_json("verdicts", ours_again / "verdicts/01_amfsr_architecture.json")
    note = "needs a timing that other programs did not disturb"
    entry["claims"]["A2"] |= {"verdict": "not testable here", "note": note}
    Ledger(ours_again).enter("01_amfsr_architecture", entry)
    line = YourRun("quick").agreement()
    assert line.startswith(f"Your run agrees with our quick run: {judged - 1} of {judged - 1} verdicts")
    assert line.endswith("That leaves out 1 whose timing other programs disturbed.")


def test_the_same_verdicts_on_other_scores_are_no_agreement(ours_again):
    for path in ours_again.glob("records/*.json"):
        if "psnr" in (record := read_record(path)).get("rows", {}):
            record["rows"]["psnr"] = [score + 0.2 for score in record["rows"]["psnr"]]
            write_record(path, record)
    line = YourRun("quick").agreement()
    assert line.startswith("Your run differs from") and ", and 0 of " in line


def test_both_sides_of_a_verdict_show_the_same_measure(ours_again):
    entry = read_json("verdicts", ours_again / "verdicts/04_mfs_optimiser.json")
    other = next(part for part in entry["parts"] if part["claim"] == "A10" and part["direction"] == "supported")
    entry["claims"]["A10"] |= {"measure": f"{other['part']} ({other['of']})", "ours": 7.0}
    Ledger(ours_again).enter("04_mfs_optimiser", entry)
    [(yours, ours)] = (pair for pair in YourRun("quick").judged() if pair[0]["id"] == "A10")
    assert (yours["ours"], ours["ours"]) == (7.0, other["ours"])


def test_a_claim_that_quick_cannot_judge_gets_the_command_and_the_cost_of_a_run_that_did(ours_again):
    ways = {claim["id"]: (command, words) for claim, command, words in YourRun("quick").unjudged()}
    assert ways["M5"][0] == "./reproduce.sh --profile cpu 08" and "of one worker on" in ways["M5"][1]
    assert ways["M2"][0] == "" and "three GPUs" in ways["M2"][1]
