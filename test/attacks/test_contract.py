"""The contract of every attack, including the known defects of other attack libraries."""

import copy
import random

import numpy as np
import pytest
import torch

import robonav_adv as ra
from robonav_adv.attacks import REGISTRY, format_attack, parse_attack
from robonav_adv.attacks.streaming import StreamingAttacker

from support.networks import ACTIONS, create_linear_model, rescale_model, to_torch_module

ALL_ATTACKS = [*REGISTRY, "blackbox:sees=decisions", "spoof:aim=random", "jam:reads=min"]
OPTIMIZING_ATTACKS = [
    name
    for name in ALL_ATTACKS
    if parse_attack(name).uses_model and parse_attack(name).uses_epsilon
]
# `crash` skips flips that lead away from the wall.
MISCLASSIFYING_ATTACKS = [name for name in OPTIMIZING_ATTACKS if name != "crash"]
THREATS = {
    "plain": {},
    "l2": {"norm": "l2"},
    "mask": {"sonars": "11-15,19"},
    "two sensors": {"max_sonars": 2},
    "two of a mask in l2": {"max_sonars": 2, "sonars": "10-20", "norm": "l2"},
    "no sensor": {"max_sonars": 0},
    "shorter": {"direction": "shorter"},
    "longer": {"direction": "longer"},
    "per sensor": {"epsilon": np.linspace(0, 0.6, 24)},
    "target": {"target": "slight left turn"},
    "unbounded": {"epsilon": np.inf},
    "zero": {"epsilon": 0},
}
TOLERANCE = 1e-6


@pytest.fixture(scope="module")
def model():
    return ra.load_model("standard")


@pytest.fixture(scope="module")
def frames(drive):
    frames = drive.ranges[::15].copy()
    frames[0, 3], frames[1, 12] = 5.087, 0.01
    frames.flags.writeable = False
    return frames


@pytest.mark.parametrize("backend", ["dense", "torch"])
@pytest.mark.parametrize("name", ALL_ATTACKS)
def test_attack_satisfies_every_threat_constraint(name, backend, model, frames):
    attack = parse_attack(name)
    if backend == "torch":
        model, frames = ra.load_model(to_torch_module(model), ACTIONS), frames[:6]
    for constraints in THREATS.values():
        threat = ra.Threat(**{"epsilon": 0.3, **constraints})
        attacked = attack(model, frames, threat)
        change = attacked.ranges.astype(float) - frames
        assert attacked.ranges.dtype == np.float32
        assert (attacked.ranges >= 0).all()
        assert (attacked.ranges <= np.maximum(frames, 5)).all()
        if attack.uses_epsilon:
            assert (
                np.abs(change) <= np.add(threat.epsilon, TOLERANCE * np.sign(threat.epsilon))
            ).all()
            if threat.norm == "l2":
                assert (np.linalg.norm(change, axis=1) <= threat.epsilon + 2 * TOLERANCE).all()
        if threat.sonars:
            assert set(np.flatnonzero(change.any(axis=0)) + 1) <= set(threat.sonars)
        if threat.max_sonars is not None:
            assert np.count_nonzero(change, axis=1).max() <= threat.max_sonars
        assert (change * {"both": 0, "shorter": -1, "longer": 1}[threat.direction] >= 0).all()
        before, after = model.predict_classes(frames), model.predict_classes(attacked.ranges)
        on_target = after == model.classes.index("Slight-Left-Turn") if threat.target else True
        assert np.array_equal(attacked.flipped, (after != before) & on_target)


@pytest.mark.parametrize("name", MISCLASSIFYING_ATTACKS)
def test_attack_outperforms_noise_under_each_threat(name, model, frames):
    for threat_name in ("plain", "l2", "mask", "two sensors", "shorter", "longer", "per sensor"):
        threat = ra.Threat(**{"epsilon": 0.3, **THREATS[threat_name]})
        flip_count = parse_attack(name)(model, frames, threat).flipped.sum()
        assert flip_count > parse_attack("noise")(model, frames, threat).flipped.sum(), threat_name


@pytest.mark.parametrize("name", OPTIMIZING_ATTACKS)
def test_attack_is_invariant_to_logit_scale_shift_and_softmax(name, model, frames):
    attack, threat = parse_attack(name), ra.Threat(epsilon=0.2)
    softmax_module = torch.nn.Sequential(
        to_torch_module(rescale_model(model, 2000)), torch.nn.Softmax(dim=1)
    )
    flip_count = attack(model, frames, threat).flipped.sum()
    assert flip_count > 10
    for other in (
        rescale_model(model, 2000),
        rescale_model(model, shift=-100),
        ra.load_model(softmax_module, ACTIONS),
    ):
        assert attack(other, frames, threat).flipped.sum() >= flip_count - 2


