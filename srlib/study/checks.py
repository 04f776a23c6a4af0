"""What a study checks before its long work starts."""

import sys
from collections import deque

from srlib.data.pairs import fragment_pairs, read_pairs
from srlib.data.patches import Patches
from srlib.data.resize import SCALE
from srlib.data.sets import require_disjoint
from srlib.engine.backbones import pretrained_file
from srlib.engine.metrics import Scorer
from srlib.storage import require_writable
from srlib.study.jobs import Job, Measurement, Training
from srlib.study.probes import Scores
from srlib.study.profiles import Profile
from srlib.study.stores import LocalStore


def check_roles(jobs: list[Job], profile: Profile) -> None:
    """No image may serve in two of training, selection and testing."""
    if used := dict.fromkeys(images for job in jobs for images in job.sets):
        tests = [images for images in used if images not in (profile.train, profile.select, profile.whole_selection)]
        require_disjoint(training=[profile.train], selection=[profile.select], test=tests)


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
    if not isinstance(job.probe, Scores):
        return SCALE, "shrinking"
    scorer = Scorer(job.probe.metrics)
    return scorer.least_side, scorer.neediest
