"""What a study needs before it gives a verdict: its controls, an undisturbed timing, and parameters that make sense."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from srlib.commands.cells import _run_here, plan
from srlib.commands.reproduce import _parameter_names
from srlib.errors import SrlibError
from srlib.runs.stores import PublishedStore
from srlib.storage import CHECKOUT
from srlib.study.controls import depth_control, stage_2_control
from srlib.study.ledger import Ledger
from srlib.study.notebook import Study
from srlib.study.profiles import CPU
from srlib.study.verdicts import Part

NOTEBOOKS = {path.name[:2]: path for path in sorted(CHECKOUT.glob("notebooks/*.ipynb"))}
CLEAR = [1.0, 1.1, 1.2]


@pytest.fixture(autouse=True)
def out(tmp_path, monkeypatch):
    monkeypatch.setenv("SRLIB_OUT", str(tmp_path))
    monkeypatch.setattr("srlib.study.notebook.display", lambda *_, **__: None)
    monkeypatch.setattr("srlib.study.plots.finish", lambda figure, *_: plt.close(figure) or {})
    return tmp_path


def scores(metric, difference):
    return pd.DataFrame(
        {"arm": arm, "seed": seed, "dataset": "BSD100", "image": image, "status": "ok"}
        | {metric: 0.5 + (difference + 0.001 * (seed - 1) + 0.001 * (image - 1) if arm == "a" else 0)}
        for arm in "ab"
        for seed in range(3)
        for image in range(3)
    )


def verdict(controls, part=None, profile="cpu"):
    study = Study("03_amfsr_ablation", profile, compute=True)
    study.verdicts({"A4": [part or Part("", CLEAR)]}, "", controls=controls)
    return study.entry["claims"]["A4"]


def shown(number, **parameters):
    """A notebook's study after its last cell, from the published records."""
    return _run_here(NOTEBOOKS[number], {"profile": "quick", "compute": False} | parameters)


@pytest.mark.parametrize(("change", "passes"), [(-0.1, True), (-0.051, False), (-0.03, False), (0.1, False)])
def test_stage_2_must_lower_lpips_by_at_least_005_with_its_whole_interval(change, passes):
    assert stage_2_control(scores("lpips", change), "a", "b").passes(CPU) == passes


def test_quality_is_judged_only_if_every_control_passed(out):
    found, missed = (depth_control(scores("psnr", gain), "a", "b") for gain in (0.2, -0.2))
    unmeasured = stage_2_control(scores("psnr", 0.2), "a", "b")
    assert verdict({"C1": found})["verdict"] == "supported"
    assert verdict({"C1": found, "C2": unmeasured}, Part("", CLEAR, controls=("C1",)))["verdict"] == "supported"
    assert verdict({"C1": missed}, Part("", CLEAR, is_quality=False))["verdict"] == "supported"
    for row, why in (
        (verdict({}), "needs a positive control"),
        (verdict({"C1": found}, profile="quick"), "needs a larger profile"),
        (verdict({"C1": found}, Part("", CLEAR, controls=("C5",))), "needs control C5"),
        (verdict({"C1": found, "C2": unmeasured}), "control C2 (not measured: "),
        (verdict({"C1": missed}), "needs control C1 (failed: 17 blocks beat 1 in PSNR)"),
    ):
        assert (row["verdict"], row["strict"], row["ours"]) == ("not testable here", "not testable here", 1.1)
        assert why in row["note"]
    written = pd.read_csv(out / "cpu" / "controls.csv")
    assert written.columns.tolist() == ["id", "control", "ours", "low", "high", "passed"]
    assert written.loc[0, "low"] < written.loc[0, "ours"] == -0.2 < written.loc[0, "high"]
    assert len(written) == 10 and not written["passed"].any()


@pytest.mark.parametrize(("number", "timed", "untimed"), [("01", "A2", "A1"), ("11", "M9", "M3"), ("10", "M1", "")])
def test_a_disturbed_timing_gives_no_verdict(number, timed, untimed, monkeypatch):
    read = PublishedStore.record
    monkeypatch.setattr(PublishedStore, "record", lambda store, job: read(store, job) | {"disturbed": job.alone})
    claims = shown(number).entry["claims"]
    assert (claims[timed]["verdict"], claims[timed]["size"]) == ("not testable here", "")
    assert "did not disturb" in claims[timed]["note"]
    assert not untimed or "disturb" not in claims[untimed]["note"]


