"""Work whose folder is on Google Drive keeps its decoded images elsewhere, and saves seldom, but loses no step."""

import signal

import pytest

import srlib
from srlib.runs import drive, stages
from srlib.runs.watching import FolderWatcher
from srlib.runs.workshop import Workshop
from srlib.weights.checkpoints import steps_of


@pytest.fixture
def my_drive(tmp_path, monkeypatch):
    monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / "cache")
    monkeypatch.setattr(stages, "CHECKPOINT_SECONDS", 0)
    return tmp_path / "drive" / "MyDrive"


@pytest.mark.parametrize(("seconds", "saved"), [(600, [3, 4]), (0, [1, 2, 3, 4])])
def test_a_run_on_drive_saves_when_it_is_due_stopped_or_done(seconds, saved, my_drive, photos, tmp_path, monkeypatch):
    out, found, save = my_drive / "run", [], stages.save_checkpoint

    def noting(path, *content):
        save(path, *content)
        found.append(steps_of(path)[0])

    def stop_at_3(_, steps_done, *__):
        if steps_done == 3:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(drive, "DRIVE_SAVING_SECONDS", seconds)
    monkeypatch.setattr(stages, "save_checkpoint", noting)
    monkeypatch.setattr(FolderWatcher, "after_step", stop_at_3)
    with pytest.raises(KeyboardInterrupt):
        srlib.train(photos, out, srlib.MFSR(1, 4), steps=4)
    assert [pixels.is_relative_to(tmp_path / "cache") for pixels in tmp_path.rglob("pixels")] == [True]
    srlib.train(photos, out, srlib.MFSR(1, 4), steps=4)
    assert found == saved and not list(tmp_path.rglob("pixels"))


def test_a_study_on_drive_decodes_into_the_cache(my_drive, tmp_path):
    assert Workshop(my_drive / "srlib" / "gpu").decoded.is_relative_to(tmp_path / "cache")
    assert Workshop(tmp_path / "out").decoded == tmp_path / "out" / "decoded"
