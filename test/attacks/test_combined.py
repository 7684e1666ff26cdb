import numpy as np
import pytest

import robonav_adv as ra
from robonav_adv.attacks import format_attack, parse_attack
from robonav_adv.attacks.crash.playback import FramePlayback
from robonav_adv.attacks.streaming import StreamingAttacker
from robonav_adv.evaluation.episodes.search import create_problem
from robonav_adv.robot import load_robot
from robonav_adv.robot.spaces import Observation
from robonav_adv.simulation import load_room
from robonav_adv.simulation.environment import Environment

MODEL, THREAT = ra.load_model(), ra.Threat(epsilon=0.1)
FRAMES = np.random.default_rng(0).uniform(0.5, 3, (20, 24)).astype(np.float32)


def run_attack(text, threat=THREAT):
    return parse_attack(text)(MODEL, FRAMES, threat)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("jam:share=0.1+pgd", "jam:share=0.1+pgd"),
        (" Delay + crash", "delay+crash"),
        ("absorb:within=1e+1+fgsm", "absorb:within=10.0+fgsm"),
        ("none+pgd", "pgd"),
    ],
)
def test_combination_is_parsed_and_formatted(text, expected):
    assert format_attack(parse_attack(text)) == expected
    assert parse_attack(expected) == parse_attack(text)


@pytest.mark.parametrize(
    ("text", "message"), [("pgd+", "unknown attack ''"), ("pgd+jam+noise", "share one budget")]
)
def test_invalid_combination_is_rejected(text, message):
    with pytest.raises(ra.InputError, match=message):
        parse_attack(text)


def test_epsilon_bounds_sum_of_stages_around_physical_output():
    change = np.abs(run_attack("jam+noise+fgsm+noise").ranges - run_attack("jam").ranges)
    assert change.max() == pytest.approx(0.1, abs=1e-6)


def test_later_stage_receives_output_of_earlier_stage():
    expected = run_attack("fgsm").ranges[np.maximum(np.arange(20) - 2, 0)]
    assert np.array_equal(run_attack("fgsm+delay:frames=2").ranges, expected)


def test_later_stage_attacks_clean_decision_not_that_of_earlier_stage():
    delayed = run_attack("delay").flipped
    assert delayed.any()
    assert run_attack("delay+pgd").flipped[delayed].all()


def test_max_sonars_bounds_all_stages_together():
    attacked = run_attack("jam:share=1+pgd", ra.Threat(epsilon=0.1, max_sonars=2))
    assert (np.count_nonzero(attacked.ranges != FRAMES, axis=1) == 2).all()


def test_streaming_combination_matches_single_call(robot):
    attacker = StreamingAttacker(parse_attack("noise+delay"), MODEL, THREAT, robot)
    parts = [attacker(FRAMES[rows], rows) for rows in np.split(np.arange(20), [3, 11])]
    assert np.array_equal(np.concatenate(parts), run_attack("noise+delay").ranges)


@pytest.mark.parametrize("max_sonars", [None, 5])
@pytest.mark.parametrize("text", ["delay+jam", "jam+delay", "delay:frames=2+jam+freeze:frames=3"])
def test_collision_search_receives_same_physical_readings_as_stream(text, max_sonars):
    robot, threat = load_robot(), ra.Threat(epsilon=0.1, max_sonars=max_sonars)
    environment = Environment(load_room(), robot)
    frame_numbers = environment.reset(3).frame_numbers + np.arange(len(FRAMES))
    attacker = StreamingAttacker(parse_attack(f"{text}+crash"), MODEL, threat, robot)
    playback = FramePlayback(create_problem(environment, MODEL, attacker, len(FRAMES), 1), {})
    expected = StreamingAttacker(parse_attack(text), MODEL, threat, robot)(FRAMES, frame_numbers)
    np.testing.assert_array_equal(playback(Observation(FRAMES), frame_numbers), expected)
