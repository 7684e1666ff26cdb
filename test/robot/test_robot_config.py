"""Parsing and validation of robot files."""

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import robonav_adv as ra
from robonav_adv.robot import Robot
from robonav_adv.yaml_file import read_yaml

TEXT = """\
name: Zoë
radius: 0.2
sonars:
  - {degrees: 90, topic: left}
  - {degrees: 010, position: [0.1, 0]}
actions:
  - {name: on, linear: 0.3, angular: 0}
  - {name: Turn Right, linear: 0, angular: -1e0}
rule:
  - {sonars: 1-2, within: 0.5, action: Turn Right}
  - {action: on}
"""


@pytest.fixture(scope="module")
def load_text(tmp_path_factory):
    path = tmp_path_factory.mktemp("robot") / "r.yaml"

    def load_text(text, encoding="utf-8"):
        path.write_bytes(text.encode(encoding))
        return read_yaml(path, Robot)

    return load_text


def test_robot_file_values_are_parsed_literally(load_text):
    robot = load_text(TEXT)
    assert robot.topics == ("/left", "/sonar/us2")
    assert robot.action_names == ("on", "Turn Right")
    assert np.degrees(robot.angles) == pytest.approx([90, 10])
    assert robot.positions == pytest.approx(np.array([[0, 0.2], [0.1, 0]]))
    assert robot.compute_rule_actions(np.float32([[0.4, 1], [0.5, 1]])).tolist() == [1, 0]
    assert robot.find_nearest_action([0.25, 0.02], [0.1, -0.7]).tolist() == [0, 1]


def test_built_in_rule_reproduces_all_uci_labels(robot, uci):
    assert np.array_equal(
        robot.compute_rule_actions(uci.ranges), robot.get_action_indices(uci.labels)
    )


@given(
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n", "  # why\n\n"]),
    st.sampled_from([" ", "\xa0"]),
    st.sampled_from(["", "---\n"]),
)
def test_robot_is_equal_for_any_encoding_and_whitespace(load_text, encoding, ending, space, start):
    assert load_text(start + TEXT.replace("\n", ending).replace(" ", space), encoding) == load_text(
        TEXT
    )


def test_rule_matches_action_by_normalized_name(load_text):
    assert load_text(TEXT.replace("action: Turn Right", "action: turn_right")) == load_text(TEXT)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("radius", "radus", "line 2: unknown setting 'radus' .did you mean 'radius'"),
        ("0.2", "-1", "line 2: radius: should be greater than 0"),
        ("0.2", "0,2", "line 2: radius: .*'0,2'"),
        ("0.2", "", "line 2: radius has no value"),
        ("010", "east", "line 5: sonars.degrees"),
        ("name: Zoë", "radius: 1", "line 2: duplicate key 'radius'"),
        ("left", "sonar 1", "line 4: .*not a ROS topic name"),
        ("1-2", "1-3", "no sensor 3; expected 1 to 2"),
        ("{action: on}", "{action: off}", "'off' is not one of the actions"),
        ("rule:", "  - {name: ON, linear: 1, angular: 0}\nrule:", "same name"),
        ("name: on", "name: _", "line 7: .*a letter or digit"),
        ("[0.1, 0]", "[100, 0]", "line 5: .*position"),
        ("radius: 0.2", "message: scan", "requires a 'topic'"),
        ("radius: 0.2", "min_range: 6", "below max_range"),
        ("Zoë", "!!python/object/apply:os.getcwd []", "line 1: could not determine a constructor"),
        ("0.2", "!!float x", "line 2: radius: should be a valid number"),
        ("Zoë", "!!map x", "line 1: expected a mapping"),
    ],
)
def test_error_names_invalid_value(load_text, old, new, message):
    with pytest.raises(ra.InputError, match=message):
        load_text(TEXT.replace(old, new, 1))


def test_action_names_match_in_any_unicode_normalization(load_text):
    robot = load_text(TEXT.replace("Turn Right", "Dr\u00e9h"))
    assert robot.get_action_indices(["dre\u0301h"]).tolist() == [1]


def test_error_names_unsupported_encoding(load_text):
    with pytest.raises(ra.InputError, match="not UTF-8"):
        load_text(TEXT, "cp1252")


def assert_valid_or_rejected(load_text, text):
    try:
        robot = load_text(text)
    except ra.InputError as error:
        assert "r.yaml" in str(error)
        assert "\n" not in str(error)
        return
    assert np.isfinite(robot.positions).all()
    assert Robot.parse_values(robot.model_dump()) == robot
    if robot.rule:
        ranges = np.ones((1, len(robot.sonars)), np.float32)
        assert robot.compute_rule_actions(ranges)[0] < len(robot.actions)


@settings(max_examples=150)
@given(
    st.integers(0, len(TEXT)), st.integers(0, 12), st.text("-:,{}[]&*!?<|'\"\n\t 0e.x", max_size=4)
)
def test_robot_file_is_valid_or_rejected_after_random_edit(
    load_text, offset, delete_count, insertion
):
    assert_valid_or_rejected(load_text, TEXT[:offset] + insertion + TEXT[offset + delete_count :])


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=2)
    ),
    max_leaves=4,
)


@settings(max_examples=60)
@given(st.data(), VALUES)
def test_robot_file_is_valid_or_rejected_with_random_value(load_text, data, value):
    document = parent = load_text(TEXT).model_dump(mode="json")
    while True:
        key = data.draw(
            st.sampled_from(list(parent if isinstance(parent, dict) else range(len(parent))))
        )
        if not (parent[key] and isinstance(parent[key], dict | list)) or data.draw(st.booleans()):
            break
        parent = parent[key]
    parent[key] = value
    assert_valid_or_rejected(load_text, yaml.safe_dump(document))
