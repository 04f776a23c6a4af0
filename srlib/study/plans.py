"""Planning: from a notebook's arms, probes and functions to the jobs that they need."""

import os
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from torch import nn

from srlib.data.pairs import Pair
from srlib.data.routing import Router, TextureClass
from srlib.data.sets import DatasetLike, ImageSet, require_disjoint
from srlib.engine.loop import has_edge_branch
from srlib.engine.metrics import METRICS, Metric
from srlib.engine.recipes import Recipe, Stage
from srlib.errors import SrlibError
from srlib.methods.mmsr import model_x_y
from srlib.networks import MFSR, PRESETS, SRGAN, Bicubic
from srlib.networks.base import Description, build
from srlib.networks.mfsr import Wiring
from srlib.networks.mmsr import require_one_each
from srlib.runs.checks import check_inputs
from srlib.runs.jobs import Assembled, Calculation, Job, Measurement, Probe, Snapshot, Training, Untrained
from srlib.runs.keys import describe_function, describe_network
from srlib.runs.stores import LocalStore, PublishedStore
from srlib.study.experiments import Arm, Calculations, Experiment, RoutedArm
from srlib.study.probes import Output, OwnScores, Scores, describe_probe
from srlib.study.profiles import Profile
from srlib.study.timing import time_networks

Arms = Mapping[str, Arm | RoutedArm]
Sets = DatasetLike | Sequence[DatasetLike]
PAPER_WIDTH = 64
TIMED = ("amfsr", "esrgan", "esrgan-17", "srgan", "vdsr", "edsr", "enhancenet", "eusr", "ppon")


@dataclass
class Followed:
    """An experiment in rounds."""

    rounds: Generator[int, None, Any] | None
    returned: Any = None
    has_returned: bool = False
    last_round: list[Job] = field(default_factory=list)
    rounds_left: int = 0

    @property
    def result(self) -> Any:
        """What its generator returned, once the study has run."""
        if self.has_returned:
            return self.returned
        if self.rounds:
            raise SrlibError("this experiment has not been run yet: call study.run() first")
        raise SrlibError("this experiment failed between two rounds: run the notebook again from the top")


