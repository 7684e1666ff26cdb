"""Lidar bags and tables with goals and velocities: reading, converting and inspecting."""

import math

import numpy as np
import pytest

import robonav_adv as ra
from robonav_adv.errors import InputError
from robonav_adv.recordings import Recording
from robonav_adv.recordings.tables import batches

from support.bags import (
    JAZZY,
    NOETIC,
    SECOND,
    create_header,
    create_message,
    create_twist,
    save_bag,
)
from support.navigation import create_goal, create_lidar_robot, create_odometry, create_transform

ROBOT = create_lidar_robot()
PERIOD = SECOND // 10


def generate_drive(store=JAZZY, prefix="", counts=(360,) * 6):
    """Yield the bag messages of a drive along x at 1 m/s. Odometry arrives after its scan."""
    for index, count in enumerate(counts):
        stamp = 5 * SECOND + index * PERIOD
        fields = 0, 0, math.tau / count, 0, 0, 0.12, 8, np.full(count, 2, "f4"), np.zeros(0, "f4")
        header = create_header(stamp, "laser", store)
        scan = create_message("sensor_msgs/LaserScan", header, *fields, store=store)
        yield stamp, prefix + "/scan", scan
        odometry = create_odometry(stamp, (index / 10, 0, 0), (1, 0), store=store)
        yield stamp + PERIOD // 2, prefix + "/odom", odometry


def save_drive(path, extra_messages, store=JAZZY, **options):
    messages = sorted([*generate_drive(store, **options), *extra_messages], key=lambda m: m[0])
    return save_bag(path, messages, store=store)


@pytest.mark.parametrize("arrival", [SECOND, 5 * SECOND + 3 * PERIOD], ids=["early", "latched"])
@pytest.mark.parametrize(("store", "name"), [(JAZZY, "bag"), (NOETIC, "a.bag")])
def test_bag_gives_goals_and_velocities(tmp_path, store, name, arrival):
    last_stamp = 5 * SECOND + 5 * PERIOD
    messages = [
        (SECOND, "/tf", create_transform("map", "odom", (1, 0, 0), store=store)),
        (arrival, "/goal_pose", create_goal(SECOND, (4, 1), "map", store)),
        (last_stamp, "/goal_pose", create_goal(last_stamp, (0, 0), store=store)),
    ]
    recording = ra.read_recording(save_drive(tmp_path / name, messages, store), robot=ROBOT)
    expected = [*((3 - index / 10, 1) for index in range(5)), (-0.5, 0)]
    np.testing.assert_allclose(recording.goals, expected)
    assert recording.velocities.tolist() == [[1, 0]] * 6
    assert recording.episode_starts.tolist() == [True, False, False, False, False, True]


def test_missing_goal_transform_is_error_only_for_policy_with_goal(tmp_path):
    path = save_drive(tmp_path / "bag", [(SECOND, "/goal_pose", create_goal(0, (4, 1), "map"))])
    recording = ra.read_recording(path, robot=ROBOT)
    assert np.isnan(recording.goals).all()
    assert recording.velocities.tolist() == [[1, 0]] * 6
    assert "6 of 6 frames have no goal: the goal on /goal_pose" in recording.notes[0]
    with pytest.raises(InputError, match=r"needs a goal, .* frame_id 'map' .* has 'odom'"):
        ra.evaluate(path, model="navigator")


@pytest.mark.parametrize(("degrees", "note_count"), [(180, 1), (-90, 1), (1, 0)])
def test_rotated_scan_frame_gives_note(tmp_path, degrees, note_count):
    transform = create_transform("base_link", "laser", (0.1, 0, math.radians(degrees)))
    path = save_drive(tmp_path / "bag", [(SECOND, "/tf_static", transform)])
    notes = [note for note in ra.read_recording(path, robot=ROBOT).notes if "rotates" in note]
    assert len(notes) == note_count
    assert all(f"'laser' by {degrees} degrees" in note for note in notes)


def test_bag_reads_without_actions_and_goal(tmp_path):
    path = save_drive(tmp_path / "bag", [(5 * SECOND, "/cmd_vel", create_twist(0.1, 0.3))])
    recording = ra.read_recording(path, robot=ROBOT)
    assert (len(recording), recording.labels, recording.goals) == (6, None, None)


@pytest.mark.parametrize("counts", [(360,) * 6, (450, 452, 451, 449, 453, 451)])
def test_draft_has_lidar_block_and_reads_bag(tmp_path, counts):
    goal = SECOND, "/tb/move_base_simple/goal", create_goal(0, (4, 1))
    path, draft = (
        save_drive(tmp_path / "bag", [goal], prefix="/tb", counts=counts),
        tmp_path / "r.yaml",
    )
    ra.inspect(path, draft=draft)
    robot = ra.load_robot(draft)
    assert (robot.lidar.count, robot.lidar.first_degrees) == (counts[-1], 0)
    assert robot.lidar.last_degrees == pytest.approx(360 - 360 / counts[-1], abs=1e-3)
    assert (robot.min_range, robot.max_range, robot.rate, robot.actions) == (0.12, 8, 10, ())
    summary = ra.inspect(path, robot=draft).summary
    keys = "frames", "goal_frames", "odometry_frames", "episodes", "stale_frames"
    assert [summary[key] for key in keys] == [6, 6, 6, 1, 0]


