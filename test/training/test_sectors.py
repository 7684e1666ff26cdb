import numpy as np
import pytest

from robonav_adv.training.config import TrainingConfig
from robonav_adv.training.dataset import Dataset
from robonav_adv.training.sectors import MAX_SECTORS, find_sectors
from robonav_adv.training.trainer import train_model

from support.training import create_frames, create_six_sensor_robot

ROBOT = create_six_sensor_robot()
RANGES = create_frames(2000)
LABELS = ROBOT.compute_rule_actions(RANGES)


def find_distinct_sectors(dataset, angles=ROBOT.angles):
    """Two branches of the search may find the same sector."""
    sectors = find_sectors(dataset, angles)
    return {(tuple(sorted(s.sensor_indices.tolist())), round(s.threshold, 1)) for s in sectors}


def test_find_sectors_recovers_rule_sectors_with_wraparound():
    assert find_distinct_sectors(Dataset(RANGES, LABELS)) == {((0, 1, 5), 0.8), ((3,), 1.5)}


def test_find_sectors_uses_angular_adjacency_for_permuted_columns():
    order = np.array([3, 0, 4, 1, 2, 5])
    sectors = find_distinct_sectors(Dataset(RANGES[:, order], LABELS), ROBOT.angles[order])
    assert sectors == {((1, 3, 5), 0.8), ((0,), 1.5)}


def test_find_sectors_tolerates_label_noise():
    rng = np.random.default_rng(1)
    labels = np.where(rng.random(2000) < 0.1, rng.integers(3, size=2000), LABELS)
    assert find_distinct_sectors(Dataset(RANGES, labels)) >= {((0, 1, 5), 0.8), ((3,), 1.5)}


@pytest.mark.parametrize("ranges", [RANGES[:200], np.ones((200, 6), np.float32)])
def test_find_sectors_terminates_on_uninformative_labels(ranges):
    assert 1 <= len(find_distinct_sectors(Dataset(ranges, np.arange(200) % 3))) <= MAX_SECTORS


def test_sector_network_learns_rule_from_labels():
    config = TrainingConfig(architecture="sectors", hidden=16, epochs=30)
    model = train_model(Dataset(RANGES, LABELS), create_six_sensor_robot(rule=[]), config)
    test_ranges = create_frames(2000, seed=1)
    assert (
        model.predict_classes(test_ranges) == ROBOT.compute_rule_actions(test_ranges)
    ).mean() > 0.99
