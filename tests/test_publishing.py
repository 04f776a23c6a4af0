"""A profile that grows a run at a time, tried on copies of the `quick` records."""

import shutil

import pytest

from srlib.commands import publishing
from srlib.commands.cells import plan, replay
from srlib.errors import SrlibError
from srlib.runs.records import read_record, write_record
from srlib.storage import CHECKOUT, read_json, write_json
from srlib.study.ledger import Ledger
from srlib.study.listings import Listing, complete_profiles
from srlib.study.notebook import Study

QUICK = CHECKOUT / "results" / "quick"


def notebook(number):
    return next(CHECKOUT.glob(f"notebooks/{number}_*.ipynb"))


@pytest.fixture
def jobs_done(tmp_path, monkeypatch):
    """An empty `results/`, and a function that makes it look as if this machine had run some of a notebook's jobs."""
    numbers = ("01", "03", "06", "07", "10")
    planned = {number: plan(notebook(number), "quick", {}, compute=False).planned for number in numbers}
    monkeypatch.setattr("srlib.study.profiles.CHECKOUT", tmp_path)
    monkeypatch.setattr(publishing, "_refresh_outputs", lambda path: None)
    monkeypatch.setattr(publishing, "write_findings", lambda overview, checkout: None)  # into the real README
    monkeypatch.setenv("SRLIB_OUT", str(tmp_path / "out"))
    (records := tmp_path / "out/quick/records").mkdir(parents=True)

    def run(number, wanted):
        for job in filter(wanted, planned[number]):
            for one in (*job.lineage, job):
                record = read_record(next(QUICK.glob(f"{one.spec_key}-*")))
                # Without a sample, a note is a bare digest, which any refactoring since has changed.
                notes = {label: note for label, note in record["code"].items() if "sample" in note}
                write_record(records / f"{one.key}.json", record | {"code": notes})

    return run


def has_17_blocks(job):
    return job.alone or job.origin.description.get("blocks") == 17


@pytest.mark.parametrize(
    ("number", "table", "absent", "wanted"),
    [
        pytest.param("07", "scores_embedded", "EDSR", has_17_blocks, marks=pytest.mark.slow),
        ("06", "table_5", "N = 23", has_17_blocks),
        ("03", "table_2", "row 1", lambda job: job.origin.description.get("refine") != "series"),
    ],
)
def test_a_table_shows_which_of_its_runs_are_not_there_yet(number, table, absent, wanted, jobs_done, monkeypatch):
    jobs_done(number, wanted)
    publishing.publish([notebook(number)], "quick")
    shown = {}
    monkeypatch.setattr(Study, "table", lambda self, name, table, *_, **__: shown.update({name: table.reset_index()}))
    study = replay(notebook(number), "quick")
    rows = shown[table].set_index("arm")
    assert rows.loc[absent, "not run yet"] == "1 of 1" and "failed" not in rows
    assert (rows["PSNR"].notna() == (rows["not run yet"] == "0 of 1")).all() and rows["PSNR"].notna().any()
    assert complete_profiles(study.name) == []


def test_records_from_two_machines_add_up_and_a_third_with_none_loses_nothing(jobs_done, tmp_path):
    path, records = notebook("06"), tmp_path / "out/quick/records"
    for wanted in (has_17_blocks, lambda job: not has_17_blocks(job), lambda job: False):
        jobs_done("06", wanted)
        publishing.publish([path], "quick")
        shutil.rmtree(records), records.mkdir()
        if wanted is has_17_blocks:
            claim = Ledger(tmp_path / "results/quick").claims().set_index("id").loc["A8"]
            assert claim["verdict"] == "not testable here" and "runs that are not there yet" in claim["note"]
    assert Listing("quick", path.stem).published == (QUICK / f"{path.stem}.txt").read_text().split()

    next(tmp_path.glob("results/quick/*.json")).unlink()  # as a change to our training would do
    with pytest.raises(SrlibError, match="1 jobs are not done"):
        publishing.publish([path], "quick")
    assert Listing("quick", path.stem).is_complete


def test_later_rounds_never_go_on_from_missing_runs(jobs_done):
    jobs_done("10", lambda job: not job.alone)
    publishing.publish([notebook("10"), notebook("14")], "quick")
    assert Listing("quick", notebook("10").stem).published and not Listing("quick", "14_verdicts").is_complete
    with pytest.raises(SrlibError, match="later cells depend on"):
        replay(notebook("10"), "quick")


