import numpy as np
import pytest

from robonav_adv.evaluation.metrics.accumulator import SeriesAccumulators
from robonav_adv.evaluation.metrics.intervals import BlockedProportion, compute_wilson_interval
from robonav_adv.evaluation.metrics.outcomes import Series, build_outcomes
from robonav_adv.evaluation.metrics.rows import AttackRow
from robonav_adv.robot.spaces import NO_ACTION


@pytest.fixture
def outcomes(robot):
    """Robust, flipped, flipped to the label, lost, in the training set, and not received."""
    ranges = np.ones((6, 24), np.float32)
    ranges[5] = np.nan
    return build_outcomes(
        Series("net", "pgd", 0.1),
        robot,
        frame=np.arange(6),
        clean=ranges,
        attacked=ranges,
        clean_decision=np.array([0, 0, 1, 0, 0, 0]),
        decision=np.array([0, 1, 0, NO_ACTION, 1, NO_ACTION]),
        labels=np.array([0, 0, 0, 0, 0, NO_ACTION]),
        trained=np.arange(6) == 4,
    )


def test_masks_select_frames_of_each_metric(outcomes):
    masks = {name: mask & outcomes.scored for name, mask in outcomes.accuracy_masks.items()}
    masks |= {name: getattr(outcomes, name) for name in ("scored", "flipped", "lost")}
    assert {name: np.flatnonzero(mask).tolist() for name, mask in masks.items()} == {
        "clean_accuracy": [0, 1, 3],
        "attacked_accuracy": [0, 2],
        "robust_accuracy": [0],
        "scored": [0, 1, 2, 3],
        "flipped": [1, 2, 3, 5],
        "lost": [3, 5],
    }


def test_row_has_declared_keys_and_aggregates_masks(outcomes, robot):
    row = SeriesAccumulators(robot.action_names).add_outcomes(outcomes).build_row()
    assert row.keys() == AttackRow.__annotations__.keys()
    accuracies = [row[f"{name}_accuracy"] for name in ("clean", "attacked", "robust")]
    assert (*accuracies, row["flip_rate"], row["lost"]) == (0.75, 0.5, 0.25, 0.8, 2)


def test_wilson_interval_matches_published_value():
    assert compute_wilson_interval(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)


def test_blocked_interval_widens_with_autocorrelation_and_ignores_batching():
    correlated, widths = np.arange(1600) // 200 % 2 == 0, []
    for successes in (np.random.default_rng(0).permutation(correlated), correlated):
        unbatched, batched = BlockedProportion(), BlockedProportion()
        unbatched.add_samples(successes)
        for batch in np.array_split(successes, 37):
            batched.add_samples(batch)
        assert unbatched.interval == batched.interval
        widths.append(unbatched.interval[1] - unbatched.interval[0])
    assert widths[1] > 4 * widths[0]