class Plan:
    """Collects jobs in `planned`. Nothing here trains or measures."""

    def __init__(self, profile: Profile, store: LocalStore | PublishedStore) -> None:
        self.profile, self.store = profile, store
        self.planned: list[Job] = []
        self.followed: list[Followed] = []

    def sized[Network: Description](self, network: Network) -> Network:
        """A paper's network at the profile's size."""
        width, blocks = network.width * self.profile.width // PAPER_WIDTH, self.profile.blocks(network.blocks)
        network = replace(network, blocks=blocks, width=width, skip=self.profile.recipe.skip)
        if isinstance(network, MFSR) and self.profile.eases_the_start:
            return replace(network, divide_trunk=True)
        if isinstance(network, SRGAN) and self.profile.eases_the_start:
            return replace(network, smooth_start=True)
        return network

    def mfsr(self, blocks: int, refine: Wiring = None, edge: Wiring = None) -> MFSR:
        return self.sized(MFSR(blocks, refine=refine, edge=edge))

    def srgan(self, name: str, stage: int = 2, only: TextureClass | None = None, share: float = 1.0) -> Arm:
        """MMSR's model "X-Y" at the profile's size, trained for `share` of the profile's steps."""
        network, recipe = model_x_y(name, self.profile.recipe)
        return Arm(self.sized(network), stage, recipe.scaled(share), only=only)

    def mmsr(self, names: Sequence[str], router: Router, stage: int = 2, shares: ArrayLike = 1.0) -> RoutedArm:
        """An MMSR of models "X-Y", each trained on its own class for its share of the profile's steps."""
        require_one_each(len(names), router)
        parts = enumerate(zip(names, np.broadcast_to(shares, len(names)).tolist(), strict=True))
        return RoutedArm(
            [self.srgan(name, stage, TextureClass(router, k), share) for k, (name, share) in parts], router
        )

    def class_shares(self, router: Router) -> Callable[[], np.ndarray]:
        """Plan a count of the training fragments. Once it has run, the result gives each class's share of them."""
        classes = [TextureClass(replace(router, overlap=0), number) for number in range(len(router.labels))]

        def count(network: nn.Module, pair: Pair) -> dict[str, int]:
            return {str(one.number): len(one.corners(pair.lr)) for one in classes}

        counts = self.measure({"": Arm(Bicubic, 0)}, count, self.profile.train, seeds=1)

        def shares() -> np.ndarray:
            totals = counts.rows()[[str(one.number) for one in classes]].sum().to_numpy()
            return totals / totals.sum()

        return shares

    def router(self, **settings: Any) -> Router:
        """The paper's router, with the profile's fragments and an overlap in proportion."""
        return replace(Router(fragment=self.profile.fragment, overlap=self.profile.fragment // 8), **settings)

    def score(self, arms: Arms, on: Sets, seeds: int | None = None) -> Experiment:
        """Plan the profile's metrics for every arm and seed."""
        metrics = self.profile.metrics
        has_own = any(isinstance(metric, Metric) for metric in metrics)
        return self.measure(arms, OwnScores(metrics) if has_own else Scores(metrics), on, seeds)

    def picture(self, arms: Arms, on: ImageSet, side: int, corner: tuple[int, int] | None = None) -> Experiment:
        """Plan a square of each arm's output, at the first seed, for the first image of a set, and of the original.

        Without a `corner` (top, left), the square is the one with the most texture in the LR image.
        """
        on = replace(on, limit=1)
        outputs = self.measure(arms, Output(side, corner), on, seeds=1)
        original = self.measure({"original": Arm(Bicubic, 0)}, Output(side, corner, of_reference=True), on, seeds=1)
        return Experiment(outputs.jobs + original.jobs, self.store)

    def pictured(self, *names: str) -> dict[str, ImageSet]:
        """The embedded test photographs, and when computing in a large profile, those of these sets that are at hand.

        Only pictures of the embedded ones are ever published.
        """
        sets = {name: ImageSet("embedded", start=number) for number, name in enumerate(ImageSet("embedded").files)}
        if isinstance(self.store, LocalStore) and self.profile.judges_quality:
            sets |= {name: ImageSet(name) for name in names if ImageSet(name).is_at_hand or name != "PIRM"}
        return sets

    def measure(
        self, arms: Arms, probe: Probe, on: Sets, seeds: int | None = None, *, alone: bool = False
    ) -> Experiment:
        """Plan `probe(network, pair)` on each image. Editing the function, or anything that it uses, runs it anew."""
        sets = [ImageSet.of(images) for images in ([on] if isinstance(on, ImageSet | str | os.PathLike) else on)]
        self._check_sets(sets, probe)
        description = describe_probe(probe)
        probe = probe if isinstance(probe, Scores | OwnScores | Output) else Snapshot(probe)
        jobs = [
            (label, seed, Measurement(subject, images, probe, description, alone))
            for label, arm in arms.items()
            for seed, subject in enumerate(self._models(arm, seeds or self.profile.seeds))
            for images in sets
        ]
        self.planned += [job for _, _, job in jobs]
        return Experiment(jobs, self.store)

    def calculate(
        self, function: Callable[..., Any], cases: Mapping[str, tuple[Any, ...]], *, alone: bool = False
    ) -> Calculations:
        """Plan `function(*arguments)`, which gives a DataFrame, for each case. A timing must run `alone`."""
        jobs = {
            label: Calculation(Snapshot(function, *arguments), describe_function(function, *arguments), alone)
            for label, arguments in cases.items()
        }
        self.planned += jobs.values()
        return Calculations(jobs, self.store)

    def timings(self) -> Calculations:
        """Plan the timing of the papers' networks at full size, on an image as large as Set14's mean one."""
        networks = {name: PRESETS[name] for name in TIMED}
        return self.calculate(time_networks, {"": (networks, *self.profile.timing)}, alone=True)

    def follow(self, rounds: Generator[int, None, Any]) -> Followed:
        """Plan an experiment whose later jobs depend on its earlier results, such as a search.

        The generator plans some jobs, yields how many more such rounds will come, and resumes when they are done.
        """
        self.followed.append(followed := Followed(rounds))
        self._advance(followed)
        return followed

    def advance(self) -> bool:
        """Plan the next round of everything followed, now that all jobs are done. False if nothing was left."""
        unfinished = [followed for followed in self.followed if followed.rounds]
        for followed in unfinished:
            self._advance(followed)
        return bool(unfinished)

    def jobs_to_do(self, checked: set[object] | None = None) -> list[Job]:
        """The planned jobs that have no record yet, once their inputs have passed `check_inputs`."""
        assert isinstance(self.store, LocalStore)
        self._check_roles()
        jobs = self.store.missing(self.planned)
        check_inputs(jobs, self.store, checked)
        return jobs

    def _check_roles(self) -> None:
        """No image may serve in two of training, selection and testing."""
        profile = self.profile
        if used := dict.fromkeys(replace(images, damage=None) for job in self.planned for images in job.sets):
            own = [replace(one, damage=None) for one in (profile.train, profile.select, profile.whole_selection)]
            tests = [one for one in used if one not in own]
            require_disjoint(training=[profile.train], selection=[profile.select], test=tests)

    def _advance(self, followed: Followed) -> None:
        before, rounds, followed.rounds = len(self.planned), followed.rounds, None
        assert rounds
        try:
            followed.rounds_left, followed.rounds = next(rounds), rounds
        except StopIteration as end:
            followed.rounds_left, followed.returned, followed.has_returned = 0, end.value, True
        followed.last_round = self.planned[before:]

    def _check_sets(self, sets: list[ImageSet], probe: Probe) -> None:
        if len({images.name for images in sets}) < len(sets):
            raise SrlibError(f"two of {', '.join(images.source for images in sets)} would share a name in tables")
        for images in sets:
            if isinstance(self.store, LocalStore) and images.is_at_hand:
                _ = images.files  # a mistyped folder fails here, before it joins the plan
            for metric in (METRICS[name] for name in getattr(probe, "metrics", ()) if name in METRICS):
                if images.crop and images.crop < metric.least_side:
                    raise SrlibError(
                        f"{metric.label} needs {metric.least_side} pixels a side, "
                        f"and the {self.profile.name} profile scores crops of {images.crop}"
                    )

    def _models(self, arm: Arm | RoutedArm, seeds: int) -> Sequence[Untrained | Training | Assembled]:
        if isinstance(arm, Arm):
            return self._subjects(arm, seeds)
        by_class = (self._subjects(part, seeds) for part in arm.arms)
        return [Assembled(parts, arm.router) for parts in zip(*by_class, strict=True)]

    def _subjects(self, arm: Arm, seeds: int) -> list[Untrained | Training]:
        if arm.network is Bicubic:  # nothing to train or to seed
            return [Untrained(Bicubic, {"class": "Bicubic"}, 0)] * seeds
        if isinstance(arm.network, Description):
            make, description = arm.network, describe_network(arm.network)
            has_edge_loss = isinstance(make, MFSR) and make.edge == "parallel"
            origins = [Untrained(make, description, seed) for seed in range(seeds)]
        else:
            network = build(arm.network, 0)
            description, has_edge_loss = describe_network(network), has_edge_branch(network)
            snapshot = Snapshot(arm.network)
            origins = [Untrained(snapshot, description, seed) for seed in range(seeds)]
        recipe = _with_copied_terms((arm.recipe or self.profile.recipe).with_terms(arm.loss))
        if arm.stage == 1:
            recipe.require_no_terms_for_stage_2("give the Arm stage=2")
        recipe = recipe if has_edge_loss else recipe.with_loss(edge=0.0)  # or one run would have two keys
        train, select = self.profile.train, self.profile.select
        if arm.only:
            recipe, select = recipe.within(arm.only.router.fragment), self.profile.whole_selection

        def trained(subject: Untrained | Training, stage: Stage, into: Untrained | None = None) -> Training:
            ranked = self._ranked(recipe, subject.origin.seed) if stage.loss.rank else ()
            return Training(subject, train, stage, select, into, arm.only, ranked)

        if arm.start:
            starts = zip(self._subjects(arm.start, seeds), origins, strict=True)
            return [trained(start, recipe.perceptual, origin) for start, origin in starts]
        subjects: list[Untrained | Training] = [*origins]
        for stage in (recipe.pixel, recipe.perceptual)[: arm.stage]:
            subjects = [trained(subject, stage) for subject in subjects]
        return subjects

    def _ranked(self, recipe: Recipe, seed: int) -> tuple[Any, ...]:
        """The finished SRGAN and ESRGAN that RankSRGAN's ranker learns from. A table of the peers has both anyway."""
        arms = Arm(self.sized(SRGAN()), 2, recipe.for_peer("SRGAN")), Arm(self.mfsr(23), 2, recipe.for_peer("ESRGAN"))
        return tuple(self._subjects(arm, seed + 1)[seed] for arm in arms)


def _with_copied_terms(recipe: Recipe) -> Recipe:
    """A cell may change a loss's globals between the plan and the run."""

    def copied(stage: Stage) -> Stage:
        terms = [replace(term, function=Snapshot(term.function).load().func) for term in stage.loss.own]
        return stage.with_loss(own=tuple(terms))

    return replace(recipe, pixel=copied(recipe.pixel), perceptual=copied(recipe.perceptual))
