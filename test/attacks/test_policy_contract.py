"""The contract of every attack on policy files, and on wide scans."""

import tracemalloc

import numpy as np
import pytest

import robonav_adv as ra
from robonav_adv.attacks import REGISTRY, parse_attack
from robonav_adv.attacks.streaming import StreamingAttacker
from robonav_adv.evaluation.adaptive_attacker import AdaptiveAttacker
from robonav_adv.models import DifferentiableModel
from robonav_adv.robot.spaces import Observation
from robonav_adv.robot.threat import compute_top_k_mask
from robonav_adv.simulation.pipeline import PipelineStep

from support.small_policies import (
    ANGULAR_SCALE,
    LINEAR_SCALE,
    MAX_RANGE,
    MIN_RANGE,
    POLICY_TYPES,
    create_recording,
    load_policy,
    write_policy,
    write_policy_of_type,
)

OPTIMIZING_ATTACKS = ["fgsm", "bim", "pgd", "deepfool", "jsma", "apgd", "blackbox", "worst"]
THREATS = [
    {"norm": "l2", "direction": "shorter"},
    {"sonars": "3-9", "max_sonars": 2, "direction": "longer"},
    {"epsilon": tuple(np.linspace(0, 0.3, 12)), "target": "left"},
]
SCALES = np.array([LINEAR_SCALE, ANGULAR_SCALE])


@pytest.fixture(scope="module", params=POLICY_TYPES)
def options(request, tmp_path_factory):
    options = write_policy_of_type(tmp_path_factory.mktemp("policy"), request.param)
    has_gradients = isinstance(load_policy(options), DifferentiableModel)
    assert has_gradients == (request.param != "no gradients")
    return options


def create_pipeline(options, attack, window, lookahead):
    model, robot = load_policy(options), ra.load_robot(options["robot"])
    attacker = StreamingAttacker(parse_attack(attack), model, ra.Threat(epsilon=0.1), robot)
    perturbation = AdaptiveAttacker(attacker, window, lookahead=lookahead)
    return PipelineStep(model.policy, window, perturbation), perturbation


def test_attack_satisfies_threat_for_each_policy_type(options):
    model, frames = load_policy(options), create_recording(3).ranges
    frames[0, 4], frames[1, 5] = MAX_RANGE - 0.05, MIN_RANGE + 0.05
    for attack in map(parse_attack, REGISTRY):
        if attack.needs_gradient and not isinstance(model, DifferentiableModel):
            with pytest.raises(ra.InputError, match="needs gradients"):
                attack(model, frames, ra.Threat(epsilon=0.1))
            continue
        for constraints in THREATS:
            threat = ra.Threat(**{"epsilon": 0.2, **constraints})
            ranges = attack(model, frames, threat, robot=ra.load_robot(options["robot"])).ranges
            change = ranges.astype(float) - frames
            assert np.float32(MIN_RANGE) <= ranges.min() <= ranges.max() <= MAX_RANGE
            if attack.uses_epsilon:
                assert (np.abs(change) <= np.add(threat.epsilon, 1e-6)).all()
                assert threat.norm == "linf" or np.linalg.norm(change, axis=1).max() < 0.20001
            if threat.sonars:
                assert not change[:, [0, 1, 9, 10, 11]].any()
                assert np.count_nonzero(change, axis=1).max() <= 2
            assert (change * {"both": 0, "shorter": -1, "longer": 1}[threat.direction] >= 0).all()


@pytest.mark.parametrize(("attack", "window"), [("worst", 1), ("delay:frames=2+worst", 3)])
def test_attacked_stream_is_independent_of_batching(options, attack, window):
    clean = create_recording(8, episode_starts=np.arange(8) == 5).observations
    expected = create_pipeline(options, attack, window, True)[0].process_frames(clean, np.arange(8))
    pipeline = create_pipeline(options, attack, window, True)[0]
    batches = np.split(np.arange(8), [1, 4])
    parts = [pipeline.process_frames(clean.select_rows(rows), rows) for rows in batches]
    for actual, reference in zip(zip(*parts, strict=True), expected, strict=True):
        np.testing.assert_allclose(np.concatenate(actual), reference, atol=1e-5)


