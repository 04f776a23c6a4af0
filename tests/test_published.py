"""What is committed, in `results/`, the notebooks and the README, is what the records give."""

import re
from statistics import fmean

import nbformat
import pandas as pd
import pytest
from scipy import stats

import srlib
from srlib.commands.cells import plan, replay
from srlib.commands.report_pages import Side, labels_in, read_cells
from srlib.engine.recipes import FAST
from srlib.runs.stores import PublishedStore
from srlib.storage import CHECKOUT, read_json
from srlib.study import tables
from srlib.study.findings import Findings
from srlib.study.ledger import Ledger
from srlib.study.listings import complete_profiles
from srlib.study.plain_words import CLAIMS_IN_WORDS
from srlib.study.profiles import PROFILES, results_folder

NOTEBOOKS = sorted((CHECKOUT / "notebooks").glob("*.ipynb"))
README = (CHECKOUT / "README.md").read_text(encoding="utf-8")
each_profile = pytest.mark.parametrize("profile", ["quick", "cpu"])
each_notebook = pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda path: path.stem)


def claims_csv(profile):
    return pd.read_csv(results_folder(profile) / "claims.csv", index_col="id")


def has_little_to_learn(run):
    """Fine-tuning, the smoothest of MMSR's classes, and the few steps that notebook 10's shortest runs have."""
    return run.stage.rate < FAST.pixel.rate or run.stage.steps < 15 or (run.only and run.only.number == 0)


@pytest.mark.parametrize(
    ("profile", "notebook"),
    [(name, path) for path in NOTEBOOKS for name in dict.fromkeys(["quick", *complete_profiles(path.stem)])],
    ids=lambda value: getattr(value, "stem", value),
)
def test_the_records_alone_give_the_published_verdicts_and_every_pixel_stage_learned(
    notebook, profile, empty_data, tmp_path
):
    study = replay(notebook, profile)
    assert profile in complete_profiles(notebook.stem) and not study.store.missing(study.planned)
    first_stages = {run for job in study.planned for run in job.lineage if not run.parents}
    curves = [study.store.record(run)["curve"] for run in first_stages if not has_little_to_learn(run)]
    assert all(curve[-1]["rgb_psnr"] > curve[0]["rgb_psnr"] for curve in curves)
    if study.entry:
        (again := Ledger(tmp_path)).enter(notebook.stem, study.entry)
        names = [row["id"] for row in study.entry["controls"]]
        ours, published = (ledger.controls().set_index("id").loc[names] for ledger in (again, study.ledger))
        pd.testing.assert_frame_equal(ours.drop(columns="control"), published.drop(columns="control"), rtol=1e-3)
        assert notebook.stem == "13_your_own_idea" or not study.changes  # which asks for three seeds in any profile
        for read in (Ledger.claims, Ledger.parts):
            ours, published = (rows[rows["notebook"] == notebook.stem] for rows in map(read, (again, study.ledger)))
            pd.testing.assert_frame_equal(ours.reset_index(drop=True), published.reset_index(drop=True), rtol=1e-3)


@each_profile
def test_claims_csv_is_those_verdicts_for_all_26_claims(profile, tmp_path):
    for path in results_folder(profile).glob("verdicts/*.json"):
        Ledger(tmp_path).enter(path.stem, read_json("verdicts", path))
    assert (tmp_path / "claims.csv").read_bytes() == (results_folder(profile) / "claims.csv").read_bytes()
    assert (tmp_path / "controls.csv").read_bytes() == (results_folder(profile) / "controls.csv").read_bytes()
    claims = claims_csv(profile)
    assert claims.index.tolist() == [f"A{n}" for n in range(1, 16)] + [f"M{n}" for n in range(1, 12)]
    assert claims.columns[:8].tolist() == ["claim", "paper", "ours", "low", "high", "verdict", "scale", "notebook"]
    claims = claims[claims["note"] != "not run yet"]
    assert claims["scale"].notna().all()
    assert claims.query("verdict == 'not testable here'")["note"].str.contains("needs").all()


