"""Complete verification, compared with brute force."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from scipy.optimize import OptimizeResult

import robonav_adv as ra
from robonav_adv.attacks import parse_attack
from robonav_adv.models.objectives import Misclassification
from robonav_adv.models.operators import Relu
from robonav_adv.verification import branching, compute_certified_radius, verifier
from robonav_adv.verification.alpha_beta import optimize_bound
from robonav_adv.verification.branch_and_bound import run_branch_and_bound
from robonav_adv.verification.crown import Margins, build_relaxation, verify_with_crown
from robonav_adv.verification.domains import Domains
from robonav_adv.verification.input_domain import InputBox
from robonav_adv.verification.linear_program import solve_leaf
from robonav_adv.verification.network import to_relu_network
from robonav_adv.verification.verifier import Specification, verify_specifications

from support.networks import (
    ARCHITECTURE_STRATEGY,
    ARCHITECTURES,
    SEED_STRATEGY,
    compute_exact_distance,
    create_affine_layer,
    create_dense_model,
    create_random_frames,
    create_random_model,
    draw_threat,
    sample_threat_grid,
)


def create_objective(model, frames):
    return Misclassification(model.predict_classes(frames), len(model.classes))


def run_search(model, frames, threat, timeout=20):
    objective = create_objective(model, frames)
    return run_branch_and_bound(model, threat.build_region(frames), objective, timeout)


def assert_matches_brute_force(model, frames, threat, points_per_axis=13):
    result, decisions = run_search(model, frames, threat), model.predict_classes(frames)
    assert (result.verified != result.falsified).all()
    assert np.array_equal(threat.build_region(frames).project(result.ranges), result.ranges)
    assert np.array_equal(model.predict_classes(result.ranges) != decisions, result.falsified)
    for row in np.flatnonzero(result.verified):
        assert (
            model.predict_classes(sample_threat_grid(frames[row], threat, points_per_axis))
            == decisions[row]
        ).all()
    return result


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@settings(max_examples=25)
@given(seed=SEED_STRATEGY, threat=draw_threat())
def test_search_matches_brute_force_on_every_frame(architecture, seed, threat):
    rng = np.random.default_rng(seed)
    assert_matches_brute_force(
        create_random_model(rng, architecture), create_random_frames(rng, 10), threat
    )


@pytest.mark.parametrize("max_sensors", [None, 2, 5])
@settings(max_examples=8)
@given(seed=SEED_STRATEGY)
def test_search_matches_brute_force_with_seven_sensors(max_sensors, seed):
    rng = np.random.default_rng(seed)
    model, frames = create_random_model(rng, "two hidden", 7, 12), create_random_frames(rng, 12, 7)
    assert_matches_brute_force(
        model, frames, ra.Threat(epsilon=0.12, max_sonars=max_sensors), points_per_axis=3
    )


@settings(max_examples=12)
@given(seed=SEED_STRATEGY)
def test_verdict_changes_at_exact_distance(seed):
    rng = np.random.default_rng(seed)
    model, frame = create_random_model(rng, "two hidden", 6, 3), create_random_frames(rng, 1, 6)
    distance = compute_exact_distance(model, frame[0])
    assume(0.002 < distance < 0.5)
    assert run_search(model, frame, ra.Threat(epsilon=distance - 2e-4)).verified[0]
    assert run_search(model, frame, ra.Threat(epsilon=distance + 2e-4)).falsified[0]
    assert compute_certified_radius(model, frame, ra.Threat(epsilon=0))[0] <= distance


@settings(max_examples=20)
@given(seed=SEED_STRATEGY, architecture=ARCHITECTURE_STRATEGY, threat=draw_threat())
def test_search_is_consistent_with_crown_and_all_attacks(seed, architecture, threat):
    rng = np.random.default_rng(seed)
    model, frames = create_random_model(rng, architecture), create_random_frames(rng, 16)
    region, is_verified = threat.build_region(frames), run_search(model, frames, threat).verified
    network = to_relu_network(model, region)
    margins = Margins.from_objective(create_objective(model, frames))
    assert (
        verify_with_crown(network, InputBox.from_region(region, network), margins) <= is_verified
    ).all()
    for name in ("noise", "fgsm", "bim", "pgd", "deepfool", "jsma", "apgd", "blackbox", "worst"):
        assert (is_verified <= ~parse_attack(name)(model, frames, threat).flipped).all(), name


def create_narrow_peak_model(sensor_count=6, center=1.0371, half_width=1e-3):
    """Class b is predicted only if the mean reading is within `half_width` / 2 of `center`."""
    ramps = create_affine_layer(
        np.full((sensor_count, 3), 1 / sensor_count),
        np.array([half_width, 0, -half_width]) - center,
    )
    peak = np.array([[0, 1], [0, -2], [0, 1]]) / half_width
    return create_dense_model(ramps, Relu(), create_affine_layer(peak, [0.5, 0]))


def test_verifier_finds_counterexample_missed_by_pgd_and_reuses_it_at_larger_epsilon():
    model, frames = create_narrow_peak_model(), np.ones((1, 6), np.float32)
    threats = [ra.Threat(epsilon=epsilon) for epsilon in (0.03, 0.04, 0.3)]
    assert not ra.attacks.PGD()(model, frames, threats[1]).flipped[0]
    specification = Specification(model, frames, model.predict_classes(frames), np.arange(1))
    result = [
        group
        for _, group in verify_specifications([specification], threats, timeout=20, worker_count=1)
    ]
    result.sort(key=lambda group: group.threat_index)
    assert [group.verdict for group in result] == ["proved", "broken", "broken"]
    assert [group.ranges.mean() for group in result[1:]] == pytest.approx([1.0371] * 2, abs=5e-4)


def test_linear_program_decides_leaves_without_bound_optimization(monkeypatch):
    monkeypatch.setattr("robonav_adv.verification.alpha_beta.STEP_COUNT", 0)
    monkeypatch.setattr(branching, "_MAX_INPUT_SPLIT_SENSORS", 0)
    rng = np.random.default_rng(1)
    model, frames = create_random_model(rng, "two hidden", width=5), create_random_frames(rng, 20)
    result = assert_matches_brute_force(model, frames, ra.Threat(epsilon=0.15))
    assert result.verified.any() and result.falsified.any()


@pytest.mark.parametrize("multiplier", [-1.0, 0.0, 1.0])
def test_leaf_is_not_verified_by_wrong_solver_result(multiplier, monkeypatch):
    solution = OptimizeResult(success=True, fun=1.0, x=np.ones(4))
    solution.ineqlin = OptimizeResult(marginals=np.array([multiplier]))
    monkeypatch.setattr("scipy.optimize.linprog", lambda *args, **kwargs: solution)
    # The model always predicts class b, but the reference class is a.
    network, leaf, relaxation = create_roots(
        create_dense_model(create_affine_layer([[0, 1]], [0, 0])), [[1]], ra.Threat(epsilon=0.1)
    )
    assert not solve_leaf(network, relaxation, leaf)[0]


def create_roots(model, frames, threat):
    region = threat.build_region(np.asarray(frames, np.float32))
    network = to_relu_network(model, region)
    margins = Margins.from_objective(
        Misclassification(np.zeros(len(frames), int), len(model.classes))
    )
    domains = Domains.create_roots(network, InputBox.from_region(region, network), margins)
    return network, domains, build_relaxation(network, domains.box, (domains.lower, domains.upper))


def test_input_split_covers_parent_domain():
    rng = np.random.default_rng(0)
    model, frames = create_random_model(rng, "two hidden", 2, 20), create_random_frames(rng, 1, 2)
    network, parents, relaxation = create_roots(model, frames, ra.Threat(epsilon=0.4))
    parameters = parents.split_signs, parents.alpha, parents.beta
    result = optimize_bound(network, relaxation, parents.box, parents.margin_weights, parameters)
    scores = np.hstack([relu.upper_intercept for relu in relaxation.relu_bounds])
    box = branching.split_domains(network, parents, result, scores, np.array([0])).box
    [sensor] = np.flatnonzero(box.upper[0] != box.upper[1])
    assert box.upper[0, sensor] == box.lower[1, sensor] == pytest.approx(frames[0, sensor])
    assert np.array_equal(box.lower[0], parents.box.lower[0])
    assert np.array_equal(box.upper[1], parents.box.upper[0])


def test_verdict_propagates_only_to_threats_where_it_holds(monkeypatch):
    monkeypatch.setattr(verifier, "run_screening", lambda *args: [])
    rng = np.random.default_rng(2)
    model, frames = create_random_model(rng, "two hidden"), create_random_frames(rng, 40)
    threats = [ra.Threat(epsilon=epsilon) for epsilon in (0.02, 0.08, 0.2)]
    specification = Specification(model, frames, model.predict_classes(frames), np.arange(40))
    result = np.zeros((3, 40))
    for _, group in verify_specifications([specification], threats, timeout=20, worker_count=1):
        result[group.threat_index, group.rows] += {"proved": 1, "broken": -1}[group.verdict]
    expected = [np.where(run_search(model, frames, threat).verified, 1, -1) for threat in threats]
    assert np.array_equal(result, expected) and len(set(result.sum(axis=1))) == 3


def test_timed_out_frame_is_neither_verified_nor_falsified():
    rng = np.random.default_rng(3)
    model = create_random_model(rng, "four hidden", 12, 32)
    frames = create_random_frames(rng, 40, 12)
    threat = ra.Threat(epsilon=0.03)
    result = run_search(model, frames, threat, timeout=0)
    assert result.timed_out.any()
    assert not (result.timed_out & (result.verified | result.falsified)).any()
