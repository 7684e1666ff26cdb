import json

import numpy as np
import onnx
import pytest

import robonav_adv as ra
from robonav_adv.models.load import BUILTIN_MODEL_DIRECTORY
from robonav_adv.models.metadata import hash_frames, parse_metadata, serialize_metadata


def test_hash_frames_matches_file_format_formula():
    base = 0x9E3779B97F4A7C15
    expected = (438 * base + 5000 * base**2) % 2**64
    assert hash_frames(np.float32([[0.4381, 5.0]])).tolist() == [expected]


def test_parse_metadata_maps_stored_keys_to_fields():
    stored = {"classes": ["a", "b"], "ring": [0, 90], "trained_on": "BwAAAAAAAAA="}
    stored |= {"whole_record": False, "recipe": {"seed": 1}}
    metadata = parse_metadata(json.dumps(stored), "model", 2)
    assert metadata.sensor_angles_degrees == (0, 90)
    assert metadata.training_hashes.tolist() == [7]
    assert (metadata.hashes_complete, metadata.training_config) == (False, {"seed": 1})


def test_serialize_metadata_reproduces_builtin_json():
    (entry,) = onnx.load(BUILTIN_MODEL_DIRECTORY / "standard.onnx").metadata_props
    assert serialize_metadata(parse_metadata(entry.value, "standard", 24)) == entry.value


@pytest.mark.parametrize(
    "text",
    [
        "{",
        "[]",
        '{"classes": ["a"], "format": 3}',
        '{"classes": ["a"], "trained_on": "AAAA"}',
        '{"classes": ["a"], "hashes_complete": true}',
    ],
)
def test_parse_metadata_rejects_invalid_json(text):
    with pytest.raises(ra.InputError, match="model: invalid or unsupported model metadata"):
        parse_metadata(text, "model", 2)