@each_notebook
def test_a_committed_notebook_shows_the_largest_published_profile(notebook):
    cells = [cell for cell in nbformat.read(notebook, 4).cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    outputs = [output for cell in cells for output in cell.outputs]
    assert {output.output_type for output in outputs} <= {"display_data", "execute_result"}
    text = "\n".join(output.data.get("text/markdown", "") for output in outputs)
    profile = complete_profiles(notebook.stem)[-1]
    assert "**Published records**" in text and "Computed here" not in text
    for name, claim in claims_csv(profile).query("notebook == @notebook.stem").iterrows():
        assert f"**{name}: {claim['verdict']}**" in text
        assert pd.isna(claim["ours"]) or f" {claim['ours']:.4g} " in text or tables.interval_in_words(claim) in text


@each_notebook
def test_each_table_and_figure_of_a_committed_notebook_has_its_files(notebook):
    cells = read_cells(notebook)
    side = Side("", notebook.stem, cells, results_folder(complete_profiles(notebook.stem)[-1]), "")
    for label in labels_in(cells):
        assert list(side.files_of(label)) == (["PDF"] if label["name"].endswith("(figure)") else ["CSV", "LaTeX"]), (
            label
        )


def test_the_readme_and_notebook_14_have_the_findings_of_the_largest_study():
    profile = complete_profiles("14_verdicts")[-1]
    ledger = Ledger(results_folder(profile))
    assert Findings(ledger, PROFILES[profile], "notebooks/{}.ipynb").for_readme() in README
    outputs = [output for cell in nbformat.read(NOTEBOOKS[14], 4).cells for output in cell.get("outputs", [])]
    findings = Findings(ledger, PROFILES[profile])
    assert {findings.before_figure(), findings.trust()} <= {output.data.get("text/markdown") for output in outputs}


def test_the_readmes_verdicts_and_controls_are_those_of_the_csv_files():
    profile = complete_profiles("14_verdicts")[-1]
    sections = dict(section.split("\n", 1) for section in README.split("\n### ")[1:])
    headings = {"supported": "held", "contradicted": "did not hold", "inconclusive": "stayed undecided"}
    for name, claim in claims_csv(profile).iterrows():
        assert CLAIMS_IN_WORDS[name] in sections[f"What {headings.get(claim['verdict'], 'we could not judge')}"], name
    rows = re.findall(r"^\|.*\|.*\| (.*?) \| \**(yes|no)\** \|$", sections["How far to trust it"], re.M)
    controls = pd.read_csv(results_folder(profile) / "controls.csv")
    for (ours, passed), (_, control) in zip(rows, controls.iterrows(), strict=True):
        numbers = re.findall(r"-?\d+\.?\d*", ours.replace("−", "-"))
        assert len(numbers) == control[["ours", "low", "high"]].count(), control["id"]
        assert all(map(agrees, numbers, control[["ours", "low", "high"]])), control["id"]
        assert (passed == "yes") == control["passed"], control["id"]


def test_the_cpu_runs_give_no_verdict_that_they_cannot_bear():
    claims = claims_csv("cpu")
    passed = pd.read_csv(results_folder("cpu") / "controls.csv", index_col="id")["passed"]
    rests_on = {"C1": "A3 A4 A5 A6 A7 A8 A9 A11 A12 A13 A14", "C3": "M4 M5", "C5": "M6 M7", "C8": "A7 A9 A15"}
    rests_on |= {"C2": rests_on["C1"], "C4": "M4 M5", "C6": "M1 M2 M3 M8 M10 M11 A15", "C10": "A10"}
    for control, names in rests_on.items():
        if not passed[control]:
            assert not claims.loc[names.split(), "verdict"].eq("supported").any(), control
    assert set(claims["size"].dropna()) <= {"larger than claimed", "smaller than claimed"}


def test_the_published_stage_2_control_is_scipys_paired_interval_over_the_seeds():
    study = plan(NOTEBOOKS[0], "cpu", {}, compute=False)
    lpips = {1: [], 2: []}
    for job in study.planned:
        if job.metrics and job.lineage:
            lpips[len(job.lineage)].append(fmean(study.store.record(job)["rows"]["lpips"]))
    expected = stats.ttest_rel(lpips[2], lpips[1]).confidence_interval()
    control = pd.read_csv(results_folder("cpu") / "controls.csv", index_col="id").loc["C2"]
    assert [control["low"], control["high"]] == pytest.approx(list(expected), rel=1e-3)


def agrees(printed, value):
    return float(printed) == pytest.approx(value, abs=0.51 * 10 ** -len(printed.partition(".")[2]))


def test_the_readmes_speeds_are_those_of_the_benchmarks():
    def rows(name):
        return pd.read_csv(CHECKOUT / "benchmarks" / "results" / f"{name}.csv")

    steps = rows("training_steps").query("network == 'ESRGAN-23' and stage == 'pixel' and interface == 'Python'")
    step = steps.set_index("srlib in")["ratio"]
    up = rows("upscaling").query("interface == 'Python'").set_index(["peer", "input"])["ratio"]
    quality = rows("time_to_quality").set_index("trainer").filter(like="the fast recipe", axis=0)
    scoring = rows("against_release").query("peer == 'pyiqa'")["ratio"]
    photo = rows("photo_speed").query("input == '4000x3000' and `srlib in` == 'float32'")["ratio"]
    for figure in (
        "{:.1f}×; {:.1f}×".format(*photo),
        "{:.1f}× and {:.1f}×".format(*scoring),
        f"in {quality['seconds'].item():.0f} seconds",
        f"{step['bfloat16']:.1f}× as fast with bfloat16, {step['float32']:.1f}× in float32",
        *(f"{up[peer, '120x80']:.1f}× and {up[peer, '510x339']:.1f}×" for peer in ("spandrel", "ncnn")),
        f"takes {rows('pictures').set_index('input')['seconds']['1 of 500x375']:.0f} seconds",
    ):
        assert figure in README


@pytest.mark.parametrize("model", ["bicubic", "photo", "amfsr-lite-psnr", "amfsr-lite"])
@pytest.mark.parametrize("dataset", ["Set5", pytest.param("BSD100", marks=pytest.mark.slow)])
def test_the_readmes_scores_are_the_models_own(model, dataset, benchmark_data):
    set5, *bsd100 = re.search(rf"^\| `?{model}[` ].*?(\S+) \| (\S+) \| (\S+) \|$", README, re.M).groups()
    printed = {"psnr": set5} if dataset == "Set5" else dict(zip(("psnr", "lpips"), bsd100, strict=True))
    scores = srlib.evaluate(model, dataset, list(printed))
    assert all(agrees(figure, scores[metric].mean()) for metric, figure in printed.items())


@pytest.mark.slow
def test_todays_code_still_gives_a_published_record(tmp_path, monkeypatch):
    """If this fails after a deliberate change, delete the published records that it outdates, and publish again."""
    monkeypatch.setenv("SRLIB_OUT", str(tmp_path))
    study = plan(NOTEBOOKS[0], "quick", {})
    study.run()
    for job in (job for job in study.planned if "metrics" in job.probe_description):
        ours, published = (
            store.record(job)["rows"] for store in (study.store, PublishedStore(results_folder("quick")))
        )
        for metric, tolerance in {"psnr": 0.1, "ssim": 0.005, "lpips-vgg": 0.01}.items():
            assert ours[metric] == pytest.approx(published[metric], abs=tolerance)
