import numpy as np
import pytest

import robonav_adv as ra
from robonav_adv.attacks import parse_attack
from robonav_adv.models import Dense, ModelMetadata
from robonav_adv.models.operators import Affine
from robonav_adv.training.adversary import Adversary
from robonav_adv.training.augmentation import (
    RotationAugmenter,
    add_attacked_frames,
    add_noisy_frames,
)
from robonav_adv.training.config import TrainingConfig
from robonav_adv.training.dataset import Dataset
from robonav_adv.training.trainer import train_model

from support.training import create_frames, create_six_sensor_robot

ROBOT = create_six_sensor_robot(max_range=10)


def create_voting_dataset(seed):
    """Sensor 1 separates the classes by 4 cm. Each other one does by 1 m, in 85% of frames."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(2, size=1000)
    votes = np.where(rng.random((1000, 6)) < 0.85, labels[:, None], 1 - labels[:, None])
    ranges = 2 + votes + rng.normal(0, 0.02, (1000, 6))
    ranges[:, 0] = 2 + 0.04 * labels
    return Dataset(ranges.astype(np.float32), labels)


def compute_robust_accuracy(model, attack, threat):
    test_set = create_voting_dataset(1)
    attacked = parse_attack(attack)(model, test_set.ranges, threat)
    return ((attacked.clean_decisions == test_set.labels) & ~attacked.flipped).mean()


def test_adversarial_training_ignores_sensor_with_margin_below_epsilon():
    threat = ra.Threat(epsilon=0.06)
    config = TrainingConfig(hidden=16, dropout=0, epochs=60, learning_rate=0.1, weight_decay=0)
    undefended = train_model(create_voting_dataset(0), ROBOT, config)
    defense_config = config.model_copy(update={"defence": "adversarial", "epochs": 20})
    defended = train_model(
        create_voting_dataset(0), ROBOT, defense_config, [(parse_attack("pgd"), threat)]
    )
    # The majority vote of five sensors with an accuracy of 85% has an accuracy of 97.3%.
    assert compute_robust_accuracy(defended, "worst", threat) > 0.95
    assert compute_robust_accuracy(undefended, "worst", threat) < 0.5


def test_adversarial_training_approaches_majority_vote_under_spoofing():
    threat = ra.Threat(epsilon=5, max_sonars=1, direction="shorter")
    config = TrainingConfig(hidden=32, dropout=0, epochs=15, learning_rate=0.03)
    undefended = train_model(create_voting_dataset(0), ROBOT, config)
    defense_config = config.model_copy(update={"defence": "adversarial"})
    attacks = [(parse_attack("pgd:steps=4"), threat)]
    defended = train_model(create_voting_dataset(0), ROBOT, defense_config, attacks)
    # That vote tolerates one spoofed sensor in (97.3 + 83.5) / 2 = 90.4% of frames.
    assert compute_robust_accuracy(defended, "spoof", threat) > 0.85
    assert compute_robust_accuracy(undefended, "spoof", threat) < 0.75


def test_add_attacked_frames_applies_each_attack_at_rate_with_true_labels():
    # The margin of class 1 is the sum of the readings, so FGSM moves all in one direction.
    weight = np.tile(np.float32([0, 1, -9]), (6, 1))
    model = Dense(
        [Affine(weight, np.zeros(3, np.float32))], ModelMetadata("sum", ROBOT.action_names, 6)
    )
    dataset = Dataset(np.arange(1, 5, dtype=np.float32).repeat(6).reshape(4, 6), np.arange(4) % 2)
    adversaries = [
        Adversary(parse_attack("fgsm"), ra.Threat(epsilon=epsilon), dataset, ROBOT, 0)
        for epsilon in (0.1, 0.2)
    ]
    config = TrainingConfig(augmentation_rate=0.5)
    augmented = add_attacked_frames(dataset, model, adversaries, config, np.random.default_rng(0))
    source_rows = np.rint(augmented.ranges[:, 0]).astype(int) - 1
    assert augmented.labels.tolist() == dataset.labels[source_rows].tolist()
    offsets = (augmented.ranges - dataset.ranges[source_rows]).mean(axis=1) * (
        1 - 2 * augmented.labels
    )
    np.testing.assert_allclose(offsets, [0, 0, 0, 0, 0.1, 0.1, 0.2, 0.2], atol=1e-6)


@pytest.mark.parametrize(
    ("rate", "in_place", "clean_count", "noisy_count"),
    [(1, False, 1000, 1000), (2.5, False, 1000, 2500), (1, True, 0, 1000), (0.3, True, 700, 300)],
)
def test_add_noisy_frames_applies_variance_and_rate(rate, in_place, clean_count, noisy_count):
    dataset = Dataset(np.full((1000, 6), 5, np.float32), np.zeros(1000, int))
    config = TrainingConfig(variance=0.25, augmentation_rate=rate, in_place=in_place)
    errors = add_noisy_frames(dataset, ROBOT, config, np.random.default_rng(0)).ranges - 5
    is_noisy = errors.any(axis=1)
    assert ((~is_noisy).sum(), is_noisy.sum()) == (clean_count, noisy_count)
    assert errors[is_noisy].std() == pytest.approx(0.5, abs=0.02)


def test_add_noisy_frames_clips_to_sensor_range():
    dataset = Dataset(create_frames(), np.zeros(600, int))
    noisy = add_noisy_frames(
        dataset, create_six_sensor_robot(), TrainingConfig(), np.random.default_rng(0)
    ).ranges
    assert (noisy.min(), noisy.max()) == (0, 3)


def test_adversary_reads_delay_history_from_dataset():
    dataset = Dataset(create_frames(), np.zeros(600, int))
    adversary = Adversary(parse_attack("delay:frames=2"), ra.Threat(epsilon=0), dataset, ROBOT, 0)
    rows = np.array([300, 7, 50])
    model = ra.load_model("rule", robot=ROBOT)
    delayed = adversary.perturb_frames(model, dataset.ranges[rows], rows, rows)
    np.testing.assert_array_equal(delayed, dataset.ranges[rows - 2])


@pytest.mark.parametrize("attack", sorted(set(ra.attacks.REGISTRY) - {"crash"}))
def test_adversarial_training_supports_every_attack(attack):
    dataset = create_voting_dataset(0)[:16]
    config = TrainingConfig(defence="adversarial", hidden=4, epochs=2, dropout=0)
    attacks = [(parse_attack(attack), ra.Threat(epsilon=0.2))]
    defended = train_model(dataset, ROBOT, config, attacks).compute_scores(dataset.ranges)
    undefended = train_model(dataset, ROBOT, config).compute_scores(dataset.ranges)
    assert np.array_equal(defended, undefended) == (attack in ("none", "absorb"))


def test_rotate_frames_shifts_sensors_in_angular_order():
    degrees = np.float32([120, 0, 300, 60, 240, 180])
    robot = create_six_sensor_robot(sonars=[{"degrees": angle} for angle in degrees.tolist()])
    dataset = Dataset(np.tile(degrees, (100, 1)), np.zeros(100, int))
    augmenter = RotationAugmenter(ra.load_model("rule", robot=robot), robot, dataset)
    rotated = augmenter.rotate_frames(dataset.ranges, np.random.default_rng(0))
    rotations = np.unique((rotated.ranges - degrees) % 360, axis=0)
    assert rotations.tolist() == [[angle] * 6 for angle in range(0, 360, 60)]


def test_rotation_augmentation_removes_spurious_correlation():
    """Sensor 1 is anticorrelated with sensor 4 in the training frames only."""
    ranges = create_frames()
    labels = (ranges[:, 3] < 1.5).astype(np.intp)
    ranges[:, 0] = np.random.default_rng(0).uniform(0.3, 1.7, 600) + 1.3 * labels
    test_ranges = create_frames(seed=1)

    def compute_accuracy(weight):
        config = TrainingConfig(hidden=16, epochs=20, dropout=0, turned_weight=weight)
        model = train_model(Dataset(ranges, labels), ROBOT, config)
        return (model.predict_classes(test_ranges) == (test_ranges[:, 3] < 1.5)).mean()

    assert compute_accuracy(0) < 0.9 < 0.93 < compute_accuracy(0.5)


def test_sparsity_removes_uninformative_sensors():
    dataset = Dataset(create_frames(), (create_frames()[:, 3] < 1.5).astype(np.intp))
    model = train_model(dataset, ROBOT, TrainingConfig(hidden=8, epochs=60, sparsity=0.05))
    weights = np.linalg.norm(model.layers[0].weight, axis=1)
    assert np.delete(weights, 3).max() < 0.01 * weights[3]
