"""What a study checks before its long work starts."""

import sys
from collections import deque

from srlib.data.pairs import fragment_pairs, read_pairs
from srlib.data.patches import Patches
from srlib.data.resize import SCALE
from srlib.engine.metrics import Scorer
from srlib.runs.jobs import Job, Measurement, Training
from srlib.runs.stores import LocalStore
from srlib.storage import require_writable
from srlib.weights.pretrained import pretrained_file


def check_inputs(jobs: list[Job], store: LocalStore) -> None:
    """Every file that these jobs will read is there and usable, and their results can be written.

    Also says why any of them is done again.
    """
    require_writable(store.folder)
    store.code.require_as_on_disk()
    for reason in store.reasons(jobs):
        print(reason, file=sys.stderr)
    trainings = [job for job in jobs if isinstance(job, Training)]
    for backbone in {job.stage.loss.backbone for job in trainings if job.stage.loss.perceptual}:
        pretrained_file(backbone)
    for images, patch, only in dict.fromkeys((job.images, job.stage.patch, job.only) for job in trainings):
        Patches(images, patch, store.workshop.decoded, only)
    for watched, only in dict.fromkeys((job.watched, job.only) for job in trainings):
        deque(fragment_pairs(watched, only) if only else read_pairs(watched), maxlen=0)
    measurements = [job for job in jobs if isinstance(job, Measurement)]
    for images, least_side, purpose in dict.fromkeys((job.images, *_needs(job)) for job in measurements):
        deque(read_pairs(images, least_side, purpose), maxlen=0)


def _needs(job: Measurement) -> tuple[int, str]:
    if not job.metrics:
        return SCALE, "shrinking"
    scorer = Scorer(job.metrics)
    return scorer.least_side, scorer.neediest
