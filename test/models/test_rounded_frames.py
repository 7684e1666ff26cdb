"""Training frames are identified after rounding."""

from dataclasses import replace

import numpy as np
import pytest

import robonav_adv as ra
from robonav_adv.models import list_builtin_models, rounded_frames
from robonav_adv.models.metadata import hash_frames
from robonav_adv.recordings.write import write_table

from support.training import create_frames, create_six_sensor_robot

TRAINING_FRAME_COUNT = 3819


def format_readings(meters, specifier):
    return np.char.mod(specifier, meters).astype(float)


CENTIMETER_ROUNDINGS = {
    "decimal_half_up": lambda meters: (np.rint(meters * 1000) + 5) // 10 / 100,
    "decimal_half_even": lambda meters: np.rint(np.rint(meters * 1000) / 10) / 100,
    "decimal_truncation": lambda meters: np.rint(meters * 1000) // 10 / 100,
    "float32": lambda meters: meters.astype(np.float32).round(2),
    "float64": lambda meters: meters.round(2),
    "printf": lambda meters: format_readings(meters, "%.2f"),
    "float32_truncation": lambda meters: np.floor(meters.astype(np.float32) * 100) / 100,
    "float64_truncation": lambda meters: np.floor(meters * 100) / 100,
    "three_digits": lambda meters: format_readings(meters, "%.3g"),
    "five_millimeters": lambda meters: np.rint(meters * 200) / 200,
}
DECIMETER_ROUNDINGS = {
    "two_centimeters": lambda meters: np.rint(meters * 50) / 50,
    "five_centimeters": lambda meters: np.rint(meters * 20) / 20,
    "two_digits": lambda meters: format_readings(meters, "%.2g"),
    "decimeters": lambda meters: meters.round(1),
    "decimeter_truncation": lambda meters: np.floor(meters * 10) / 10,
}


def round_ranges(ranges, rounding):
    meters = ranges.astype(np.float64).round(3)
    return (CENTIMETER_ROUNDINGS | DECIMETER_ROUNDINGS)[rounding](meters).astype(np.float32)


def train_model(path, ranges, **options):
    ra.train(ra.Recording(ranges), out=path, epochs=1, **options)
    return ra.load_model(path, robot=options.get("robot", "scitos_g5"))


@pytest.fixture(scope="module")
def builtin_metadata():
    return {name: ra.load_model(name).metadata for name in list_builtin_models()}


@pytest.mark.parametrize("rounding", CENTIMETER_ROUNDINGS)
def test_builtin_models_keep_their_split_after_centimeter_rounding(uci, builtin_metadata, rounding):
    ranges = round_ranges(uci.ranges, rounding)
    for metadata in builtin_metadata.values():
        assert np.array_equal(
            np.flatnonzero(metadata.match_training_frames(ranges)), np.arange(TRAINING_FRAME_COUNT)
        )
        assert metadata.is_overlap_known(ranges)


@pytest.mark.parametrize("rounding", DECIMETER_ROUNDINGS)
def test_training_frames_all_match_after_decimeter_rounding(uci, rounding):
    is_match = ra.load_model("standard").metadata.match_training_frames(
        round_ranges(uci.ranges, rounding)
    )
    assert is_match[:TRAINING_FRAME_COUNT].all()
    assert is_match[TRAINING_FRAME_COUNT:].mean() < 0.08


def test_evaluate_scores_only_held_out_frames_after_rounding(uci):
    rounded = replace(uci, ranges=uci.ranges.round(2))
    row = ra.evaluate(rounded, model="standard", attack="fgsm", epsilon=0.1).results[0]
    assert (row["frames"], row["trained_frames"]) == (1637, TRAINING_FRAME_COUNT)
    assert row["clean_accuracy"] == pytest.approx(0.924, abs=0.01)


