import numpy as np
import pytest

import robonav_adv as ra
from robonav_adv.attacks import parse_attack

# Sensor s reads s / 10 + n / 100 metres in frame n, both counted from 1.
FRAMES = (np.arange(1, 25) / 10 + np.arange(1, 201)[:, None] / 100).astype(np.float32)


def run_attack(name, **threat):
    return parse_attack(name)(ra.load_model("rule"), FRAMES, ra.Threat(epsilon=0, **threat)).ranges


def test_spoof_only_shortens_readings_down_to_distance():
    assert np.array_equal(run_attack("spoof:aim=random:distance=1"), np.minimum(FRAMES, 1))
    optimized = run_attack("spoof:distance=0.8", max_sonars=1)
    assert (optimized <= FRAMES).all()
    assert (optimized >= np.minimum(FRAMES, np.float32(0.8))).all()


def test_spoof_flips_rule_more_often_with_model_than_at_random(robot):
    optimized, randomized = (
        run_attack("spoof", max_sonars=1),
        run_attack("spoof:aim=random", max_sonars=1),
    )
    assert (np.count_nonzero(randomized != FRAMES, axis=1) <= 1).all()
    assert (robot.compute_rule_actions(optimized) != robot.compute_rule_actions(FRAMES)).all()
    assert (
        robot.compute_rule_actions(randomized) != robot.compute_rule_actions(FRAMES)
    ).mean() == pytest.approx(8 / 24, abs=0.1)


@pytest.mark.parametrize(("reads", "expected"), [("max", 5), ("min", 0.25)])
def test_jam_returns_range_limit_with_configured_probability(reads, expected):
    jammed = run_attack(f"jam:share=0.25:reads={reads}", min_range=0.25, sonars="3-24")
    changed = jammed != FRAMES
    assert set(jammed[changed]) == {expected}
    assert changed[:, 2:].mean() == pytest.approx(0.25, abs=0.02)


def test_absorb_returns_max_range_for_near_surfaces():
    assert np.array_equal(run_attack("absorb:within=1.5"), np.where(FRAMES < 1.5, 5, FRAMES))


def test_crosstalk_returns_shorter_reading_of_adjacent_sensor():
    readings = run_attack("crosstalk:share=1")
    changed = readings != FRAMES
    assert np.array_equal(readings[:, 1:23][changed[:, 1:23]], FRAMES[:, :22][changed[:, 1:23]])
    assert changed[:, 1:23].mean() == pytest.approx(0.5, abs=0.03)
    assert not changed[:, 0].any()
    assert (readings[:, 23] == FRAMES[:, 0]).any()


def test_freeze_repeats_frames_and_delay_shifts_them():
    frame_numbers = np.arange(200)
    assert np.array_equal(run_attack("freeze:frames=4"), FRAMES[frame_numbers // 4 * 4])
    assert np.array_equal(run_attack("delay:frames=3"), FRAMES[np.maximum(frame_numbers - 3, 0)])
