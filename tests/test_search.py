"""MFS: each equation against values worked out by hand, then the search as a whole."""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields

import numpy as np
import pytest
from numpy import array

import srlib
from srlib import Dimension
from srlib.engine import optimisers
from srlib.methods.flock import (
    Flock,
    Parts,
    keep_watch,
    particle_swarm,
    produce,
    scrounge,
    sentinel_count,
    tent_sequence,
)
from srlib.methods.functions import FOR_TESTING, FOR_TUNING
from srlib.methods.rivals import SAMPLERS, rival_search
from srlib.methods.space import Space
from srlib.methods.surface import Surface

BOX, UNTUNED = [(-1, 1)] * 3, Parts(pso=False)


def bowl(x):
    return ((x - [0.4, -0.6, 0.2]) ** 2).sum(axis=-1)


def test_eq_8_and_why_it_is_nudged():
    assert tent_sequence(array([0.15]), np.zeros((4, 1))).ravel() == pytest.approx([0.15, 0.3, 0.6, 0.8, 0.4])
    assert tent_sequence(array([0.15]), np.zeros((60, 1)))[-1] == 0
    start = Flock([(0, 1)], population=500, parts=UNTUNED).ask()
    assert len(np.unique(start)) == 500 and np.histogram(start, 5, (0, 1))[0].min() > 60


def test_eq_9_for_each_kind_of_dimension():
    space = Space([(2, 10), Dimension(1e-4, 1, log=True), Dimension(1, 4, integer=True)])
    positions = array([[-1, -1, -1], [0, 0, -0.1], [0.5, 0.5, 0.51], [1, 1, 1]])
    np.testing.assert_allclose(space.values(positions), [[2, 1e-4, 1], [6, 1e-2, 2], [8, 0.1, 4], [10, 1, 4]])
    np.testing.assert_allclose(space.positions([8, 0.1, 4]), [0.5, 0.5, 0.75])
    assert sorted(space.spread(4, seed=0)[:, 2]) == [1, 2, 3, 4]


def test_eq_10():
    x, rank, alpha, q = array([[1.0, -0.5], [0.2, 0.4]]), array([1, 2]), array([0.5, 0.1]), array([0.3, -0.1])
    safe = [[0.818731, -0.409365], [0.027067, 0.054134]]  # times e^−0.2 and e^−2
    np.testing.assert_allclose(produce(x, rank, 10, True, alpha, q), safe, atol=1e-6)
    np.testing.assert_allclose(produce(x, rank, 10, False, alpha, q), [[1.3, -0.2], [0.1, 0.3]])


def test_eq_11():
    x, a = array([[0.5, -0.3], [-0.9, 0.9]]), array([[1, -1], [1, 1]])
    moved = scrounge(x, array([2, 3]), 4, array([0.1, 0.3]), array([0.9, 0.0]), array([9.0, 0.5]), a)
    step = array([0.4, 0.6]) @ np.linalg.pinv(a[:1])  # |X − X_P| · A⁺, which is −0.1
    np.testing.assert_allclose(moved, [array([0.1, 0.3]) + step, [0.610701, 0.452419]], atol=1e-6)  # e^0.2, e^−0.1


def test_eq_12():
    x, beta = array([[0.2, 0.2], [0.6, -0.4]]), array([[9.0, 9.0], [0.5, -1.0]])
    moved = keep_watch(x, array([1.0, 2.0]), (x[0], 1.0), (array([1.0, -0.2]), 5.0), beta, array([0.5, 9.0]))
    np.testing.assert_allclose(moved, [[0.1, 0.15], [0.4, -0.4]])


def test_eq_13():
    assert [sentinel_count(20, 0.3, 0.1, t / 10) for t in (0, 2, 5, 9)] == [6, 5, 3, 2]
    assert sentinel_count(4, 0.1, 0.05, 0.9) == 1


@pytest.mark.parametrize("function", (FOR_TESTING | FOR_TUNING).values())
def test_each_test_function_has_its_least_value_of_0_at_the_origin(function):
    assert function(np.zeros(4)) == pytest.approx(0, abs=1e-12)
    assert function(np.random.default_rng(0).uniform(-1, 1, (99, 4))).min() > 0


def test_the_swarm_finds_a_bowls_bottom():
    rng = np.random.default_rng(0)
    assert particle_swarm(bowl, rng.uniform(-1, 1, (15, 3)), 60, rng) == pytest.approx([0.4, -0.6, 0.2], abs=0.01)


def test_mfs_counts_every_evaluation_and_returns_the_best():
    seen = []
    found = srlib.mfs(lambda x: seen.append(x) or bowl(x), BOX, population=20, iterations=40)
    assert found.nfev == len(seen) == 800
    assert found.fun == bowl(array(seen)).min() == bowl(found.x) < 1e-3


@pytest.mark.parametrize("part", [field.name for field in fields(Parts)])
def test_each_part_can_be_switched_off_at_equal_cost(part):
    whole, less = (srlib.mfs(bowl, BOX, 10, 6, parts=parts) for parts in (Parts(), Parts(**{part: False})))
    assert less.nfev == whole.nfev == 60 and not np.array_equal(less.points, whole.points)


