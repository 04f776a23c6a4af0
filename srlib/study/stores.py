"""Where a study's records come from: this machine's own work, or the published ones. Never both."""

import time
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock

from srlib.data.pairs import read_pairs
from srlib.data.patches import Patches
from srlib.devices import default_device
from srlib.engine.metrics import Scorer
from srlib.engine.step import Trainee
from srlib.engine.trainer import run_stage
from srlib.errors import SrlibError
from srlib.networks.elastic import inherit
from srlib.networks.layers import build
from srlib.networks.weights import load_model, save_model
from srlib.study.jobs import Calculation, Job, Measurement, Training, Untrained
from srlib.study.probes import Scores
from srlib.study.records import Record, read_record, write_record


@dataclass(frozen=True)
class PublishedStore:
    folder: Path

    def record(self, job: Job) -> Record:
        found = sorted(self.folder.glob(f"{job.spec_key}-*.json"))
        if not found:
            raise SrlibError(
                f"results/{self.folder.name} has no record of this job ({job.spec_key}): "
                "set compute = True to make it here"
            )
        if len(found) > 1:
            raise SrlibError(
                f"{found[0]} and {found[1].name} are one run on different images or hardware: keep one of them"
            )
        return read_record(found[0])


@dataclass(frozen=True)
class LocalStore:
    """`records/<key>.json`, and each training's weights and checkpoint in `runs/<key>/`."""

    folder: Path

    def record_file(self, job: Job) -> Path:
        return self.folder / "records" / f"{job.key}.json"

    def run_folder(self, job: Job) -> Path:
        return self.folder / "runs" / job.key

    def record(self, job: Job) -> Record:
        if not self.record_file(job).exists():
            raise SrlibError("this experiment has not been run yet: call study.run() first")
        return read_record(self.record_file(job))

    def missing(self, jobs: Iterable[Job]) -> list[Job]:
        """The jobs still to do, each once and after its subject. Lost weights are made again only if needed."""
        needed: dict[tuple[object, ...], Job] = {}

        def visit(job: Job, weights_needed: bool) -> None:
            at_hand = all(images.is_at_hand for images in job.sets)
            done = at_hand and self._is_done(job, weights_needed)
            for subject in job.lineage[-1:]:
                visit(subject, weights_needed=not done)
            if not done:
                needed.setdefault((job.spec_key, *job.sets), job)

        for job in jobs:
            visit(job, weights_needed=False)
        return list(needed.values())

    def perform(self, job: Job) -> None:
        """Do a job and write its record. If another process is at it, wait for that one instead."""
        with FileLock(self.folder / "locks" / job.key):
            if self._is_done(job, weights_needed=isinstance(job, Training)):
                return
            before = self.record(job.lineage[-1]) if job.lineage else {"status": "ok"}
            if before["status"] != "ok":
                result = {"status": before["status"], "reason": before["reason"], "seconds": 0.0}
            else:
                result = self._train(job) if isinstance(job, Training) else self._tabulate(job)
            data = [{"name": s.name, "images": len(s.files), "digest": s.digest} for s in dict.fromkeys(job.sets)]
            write_record(self.record_file(job), {"key": job.key, "spec": job.spec, "data": data} | result)
            if result["status"] == "ok":
                (self.run_folder(job) / "checkpoint").unlink(missing_ok=True)

    def steps_done(self, job: Job) -> int:
        counter = self.run_folder(job) / "steps"
        return int(counter.read_text() or 0) if counter.exists() else 0

    def trainee(self, subject: Untrained | Training) -> Trainee:
        trainee = Trainee(build(subject.origin.build, subject.origin.seed), subject.origin.seed)
        if isinstance(subject, Training):
            for file, part in self._weight_files(subject, trainee).items():
                load_model(file, into=part)
        return trainee

    def _weight_files(self, job: Training, trainee: Trainee) -> dict[Path, Any]:
        # The model comes last, so that its file is the sign that all are there.
        parts = {"edge_head": getattr(trainee, "edge_head", None), "model": trainee.network}
        return {self.run_folder(job) / f"{name}.safetensors": part for name, part in parts.items() if part is not None}

    def _is_done(self, job: Job, weights_needed: bool) -> bool:
        if not self.record_file(job).exists():
            return False
        has_weights = (self.run_folder(job) / "model.safetensors").exists()
        return not weights_needed or has_weights or self.record(job)["status"] != "ok"

    def _train(self, job: Training) -> Record:
        trainee = self.trainee(job.subject)
        if job.into:
            network = build(job.into.build, job.into.seed)
            inherit(network, trainee.network)
            trainee.network = network
        outcome = run_stage(
            trainee,
            job.stage,
            Patches(job.images, job.stage.patch, self.folder / "decoded"),
            list(read_pairs(job.watched)),
            seed=job.origin.seed,
            device=default_device(),
            checkpoint=self.run_folder(job) / "checkpoint",
            identity={"key": job.key},
            report=_step_counter(self.run_folder(job) / "steps"),
        )
        if outcome.status != "diverged":  # a collapsed network is worth a look
            for file, part in self._weight_files(job, trainee).items():
                save_model(part, file)
        return asdict(outcome)

    def _tabulate(self, job: Any) -> Record:
        started = time.perf_counter()
        rows = job.function() if isinstance(job, Calculation) else self._measure(job)
        rows = rows.map(lambda cell: float(f"{cell:.7g}") if isinstance(cell, float) else cell)
        return {"status": "ok", "reason": "", "seconds": time.perf_counter() - started, "rows": rows.to_dict("list")}

    def _measure(self, job: Measurement) -> pd.DataFrame:
        network = self.trainee(job.subject).network.to(default_device()).eval()
        scorer = Scorer(job.probe.metrics) if isinstance(job.probe, Scores) else None
        tables = []
        for pair in read_pairs(job.images, scorer.least_side, scorer.neediest) if scorer else read_pairs(job.images):
            found = job.probe(network, pair)
            tables.append(pd.DataFrame([found] if isinstance(found, dict) else found).assign(image=pair.name))
        return pd.concat(tables)


def _step_counter(file: Path) -> Callable[[int], None]:
    """Leaves the step in a file once a second, for the progress bar in another process."""
    file.parent.mkdir(parents=True, exist_ok=True)
    last = 0.0

    def report(steps: int) -> None:
        nonlocal last
        if time.monotonic() - last > 1:
            last = time.monotonic()
            file.write_text(str(steps))

    return report