def test_match_is_independent_of_the_batch(uci, monkeypatch):
    metadata = ra.load_model("standard").metadata
    sample = uci.ranges[3700:3900:4]
    mixed = np.concatenate([sample, sample.round(2), sample.round(1), sample + 0.004])
    expected = [metadata.match_training_frames(frame[None])[0] for frame in mixed]
    assert metadata.match_training_frames(mixed).tolist() == expected
    monkeypatch.setattr(rounded_frames, "MAX_CANDIDATE_READINGS", 7 * 24)
    assert metadata.match_training_frames(np.tile(mixed, (25, 1))).tolist() == expected * 25
    assert not any(expected[-len(sample) :])


@pytest.mark.parametrize("rounding", ["float64", "float64_truncation", "three_digits"])
def test_exact_frames_match_after_training_on_rounded_frames(uci, tmp_path, rounding):
    metadata = train_model(tmp_path / "model.onnx", round_ranges(uci.ranges, rounding)).metadata
    for ranges in (uci.ranges, round_ranges(uci.ranges, "decimal_half_up")):
        assert np.array_equal(
            np.flatnonzero(metadata.match_training_frames(ranges)), np.arange(TRAINING_FRAME_COUNT)
        )


def test_fine_tuned_model_matches_rounded_frames_of_both_recordings(tmp_path):
    robot, first_path = create_six_sensor_robot(), tmp_path / "first.onnx"
    train_model(first_path, create_frames(), robot=robot)
    metadata = train_model(
        tmp_path / "second.onnx", create_frames(seed=1), robot=robot, model=first_path
    ).metadata
    matches = [metadata.match_training_frames(create_frames(seed=s).round(2)) for s in range(3)]
    assert np.sum(matches, axis=1).tolist() == [420, 420, 0]
    assert metadata.is_overlap_known(create_frames().round(2))


@pytest.mark.parametrize("sensor_count", [1, 2, 3, 7, 8, 9, 180])
def test_any_choice_of_enclosing_multiples_matches(sensor_count):
    rng = np.random.default_rng(sensor_count)
    original = rng.integers(1, 9000, (300, sensor_count))
    tables = rounded_frames.build_tables(np.float32(original / 1000))
    for offset in (0, 1, rng.integers(0, 2, original.shape)):
        rounded = ((original - 1) // 10 + offset) * 10
        assert rounded_frames.match_frames(tables, rounded).all()


def test_overlap_is_unknown_after_rounding_beyond_a_decimeter(uci):
    assert not ra.load_model("standard").metadata.is_overlap_known(np.rint(uci.ranges * 2) / 2)


def test_format_1_model_has_unknown_overlap_with_rounded_frames(shared, tmp_path):
    path = shared / "format_1/model.onnx"
    ranges = ra.read_recording(shared / "format_1/frames.csv").ranges
    fine_tuned = train_model(tmp_path / "model.onnx", ranges + 0.123, model=path)
    for metadata in (ra.load_model(path).metadata, fine_tuned.metadata):
        assert metadata.match_training_frames(ranges).any()
        assert metadata.is_overlap_known(ranges)
        assert not metadata.is_overlap_known(ranges.round(2))


def test_format_1_model_trained_on_rounded_frames_has_unknown_overlap_with_exact_frames(uci):
    rounded = uci.ranges.round(2)
    metadata = replace(
        ra.load_model("standard").metadata,
        training_hashes=np.unique(hash_frames(rounded[:TRAINING_FRAME_COUNT])),
        rounded_tables=(),
        rounded_tables_complete=False,
    )
    assert metadata.is_overlap_known(rounded)
    assert not metadata.is_overlap_known(uci.ranges)


def test_commands_report_unknown_overlap_for_format_1_model_on_rounded_recording(
    shared, uci, robot, tmp_path
):
    model, recording = shared / "format_1/model.onnx", tmp_path / "rounded.csv"
    write_table(recording, ra.Recording(uci.ranges[:300].round(2)), robot)
    campaign = tmp_path / "campaign.yaml"
    campaign.write_text("experiments: {clean: {kind: evaluate, attacks: none}}\nmodels: rule")
    options = {"model": str(model), "recording": str(recording), "cache": tmp_path / "cache"}
    for run in (
        ra.evaluate(recording, model=model, attack="none"),
        ra.campaign(campaign, workers=1, **options),
    ):
        assert [entry["overlap_known"] for entry in run["models"].values()] == [False]