@pytest.mark.parametrize("class_count", [2, 3, 12])
@pytest.mark.parametrize("name", MISCLASSIFYING_ATTACKS)
def test_attack_flips_linear_model_only_beyond_closed_form_distance(name, class_count):
    weight = np.zeros((5, class_count))
    weight[:, 1] = [1, -2, 0.5, 3, -1.5]
    frame = np.full((1, 5), 2, np.float32)
    bias = np.full(class_count, -30.0)
    bias[:2] = 0, -(frame @ weight)[0, 1] - 0.8
    model, attack = create_linear_model(weight, bias), parse_attack(name)
    assert not attack(model, frame, ra.Threat(epsilon=0.099)).flipped[0]
    assert attack(model, frame, ra.Threat(epsilon=0.103)).flipped[0]


@pytest.mark.parametrize("name", ALL_ATTACKS)
def test_attack_result_is_independent_of_batching(name, model, frames):
    def create_attacker():
        return StreamingAttacker(
            parse_attack(name), model, ra.Threat(epsilon=0.1), ra.load_robot(), seed=3
        )

    frame_numbers, attacker = np.arange(len(frames)), create_attacker()
    batched = create_attacker()(frames, frame_numbers)
    sequential = np.concatenate(
        [attacker(frames[n : n + 1], frame_numbers[n : n + 1]) for n in frame_numbers]
    )
    assert np.array_equal(model.predict_classes(batched), model.predict_classes(sequential))
    assert np.isclose(batched, sequential, atol=1e-4).all(axis=1).mean() >= 0.85


@pytest.mark.parametrize("name", ALL_ATTACKS)
def test_attack_handles_empty_single_float64_and_nan_input(name, model, frames):
    attack, threat = parse_attack(name), ra.Threat(epsilon=0.1)
    assert attack(model, frames[:0], threat).ranges.shape == (0, 24)
    assert attack(model, frames[0], threat).ranges.shape == (24,)
    float64_frames = frames.astype(float) + 1e-9
    if attack.uses_epsilon:
        assert np.array_equal(
            attack(model, float64_frames, ra.Threat(epsilon=0)).ranges, float64_frames
        )
    with_nan = frames.copy()
    with_nan[-1, 5] = np.nan
    attacked = attack(model, with_nan, threat)
    assert np.array_equal(attacked.flipped[:-1], attack(model, frames[:-1], threat).flipped)
    assert np.array_equal(attacked.ranges[-1], with_nan[-1], equal_nan=True)
    assert not np.shares_memory(attack(model, frames, threat).ranges, frames)


@pytest.mark.parametrize("name", ALL_ATTACKS)
def test_attack_terminates_on_constant_model(name, frames):
    constant_model = create_linear_model(np.zeros((24, 4)), [1, 0, 0, 0], ACTIONS)
    attacked = parse_attack(name)(constant_model, frames[:3], ra.Threat(epsilon=np.inf))
    assert not attacked.flipped.any()
    assert np.isfinite(attacked.ranges).all()


@pytest.mark.parametrize("name", ALL_ATTACKS)
def test_attack_preserves_torch_module_and_global_random_state(name, model, frames):
    module = torch.nn.Sequential(torch.nn.Dropout(0.5), to_torch_module(model)).train()
    weights = copy.deepcopy(module.state_dict())
    states = random.getstate(), np.random.get_state()[1].copy(), torch.get_rng_state()
    wrapped = ra.load_model(module, ACTIONS)
    attacked = parse_attack(name)(wrapped, frames[:8], ra.Threat(epsilon=0.1))
    assert np.array_equal(attacked.clean_decisions, model.predict_classes(frames[:8]))
    assert all(submodule.training for submodule in module.modules())
    assert all(p.grad is None and p.requires_grad for p in module.parameters())
    assert all(torch.equal(value, weights[key]) for key, value in module.state_dict().items())
    assert random.getstate() == states[0]
    assert np.array_equal(np.random.get_state()[1], states[1])
    assert torch.equal(torch.get_rng_state(), states[2])


@pytest.mark.parametrize("name", ALL_ATTACKS)
def test_format_attack_inverts_parse_attack(name):
    assert format_attack(parse_attack(name)) == name


def test_attack_result_is_complete_when_frames_exceed_batch_size(model, drive):
    frames, threat = np.tile(drive.ranges, (4, 1)), ra.Threat(epsilon=0.1)
    attack = parse_attack("noise")
    assert len(frames) > attack.get_batch_size(24)
    result = attack(model, frames, threat)
    last = attack(model, frames[-5:], threat, frame_numbers=np.arange(len(frames))[-5:])
    assert np.array_equal(result.ranges[-5:], last.ranges)
    assert np.array_equal(result.clean_decisions, model.predict_classes(frames))