def test_points_keep_to_their_bounds_and_kinds():
    bounds = [Dimension(1, 23, integer=True), Dimension(1e-5, 0.1, log=True), (-3, -2)]
    points = srlib.mfs(lambda x: -x.sum(), bounds, parts=UNTUNED).points
    assert (points >= [1, 1e-5, -3]).all() and (points <= [23, 0.1, -2]).all() and not (points[:, 0] % 1).any()


def test_a_generation_gives_the_same_search_however_it_is_evaluated():
    sizes, plain = [], srlib.mfs(bowl, BOX, 8, 3, parts=UNTUNED)
    batched = srlib.mfs(lambda x: sizes.append(x.shape) or bowl(x), BOX, 8, 3, parts=UNTUNED, vectorized=True)
    with ThreadPoolExecutor(3) as executor:
        spread = srlib.mfs(bowl, BOX, 8, 3, parts=UNTUNED, executor=executor)
    assert sizes == [(8, 3)] * 3
    assert plain.points.tolist() == batched.points.tolist() == spread.points.tolist()


@pytest.mark.parametrize("failure", [lambda: math.nan, lambda: -math.inf, lambda: 1 / 0, lambda: None])
def test_an_undefined_or_failed_evaluation_never_wins(failure):
    found = srlib.mfs(lambda x: failure() if x[0] > 0 else bowl(x), BOX, parts=UNTUNED)
    assert found.x[0] <= 0 and found.fun == bowl(found.x) and np.isfinite(found.points).all()


def test_an_objective_that_never_works_is_an_error(tmp_path):
    with pytest.raises(ZeroDivisionError):
        srlib.mfs(lambda x: 1 / 0, BOX, parts=UNTUNED, journal=tmp_path / "journal")
    assert not (tmp_path / "journal").exists()
    with pytest.raises(srlib.SrlibError, match="no evaluation gave a finite"):
        srlib.mfs(lambda x: math.nan, BOX, parts=UNTUNED)


def test_an_interrupted_search_goes_on_and_evaluates_nothing_twice(tmp_path):
    calls = []

    def interrupted_once(x):
        calls.append(x)
        if len(calls) == 13:
            raise KeyboardInterrupt
        return bowl(x)

    options = {"population": 5, "iterations": 4, "parts": UNTUNED, "journal": tmp_path / "search.json"}
    with pytest.raises(KeyboardInterrupt):
        srlib.mfs(interrupted_once, BOX, **options)
    resumed = srlib.mfs(interrupted_once, BOX, **options)
    assert len(calls) == 21
    assert resumed.points.tolist() == srlib.mfs(bowl, BOX, 5, 4, parts=UNTUNED).points.tolist()
    with pytest.raises(srlib.SrlibError, match="seed was 0, is now 1"):
        srlib.mfs(bowl, BOX, seed=1, **options)


@pytest.mark.parametrize("bounds", [[], [(1, 1)], [(0, math.inf)]])
def test_impossible_bounds_are_refused(bounds):
    with pytest.raises(srlib.SrlibError):
        srlib.mfs(bowl, bounds)


@pytest.mark.parametrize("name", SAMPLERS)
def test_rivals_get_equal_evaluations_and_repeat_by_seed(name):
    first, again = (rival_search(name, bowl, BOX, 30, seed=1) for _ in range(2))
    assert first.nfev == 30 and first.fun == again.fun == bowl(first.points).min()


def test_the_surface_predicts_a_smooth_function_and_admits_that_noise_is_noise():
    rng, points = np.random.default_rng(0), Space(BOX).spread(60, seed=0)
    surface, unseen = Surface(BOX, points, [np.inf, *bowl(points[1:])]), rng.uniform(-0.8, 0.8, (50, 3))
    assert np.abs(surface(unseen) - bowl(unseen)).max() < 0.1 and surface.held_out_error() < 0.1
    assert Surface(BOX, points, rng.normal(size=60)).held_out_error() > 0.8


def test_a_journal_notices_another_objective(tmp_path):
    def with_penalty_above(limit):  # it agrees with the others nearly everywhere
        return lambda x: bowl(x) + (x[0] > limit)

    options = {"population": 5, "iterations": 2, "parts": UNTUNED, "journal": tmp_path / "search.json"}
    first = srlib.mfs(with_penalty_above(1e9), BOX, **options)
    stored = options["journal"].read_bytes()
    for other in (with_penalty_above(2e9), lambda x: -bowl(x)):
        with pytest.raises(srlib.SrlibError, match="journal of another objective"):
            srlib.mfs(other, BOX, **options)
    assert options["journal"].read_bytes() == stored
    assert srlib.mfs(with_penalty_above(1e9), BOX, **options).fun == first.fun


def test_a_journal_outlives_an_edit_to_srlib_unless_the_objective_shows_it(tmp_path, monkeypatch):
    def search():
        journal = tmp_path / "search.json"
        return srlib.mfs(lambda x: bowl(x) + optimisers.ADAM_BETAS[0], BOX, 5, 2, parts=UNTUNED, journal=journal).fun

    first = search()
    monkeypatch.setattr(optimisers, "ADAM_BETAS", (0.9, 0.5))
    assert search() == first
    monkeypatch.setattr(optimisers, "ADAM_BETAS", (0.5, 0.5))
    with pytest.raises(srlib.SrlibError, match="journal of another objective"):
        search()