def test_inspect_groups_beams_into_sectors():
    recording = Recording(np.ones((2, 1080)), goals=[[3, 4]] * 2, velocities=[[0.5, -1]] * 2)
    result = ra.inspect(recording, robot=create_lidar_robot(1080, -135, 135))
    assert [row["beams"] for row in result.table][::11] == ["1 to 90", "991 to 1080"]
    assert "Odometry: 2 frames, up to 0.50 m/s and 1.00 rad/s" in result.lines


@pytest.mark.parametrize("min_pandas_bytes", [0, 2**30])
def test_convert_round_trips_goals_and_velocities(tmp_path, monkeypatch, min_pandas_bytes):
    monkeypatch.setattr(batches, "MIN_PANDAS_BYTES", min_pandas_bytes)
    robot, random = create_lidar_robot(360, 0, 359), np.random.default_rng(0)
    goals, velocities = random.normal(size=(2, 30, 2))
    goals[[0, 1, 9]] = velocities[9] = np.nan
    starts = np.isin(np.arange(30), [2, 3, 20])
    ranges = random.integers(1, 4001, (30, 360)) / 1000
    source = Recording(ranges, goals=goals, velocities=velocities, episode_starts=starts)
    ra.convert(source, tmp_path / "bag", robot=robot)
    ra.convert(tmp_path / "bag", tmp_path / "table.csv", robot=robot)
    result = ra.read_recording(tmp_path / "table.csv", robot=robot)
    assert np.array_equal(result.ranges, source.ranges)
    np.testing.assert_allclose(result.goals, goals, atol=1e-12)
    np.testing.assert_array_equal(result.velocities, velocities)
    assert np.array_equal(result.episode_starts, starts)


def test_bag_writer_rejects_goal_without_velocity(tmp_path):
    with pytest.raises(InputError, match="frame 1 has a goal and no velocity"):
        ra.convert(Recording(np.ones((1, 36)), goals=[[1, 2]]), tmp_path / "bag", robot=ROBOT)
    assert not list(tmp_path.iterdir())


def write_rows(path, header, *rows):
    path.write_text("\n".join(",".join(map(str, row)) for row in (header, *rows)))
    return path


def test_table_reads_4096_beams_with_inf_and_gaps(tmp_path):
    header = ["Goal Y", *(f"range_{index}" for index in range(4096)), "goal_x"]
    row = ["inf", 1.5, "nan", 2.5, 11.0, *["inf"] * 4091]
    path = write_rows(tmp_path / "t.csv", header, [2, *row, 1], ["", *row, ""])
    recording = ra.read_recording(path, robot=create_lidar_robot(4096, -135, 135))
    assert recording.ranges.tolist() == [[4, 1.5, 1.5, 2.5, *[4] * 4092]] * 2
    np.testing.assert_array_equal(recording.goals, [[1, 2], [np.nan, np.nan]])
    assert recording.stale is None


@pytest.mark.parametrize(("name", "start"), [("r{}", 0), ("r{}", 1), ("r{}", -180), ("{} deg", 0)])
def test_table_distinguishes_beam_numbers_from_angles(tmp_path, name, start):
    values = 1 + np.arange(360) / 256
    path = write_rows(
        tmp_path / "t.csv", [name.format(start + n) for n in range(360)], values, values
    )
    recording = ra.read_recording(path, robot=create_lidar_robot(360, -180, 179))
    assert np.array_equal(recording.ranges[0], np.roll(values, 180 if "deg" in name else 0))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["x", 0, 0, 1.5], r"row 3, column 1 \(goal_x\): got 'x'"),
        ([0, "inf", 0, 1.5], "expected a finite number"),
        ([0, 0, 2, 1.5], "expected 0 or 1"),
        ([0, 0, 0, 150], "check `unit`|suggest `unit` cm"),
    ],
)
def test_table_is_rejected_with_invalid_cell(tmp_path, cells, message):
    header = ["goal_x", "goal_y", "episode_start", *(f"beam{n}" for n in range(36))]
    path = write_rows(tmp_path / "t.csv", header, [1, 1, 1, *[1.5] * 36], cells + cells[-1:] * 35)
    with pytest.raises(InputError, match=message):
        ra.read_recording(path, robot=ROBOT)


def test_recording_rejects_goals_with_other_length():
    with pytest.raises(InputError, match=r"`goals` has shape \(1, 2\); expected \(2, 2\)"):
        Recording(np.ones((2, 3)), goals=[[1, 2]])
