"""Where a study's records come from: this machine's own work, or the published ones. Never both."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from srlib.errors import SrlibError
from srlib.storage import Damaged, sweep
from srlib.study.jobs import Job, Training
from srlib.study.records import Record, read_record, write_record
from srlib.study.workshop import Workshop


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
    """`records/<key>.json`, beside the workshop's `runs/`."""

    folder: Path

    def record_file(self, job: Job) -> Path:
        return self.folder / "records" / f"{job.key}.json"

    @property
    def workshop(self) -> Workshop:
        return Workshop(self.folder)

    def record(self, job: Job) -> Record:
        if not self.record_file(job).exists():
            raise SrlibError("this experiment has not been run yet: call study.run() first")
        return read_record(self.record_file(job))

    def missing(self, jobs: Iterable[Job]) -> list[Job]:
        """The jobs still to do, each once and after its parents. Lost weights are made again only if needed."""
        needed: dict[tuple[object, ...], Job] = {}

        def visit(job: Job, weights_needed: bool) -> None:
            at_hand = all(images.is_at_hand for images in job.sets)
            done = at_hand and self._is_done(job, weights_needed)
            for parent in job.parents:
                visit(parent, weights_needed=not done)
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
            sweep(self.workshop.folder_of(job))
            if failed := [record for record in map(self.record, job.parents) if record["status"] != "ok"]:
                result = {"status": failed[0]["status"], "reason": failed[0]["reason"], "seconds": 0.0}
            else:
                result = self.workshop.do(job)
            data = [{"name": s.name, "images": len(s.files), "digest": s.digest} for s in dict.fromkeys(job.sets)]
            write_record(self.record_file(job), {"key": job.key, "spec": job.spec, "data": data} | result)
            if result["status"] == "ok":
                self.workshop.tidy(job)

    def _is_done(self, job: Job, weights_needed: bool) -> bool:
        """A damaged record or weights file counts as a lost one."""
        try:
            status = read_record(self.record_file(job))["status"]
        except (FileNotFoundError, Damaged):
            return False
        return not weights_needed or status != "ok" or self.workshop.has_weights(job)
