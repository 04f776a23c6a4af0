"""Where a study's records come from: this machine's own work, or the published ones. Never both."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from math import nan
from pathlib import Path

from filelock import FileLock

from srlib.errors import SrlibError
from srlib.storage import Damaged, sweep
from srlib.study.disturbance import undisturbed
from srlib.study.jobs import Job, Training, with_lineages
from srlib.study.records import NOT_RUN, Record, read_record, write_record
from srlib.study.workshop import Workshop


@dataclass(frozen=True)
class PublishedStore:
    """`awaited` holds the spec keys that are known to be missing. They read as runs with the status "not run yet"."""

    folder: Path
    awaited: frozenset[str] = frozenset()

    @cached_property
    def files(self) -> dict[str, list[Path]]:
        """By spec key."""
        by_spec = groupby(sorted(self.folder.glob("*-*.json")), lambda path: path.name.partition("-")[0])
        return {key: list(paths) for key, paths in by_spec}

    def missing(self, jobs: Iterable[Job]) -> list[Job]:
        return [job for job in with_lineages(jobs) if job.spec_key not in self.files]

    def record(self, job: Job) -> Record:
        found = self.files.get(job.spec_key, [])
        if not found and job.spec_key in self.awaited:
            return {"status": NOT_RUN, "reason": "", "seconds": nan, "data": [], "environment": {}}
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
    """`records/<key>.json`, beside the workshop's `runs/`.

    A timing that was disturbed serves the study that took it, which notes its key in `taken`. The next takes it again.
    """

    folder: Path
    taken: set[str] = field(default_factory=set, compare=False)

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
            elif job.alone:
                result = undisturbed(lambda: self.workshop.do_afresh(job))
            else:
                result = self.workshop.do(job)
            data = [{"name": s.name, "images": len(s.files), "digest": s.digest} for s in dict.fromkeys(job.sets)]
            write_record(self.record_file(job), {"key": job.key, "spec": job.spec, "data": data} | result)
            self.taken.add(job.key)
            if result["status"] == "ok":
                self.workshop.tidy(job)

    def _is_done(self, job: Job, weights_needed: bool) -> bool:
        """A damaged record or weights file counts as a lost one."""
        try:
            record = read_record(self.record_file(job))
        except (FileNotFoundError, Damaged):
            return False
        if record.get("disturbed") and job.key not in self.taken:
            return False
        return not weights_needed or record["status"] != "ok" or self.workshop.has_weights(job)