def test_attacked_stream_of_robot_is_independent_of_other_robots(options):
    recording, numbers = create_recording(12), np.arange(12).reshape(4, 3)
    clean = Observation(recording.ranges[numbers], recording.goals[numbers])
    pipeline, perturbation = create_pipeline(options, "delay:frames=1+worst", 3, False)
    pipeline.process_frames(clean.select_rows(np.s_[:2]), numbers[:2])
    for component in (pipeline, perturbation):
        component.select_robots(np.array([False, False, True]))
    outputs = pipeline.process_frames(clean.select_rows(np.s_[2:, 2:]), numbers[2:, 2:])[1]
    alone = create_pipeline(options, "delay:frames=1+worst", 3, False)[0]
    expected = alone.process_frames(clean.select_rows(np.s_[:, 2]), numbers[:, 2])[1]
    np.testing.assert_allclose(outputs, expected[2:], atol=1e-5)


@pytest.mark.parametrize("name", OPTIMIZING_ATTACKS)
def test_attack_reaches_closed_form_deviation_of_linear_policy(name, tmp_path):
    weights = np.random.default_rng(2).normal(size=(12, 2))
    weights[:6, 0] = weights[6:, 1] = 0
    model, frames = load_policy(write_policy(tmp_path, weights)), create_recording(2).ranges
    expected, attack = 0.1 * np.abs(weights).sum(axis=0) * SCALES, parse_attack(name)
    deviation = attack(model, frames, ra.Threat(epsilon=0.1)).deviation
    np.testing.assert_allclose(np.abs(deviation), [expected] * 2, rtol=1e-4)
    for target, axis, sign in [
        ("faster", 0, 1),
        ("Slower", 0, -1),
        ("left", 1, 1),
        ("right", 1, -1),
    ]:
        deviation = attack(model, frames, ra.Threat(epsilon=0.1, target=target)).deviation
        np.testing.assert_allclose(deviation[:, axis], sign * expected[axis], rtol=1e-4)


@pytest.mark.parametrize("beam_count", [360, 4096])
def test_attack_is_strong_in_bounded_memory_on_wide_scan(beam_count, tmp_path):
    weights = np.zeros((beam_count, 2))
    weights[:, 1] = np.sin(np.linspace(0, 20, beam_count)) / beam_count
    weights[77, 1] = 0.1
    model = load_policy(write_policy(tmp_path, weights))
    frames = create_recording(2, beam_count).ranges
    gains = 0.1 * ANGULAR_SCALE * np.sort(np.abs(weights[:, 1]))[::-1]
    tracemalloc.start()
    try:
        for name, count in [("jsma", None), ("blackbox", None), ("worst", None), ("worst", 2)]:
            attacked = parse_attack(name)(model, frames, ra.Threat(epsilon=0.1, max_sonars=count))
            assert np.abs(attacked.deviation[:, 1]).min() > 0.9 * gains[:count].sum(), name
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()


def test_subset_search_finds_critical_beam_without_gradients(tmp_path):
    weights = np.random.default_rng(3).normal(0, 1e-3, (1080, 2))
    weights[701, 1] = -1
    model = load_policy(write_policy(tmp_path, weights, gradients=False))
    frames, threat = create_recording(1, 1080).ranges, ra.Threat(epsilon=0.1, max_sonars=1)
    assert np.flatnonzero(ra.attacks.Worst()(model, frames, threat).ranges != frames) == [701]


def test_threat_takes_range_limits_from_robot(tmp_path):
    options = write_policy(tmp_path, np.ones((3, 2)))
    model, frame = load_policy(options), np.float32([7, 7.95, 2])
    threat, attack = ra.Threat(epsilon=0.1, target="left"), ra.attacks.FGSM()
    assert threat.build_region(frame[None]).upper[0] == pytest.approx([7.1, 8.05, 2.1])
    assert attack(model, frame, threat).ranges == pytest.approx([7.1, 8, 2.1])
    robot = ra.load_robot(options["robot"]).model_copy(update={"max_range": 7.05})
    assert attack(model, frame, threat, robot=robot).ranges == pytest.approx([7.05, 7.95, 2.1])
    assert (ra.attacks.Jam(share=1)(model, frame, threat).ranges == MAX_RANGE).all()


def test_attack_rejects_action_name_as_target_of_continuous_policy(tmp_path):
    model = load_policy(write_policy(tmp_path, np.ones((3, 2))))
    with pytest.raises(ra.InputError, match="'up'; expected one of faster, slower, left, right"):
        ra.attacks.PGD()(model, np.ones(3), ra.Threat(epsilon=0.1, target="up"))


@pytest.mark.parametrize("count", [0, 1, 8, 9, 30, 40])
def test_top_k_mask_matches_stable_sort_with_ties(count):
    values = np.random.default_rng(count).integers(-3, 3, (2, 5, 30)).astype(np.float32)
    ranks = np.argsort(np.argsort(-values, kind="stable"))
    assert np.array_equal(compute_top_k_mask(values, count), ranks < count)
