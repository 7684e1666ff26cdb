import numpy as np

from robonav_adv.evaluation.metrics.outcomes import Series, build_outcomes
from robonav_adv.results.csv_files import FrameCsvWriter, read_frames


def test_reader_returns_only_complete_rows_at_any_truncation(tmp_path, robot):
    series, path = Series('=größe,\n"x"', "NA", None), tmp_path / "frames.csv"
    ranges, actions = np.float32([[0.125], [3.1]]), np.array([2, -1])
    arrays = {"clean": ranges, "attacked": ranges, "clean_decision": actions, "decision": actions}
    outcomes = build_outcomes(series, robot, frame=np.arange(2), labels=np.array([0, 1]), **arrays)
    writer = FrameCsvWriter(path, robot.action_names, 1, verdicts=True, commands=True)
    writer.write_outcomes(outcomes, "broken", "attack")
    writer.close()
    [(parsed, verdict_cells)] = read_frames(path, robot.action_names)
    converted = {"time": outcomes.time.round(4), "deviations": np.full((2, 6), np.nan)}
    np.testing.assert_equal(vars(parsed), vars(outcomes) | converted)
    assert verdict_cells == ["broken", "attack"]

    data = path.read_bytes()
    second_row = data.rindex(b"\"'=")
    # Each offset of the quoted cell, including those inside a multibyte character.
    for size in (0, 9, second_row - 1, *range(second_row, second_row + 20), len(data) - 1):
        path.write_bytes(data[:size])
        row_count = sum(len(batch) for batch, _ in read_frames(path, robot.action_names))
        assert row_count == (size >= second_row), size
