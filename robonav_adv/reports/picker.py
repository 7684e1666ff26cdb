"""The input of the frame picker, which keeps the flipped frames when it downsamples a series."""

from typing import Any

import numpy as np

from robonav_adv.arrays import BoolArray, IndexArray
from robonav_adv.reports.frame_series import SelectedSeries, compute_deviations
from robonav_adv.reports.limits import select_evenly
from robonav_adv.reports.readings import FRAME_OVERHEAD, build_readings_data
from robonav_adv.results.frame_sample import FrameRecords
from robonav_adv.robot import Robot

MAX_PICKER_READINGS = 160_000
MIN_PICKER_FRAMES = 3
"""Per series."""


def find_flipped_frames(records: FrameRecords) -> BoolArray:
    """Mark the changed decisions, or the frames with at least half of the largest deviation."""
    if (deviations := compute_deviations(records)) is None:
        return np.asarray(records["decision"] != records["clean_decision"])
    is_small = (deviations < np.nanmax(deviations, axis=0) / 2) | (deviations == 0)
    return np.asarray(~is_small.all(axis=1))


def select_frames(is_flipped: BoolArray, max_count: int) -> IndexArray:
    """Return at most `max_count` sorted indices. Flipped frames take up to 3/4 of them."""
    flipped, others = np.flatnonzero(is_flipped), np.flatnonzero(~is_flipped)
    flipped = flipped[select_evenly(len(flipped), max(max_count * 3 // 4, max_count - len(others)))]
    return np.union1d(flipped, others[select_evenly(len(others), max_count - len(flipped))])


def build_picker_data(series: SelectedSeries, series_count: int) -> dict[str, Any]:
    """Encode frames of `series` for picker.js. `series_count` series share the size limit."""
    robot = Robot.model_validate(series.run.summary["robot"])
    records = series.run.sample.select_records(series.keys, include_flipped=True)
    assert records is not None
    for mask_name, expected in (("scored", True), ("without_goal", False)):
        if (is_selected := records[mask_name] == expected).any():
            records = records[is_selected]
    is_flipped = find_flipped_frames(records)
    is_continuous = compute_deviations(records) is not None
    max_count = MAX_PICKER_READINGS // ((robot.sensor_count + FRAME_OVERHEAD) * series_count)
    indices = select_frames(is_flipped, max(MIN_PICKER_FRAMES, max_count))
    frames = records[indices]
    if is_continuous:
        decisions = [frames[name].astype(float).round(3) for name in ("clean_command", "command")]
    else:
        decisions = [frames["clean_decision"], frames["decision"]]
    columns = [frames["frame"], frames["time"], is_flipped[indices].astype(int), frames["truth"]]
    columns += [*decisions, frames["verdict"].astype(str)]
    noun = "large deviations" if is_continuous else "flipped frames"
    note = (
        "Every scored frame can be selected."
        if frames["scored"].any()
        else "Every frame can be selected."
    )
    if len(frames) < len(records) or series.run.sample.stride > 1:
        source = " in a sample of the run" if series.run.sample.stride > 1 else ""
        note = (
            f"{len(frames):,} of {len(records):,} frames{source} can be selected, including "
            f"{is_flipped[indices].sum():,} of {is_flipped.sum():,} {noun}. frames.csv has all."
        )
    return {
        **build_readings_data(robot, frames["clean"], frames["attacked"], series.label),
        "actions": list(robot.action_names),
        "frames": list(zip(*(column.tolist() for column in columns), strict=True)),
        "note": note,
    }
