"""Small format-1 summaries and recordings with known metrics."""

import numpy as np

import robonav_adv as ra


def create_attack_row(epsilon, robust_accuracy, attack="pgd", model="net", **fields):
    """Return the row of a model that is correct on 80% of 100 clean frames."""
    metrics = {"frames": 100, "lost": 0, "clean_accuracy": 0.8, "robust_accuracy": robust_accuracy}
    return {"model": model, "attack": attack, "epsilon": epsilon, **metrics, **fields}


def create_verification_row(epsilon, proved_count, unknown_count=0):
    broken_count = 100 - proved_count - unknown_count
    verdicts = {"proved": proved_count, "unknown": unknown_count, "broken": broken_count}
    return create_attack_row(epsilon, proved_count / 100, "exact", attacked_ceiling=0.8, **verdicts)


def create_episode_row(epsilon, collisions, attack="crash", **fields):
    counts = {"episodes": 10, "collisions": collisions, "collision_rate": collisions / 10}
    return {"model": "net", "attack": attack, "epsilon": epsilon, **counts, **fields}


def create_summary(command, *rows, **fields):
    return {"format": 1, "command": command, "settings": {}, "results": list(rows), **fields}


def create_approach_recording(frame_count=200):
    """Return frames with a wall on the left, and a front range that falls from 1.3 m to 0.5 m.

    The rule's threshold is 0.9005 m, so an epsilon of 0.1 m flips the middle quarter of the frames.
    """
    ranges = np.full((frame_count, 24), 3.0)
    ranges[:, 18] = 0.7
    ranges[:, 12] = np.linspace(1.3, 0.5, frame_count).round(3)
    return ra.Recording(ranges, name="approach")


def create_deviation_row(epsilon, linear, angular, attack="pgd", suffix=""):
    """Return the row of a continuous policy, whose median deviation is half of the maximum."""
    counts = {"total_frames": 100, "trained_frames": 0, "frames_without_goal": 0}
    row = create_attack_row(epsilon, None, attack, frames=0, clean_accuracy=None, **counts)
    for name, maximum in (("linear", linear), ("angular", angular)):
        statistics = {"median": maximum / 2, "p99": 0.9 * maximum, "max": maximum}
        row[f"{name}_deviation{suffix}"] = statistics
    if suffix:
        reached = {"median": 0.0, "p99": 0.0, "max": 0.0}
        row |= {"linear_deviation": reached, "angular_deviation": reached}
        row |= {"row_type": "verification", "verified_property": "deviation"}
    return row | {"flip_rate": None}
