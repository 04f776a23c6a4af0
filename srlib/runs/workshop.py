"""Doing one job. Its weights, and what it needs in order to go on after an interruption, are in `runs/<key>/`."""

import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from torch import nn

from srlib.data.pairs import fragment_pairs, read_pair, read_pairs
from srlib.data.patches import Patches
from srlib.devices import default_device
from srlib.engine.loop import Trainee
from srlib.networks import MMSR
from srlib.networks.base import build
from srlib.networks.elastic import inherit
from srlib.runs import stages
from srlib.runs.drive import decoded_folder, saving_seconds
from srlib.runs.jobs import Assembled, Job, Measurement, Training, Untrained
from srlib.runs.preparation import PREPARATION, crops_to_rank, run_prepared
from srlib.runs.records import Record, read_record, write_record
from srlib.runs.watching import Status, WorkerWatcher, read_status
from srlib.storage import Damaged
from srlib.weights.checkpoints import load_checkpoint
from srlib.weights.files import is_whole, load_model, save_model

BEGUN = "begun.json"  # the code that an unfinished job began with
ROWS_SECONDS = 2.0


@dataclass(frozen=True)
class Workshop:
    folder: Path

    @property
    def decoded(self) -> Path:
        return decoded_folder(self.folder, "decoded")

    def folder_of(self, job: Job) -> Path:
        return self.folder / "runs" / job.key

    def do(self, job: Any) -> Record:
        if isinstance(job, Training):
            return self._train(job)
        if isinstance(job, Measurement):
            return self._measure(job)
        started = time.perf_counter()
        return _tabulated(job.function(), time.perf_counter() - started)

    def do_afresh(self, job: Job) -> Record:
        """For a timing, whose earlier part may have been disturbed."""
        (self.folder_of(job) / "rows.json").unlink(missing_ok=True)
        return self.do(job)

    def tidy(self, job: Job) -> None:
        """Once the record is written, only the weights are worth keeping."""
        for name in ("checkpoint", PREPARATION, "steps", "curve.csv", "sample.png", "rows.json", BEGUN):
            (self.folder_of(job) / name).unlink(missing_ok=True)
        with suppress(OSError):
            self.folder_of(job).rmdir()

    def has_weights(self, job: Job) -> bool:
        return is_whole(self.folder_of(job) / "model.safetensors") and all(
            map(is_whole, self.folder_of(job).glob("*.safetensors"))
        )

    def status(self, job: Job) -> Status:
        return read_status(self.folder_of(job))

    def network(self, subject: Untrained | Training | Assembled) -> nn.Module:
        if isinstance(subject, Assembled):
            return MMSR(map(self.network, subject.parts), subject.router).eval()
        return self._trainee(subject).to(default_device()).eval().network

    def _trainee(self, subject: Untrained | Training | Assembled) -> Trainee:
        trainee = Trainee(build(subject.origin.build, subject.origin.seed), subject.origin.seed)
        if isinstance(subject, Training):
            for file, part in self._weight_files(subject, trainee).items():
                if part is trainee.network or subject.stage.loss.edge or file.exists():  # or the head is unused
                    load_model(file, into=part)
        return trainee

    def _weight_files(self, job: Training, trainee: Trainee) -> dict[Path, Any]:
        # The model comes last, so that its file is the sign that all are there.
        parts = {"edge_head": getattr(trainee, "edge_head", None), "model": trainee.network}
        return {self.folder_of(job) / f"{name}.safetensors": part for name, part in parts.items() if part is not None}

    def _train(self, job: Training) -> Record:
        trainee, checkpoint = self._trainee(job.subject), self.folder_of(job) / "checkpoint"
        if job.into:
            network = build(job.into.build, job.into.seed)
            inherit(network, trainee.network)
            trainee.network = network
        _read_or_discard(checkpoint, load_checkpoint)
        _read_or_discard(checkpoint.with_name(PREPARATION), load_checkpoint)
        outcome = run_prepared(
            trainee,
            job.stage,
            Patches(job.images, job.stage.patch, self.decoded, job.only, job.stage.draws),
            fragment_pairs(job.watched, job.only) if job.only else list(read_pairs(job.watched)),
            lambda: ([self.network(run) for run in job.ranked], crops_to_rank(job.images, self.decoded)),
            seed=job.origin.seed,
            device=default_device(),
            checkpoint=checkpoint,
            identity={"key": job.key},
            watcher=WorkerWatcher(self.folder_of(job)),
            shared=self.decoded / "maps",
        )
        if outcome.status != "diverged":  # a collapsed network is worth a look
            for file, part in self._weight_files(job, trainee).items():
                save_model(part, file)
        return asdict(outcome)

    def _measure(self, job: Measurement) -> Record:
        """Ma's score takes minutes an image, too long for a stop signal to wait. So rows are saved as they come."""
        network, kept = self.network(job.subject), self.folder_of(job) / "rows.json"
        before = _read_or_discard(kept, read_record) or {"rows": {}, "seconds": 0.0, "images": 0}
        tables = [pd.DataFrame(before["rows"])] if before["rows"] else []
        started, last_saved = time.perf_counter() - before["seconds"], time.perf_counter()
        for done, name in list(enumerate(job.images.files, 1))[before["images"] :]:
            found = job.probe(network, read_pair(job.images, name))
            tables.append(pd.DataFrame([found] if isinstance(found, dict) else found).assign(image=name))
            if time.perf_counter() - last_saved > saving_seconds(kept, min(ROWS_SECONDS, stages.CHECKPOINT_SECONDS)):
                write_record(kept, _tabulated(pd.concat(tables), time.perf_counter() - started) | {"images": done})
                last_saved = time.perf_counter()
        job.images.require_unchanged()
        return _tabulated(pd.concat(tables), time.perf_counter() - started)


def _tabulated(rows: pd.DataFrame, seconds: float) -> Record:
    rows = rows.map(lambda cell: float(f"{cell:.7g}") if isinstance(cell, float) else cell)
    return {"status": "ok", "reason": "", "seconds": seconds, "rows": rows.to_dict("list")}


def _read_or_discard(file: Path, read: Callable[[Path], Record]) -> Record | None:
    try:
        return read(file) if file.exists() else None
    except Damaged:
        print(f"{file} is damaged, so its job starts again", file=sys.stderr)
        file.unlink()
        return None