@pytest.mark.parametrize(
    ("number", "parameters", "words"),
    [
        ("08", {"profile": "cpu", "edges": [1, 3], "seeds": 2}, "seeds = 2, edges = [1, 3]"),
        ("06", {"depths": [5]}, "depths = [5]"),
    ],
)
def test_a_verdict_under_changed_parameters_says_so(number, parameters, words):
    entry = shown(number, **parameters).entry
    assert all(f"with changed parameters: {words}" in row["note"] for row in entry["claims"].values())
    assert all(words in row["control"] for row in entry["controls"])


def test_other_metrics_images_or_training_count_as_changed(photos):
    assert Study("mine", "cpu", seeds=3, metrics=CPU.metrics).changes == ""
    assert Study("mine", "cpu", metrics="psnr").changes.endswith("metrics = psnr")
    assert Study("mine", "cpu", images=photos).changes.endswith("images = photos")
    assert Study("mine", replace(CPU, recipe=CPU.recipe.sized(9, 9))).changes.endswith("recipe = your own")


def test_parameters_that_were_never_run_get_one_line_that_keeps_the_profile():
    with pytest.raises(SrlibError, match=r'no runs with changed parameters: depths = \[2\].*profile = "cpu"') as caught:
        shown("06", profile="cpu", depths=[2])
    assert len(caught.value._render_traceback_()) == 1


@pytest.mark.parametrize(
    ("number", "name"),
    [(number, name) for number, path in NOTEBOOKS.items() for name in sorted(_parameter_names(path) - {"compute"})],
)
def test_every_parameter_of_every_notebook_refuses_nonsense_before_any_work(number, name, out):
    for wrong in (False, -1, [None]):
        with pytest.raises(SrlibError, match=rf"ipynb: (unknown )?{name} ") as caught:
            _run_here(NOTEBOOKS[number], {"profile": "smoke", "compute": True, name: wrong}, stop_at="run")
        assert "\n" not in str(caught.value)
    assert not list(out.rglob("*.json"))


@pytest.mark.parametrize(
    ("number", "name", "wrong"),
    [
        ("08", "edges", [4, 2]),
        ("08", "edges", [2, float("nan")]),
        ("04", "population", 2.5),
        ("04", "seeds", True),
        ("09", "more_models", ["4-9"]),
        ("10", "assignment", ["2-2", "4-2"]),
        ("12", "depths", [20]),
        ("12", "budgets", [1]),
        ("07", "others", {"PPON": "no such file"}),
        ("07", "others_on", "Set6"),
        *((number, "metrics", wrong) for number, wrong in (("02", "ssim"), ("05", "psnr"), ("07", "psnr"))),
    ],
)
def test_a_value_that_would_fail_later_or_mislead_is_refused_by_name(number, name, wrong):
    with pytest.raises(SrlibError, match=f"ipynb: {name} must"):
        plan(NOTEBOOKS[number], "smoke", {name: wrong})


def test_no_two_studies_write_the_same_table(out):
    names = ("my_width_study", "my_depth_study", "my", "03_mine", "03_amfsr_ablation")
    for name in names:
        Study(name, "quick", compute=True).table("scores", pd.DataFrame({"by": [name]}), "")
    assert sorted(pd.read_csv(path)["by"][0] for path in out.rglob("*scores.csv")) == sorted(names)
    with pytest.raises(SrlibError, match="a study's name"):
        Study("../other", "quick", compute=True)


def test_a_network_of_another_width_is_named_in_the_scale():
    assert plan(NOTEBOOKS["07"], "cpu", {}, compute=False).scale == f"{CPU.scale}; EDSR is 64 wide"


def test_verdicts_stored_by_version_1_open_whole_and_say_that_they_had_no_controls(out):
    fixture = Path(__file__).parent / "fixtures" / "verdicts_version_1.json"
    stored = json.loads(fixture.read_text())
    (out / "verdicts").mkdir()
    shutil.copy(fixture, out / "verdicts" / "10_mmsr_training_time.json")
    claims = Ledger(out).claims().set_index("id")
    for name, row in stored["claims"].items():
        assert "earlier rule" in claims.loc[name, "note"] and not row.pop("note")
        assert claims.loc[name, list(row)].tolist() == list(row.values())
    assert np.array_equal(Ledger(out).parts()["ours"], [row["ours"] for row in stored["parts"]])
    assert not Ledger(out).controls()["passed"].any()
