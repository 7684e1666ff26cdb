"""Stale flags and values pass through `replay` and its recorded bag unchanged."""

import math

import numpy as np
import pytest
import yaml

import robonav_adv as ra

from support.bags import SECOND, create_random_recording, create_scan, save_bag

pytestmark = pytest.mark.ros


@pytest.mark.parametrize("no_echo", [[], ["nan", "0"]], ids=str)
def test_replay_preserves_stale_flags_and_values_in_every_pass(tmp_path, robot, no_echo):
    ranges = create_random_recording(12).ranges
    ranges[3, 4] = 0
    stale = np.zeros(ranges.shape, bool)
    stale[0, :10] = stale[5:7] = stale[-1, 23] = True
    records = [
        (
            time,
            "/robonav_adv/live/frame",
            create_scan(time, row, max_range=math.inf, intensities=~flags),
        )
        for time, row, flags in zip(range(SECOND, 3 * SECOND, 10**8), ranges, stale, strict=False)
    ]
    source, robot_file = save_bag(tmp_path / "source", records), tmp_path / "robot.yaml"
    changes = {"no_echo": no_echo, "min_range": 0.1}
    robot_file.write_text(yaml.safe_dump(robot.model_dump(mode="json") | changes))
    options = {"attack": "fgsm", "epsilon": "0.05,0.1", "robot": robot_file}
    ra.replay(source, out=tmp_path / "run", record=True, **options)
    (metadata,) = (tmp_path / "run").rglob("metadata.yaml")
    recorded = ra.read_recording(metadata, robot=robot_file)
    assert np.array_equal(recorded.ranges, np.tile(ranges, (2, 1)))
    assert np.array_equal(recorded.stale, np.tile(stale, (2, 1)))