def test_another_machines_timing_replaces_nothing_and_a_gap_loses_no_later_round(jobs_done, tmp_path):
    path, results = notebook("10"), tmp_path / "results/quick"
    results.mkdir(parents=True)
    for name in (QUICK / f"{path.stem}.txt").read_text().split():
        shutil.copy(QUICK / name, results)
    before = {file.name: file.read_bytes() for file in results.glob("*.json")}
    jobs_done("10", lambda job: job.alone)
    (timing := next(tmp_path.glob("out/quick/records/*"))).write_text(timing.read_text().replace("0.", "1."))
    publishing.publish([path], "quick")
    assert {file.name: file.read_bytes() for file in results.glob("*.json")} == before

    first_round = plan(path, "quick", {}, compute=False).planned[1].spec_key
    (lost := next(results.glob(f"{first_round}-*"))).unlink()
    Listing("quick", path.stem).write(before.keys() - {lost.name}, [first_round])
    publishing.publish([path], "quick")
    assert {file.name for file in results.glob("*.json")} == before.keys() - {lost.name}


def test_records_made_on_another_copy_of_the_images_are_refused(jobs_done, tmp_path):
    jobs_done("06", has_17_blocks)
    publishing.publish([notebook("06")], "quick")
    record = next(tmp_path.glob("results/quick/*.json"))
    record.rename(record.with_stem(f"{record.stem.partition('-')[0]}-000000000000"))
    jobs_done("06", lambda job: True)
    with pytest.raises(SrlibError, match="another copy of embedded-train"):
        publishing.publish([notebook("06")], "quick")


def test_a_disturbed_timing_is_not_published(jobs_done, tmp_path):
    jobs_done("10", lambda job: True)
    [timing] = (job for job in plan(notebook("10"), "quick", {}, compute=False).planned if job.alone)
    path = tmp_path / "out/quick/records" / f"{timing.key}.json"
    write_json("record", path, read_json("record", path) | {"disturbed": True})
    publishing.publish([notebook("10")], "quick")
    assert Listing("quick", notebook("10").stem).awaited == {timing.spec_key}


def test_publishing_nothing_is_an_error(jobs_done):
    with pytest.raises(SrlibError, match="no job is done"):
        publishing.publish([notebook("06")], "quick")


def test_records_of_other_code_do_not_join_the_published_ones(jobs_done, tmp_path):
    jobs_done("06", has_17_blocks)
    publishing.publish([notebook("06")], "quick")
    for file in tmp_path.glob("results/quick/*.json"):
        record = read_record(file)
        write_record(file, record | {"code": {label: {"sample": [1.0]} for label in record["code"]}})
    jobs_done("06", lambda job: True)
    with pytest.raises(SrlibError, match="the network and the recipe and the training step changed since"):
        publishing.publish([notebook("06")], "quick")


def test_a_probe_can_be_shown_once_one_of_its_arms_is_there(jobs_done, tmp_path):
    path = notebook("01")
    jobs_done("01", lambda job: job.alone)
    publishing.publish([path], "quick")
    assert not plan(path, "quick", {}, compute=False).can_be_shown
    jobs_done("01", lambda job: job.alone or job.origin.description.get("refine"))
    publishing.publish([path], "quick")
    claims = Ledger(tmp_path / "results/quick").claims().set_index("id")
    assert claims.loc["A1", "verdict"] == "supported" and "runs that are not there yet" in claims.loc["A14", "note"]


def test_a_control_is_published_before_the_rest_of_its_notebook(jobs_done, tmp_path):
    jobs_done("01", lambda job: not job.alone)
    publishing.publish([notebook("01")], "quick")
    assert not plan(notebook("01"), "quick", {}, compute=False).can_be_shown
    early, whole = Ledger(tmp_path / "results/quick"), Ledger(QUICK)
    assert early.controls()["ours"].dropna().to_dict() == {0: whole.controls()["ours"][0]}
    assert set(early.claims()["note"]) == {"not run yet"}


def test_a_partial_study_leads_the_findings_only_once_it_judges_as_many_claims_as_any(tmp_path, monkeypatch):
    monkeypatch.setattr("srlib.study.profiles.CHECKOUT", tmp_path)

    def judge(profile, name):
        Ledger(tmp_path / "results" / profile).enter(name, read_json("verdicts", QUICK / "verdicts" / f"{name}.json"))

    judge("cpu", "01_amfsr_architecture")  # two claims
    judge("gpu", "04_mfs_optimiser")  # one
    assert not publishing._can_lead("gpu")
    judge("gpu", "01_amfsr_architecture")
    assert publishing._can_lead("gpu")
