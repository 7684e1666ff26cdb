"""The effectiveness of each attack, compared with closed forms, brute force and ART."""

import itertools

import numpy as np
import pytest

import robonav_adv as ra
from robonav_adv.models import Dense, DifferentiableModel
from robonav_adv.models.operators import Clip

from support.networks import ACTIONS, create_linear_model, to_torch_module

SLOPE = np.array([1, -2, 0.5, 3, -1.5])
FRAME = np.full((1, 5), 2, np.float32)
# At FRAME, the score of class b is 0.8 below that of class a.
TWO_CLASSES = create_linear_model(np.stack([0 * SLOPE, SLOPE], axis=1), [0, -2 * SLOPE.sum() - 0.8])


@pytest.mark.parametrize("epsilon", [0.05, 0.1, 0.3])
def test_fgsm_bim_and_pgd_match_art_robust_accuracy(uci, epsilon):
    import torch
    from art.attacks import evasion
    from art.estimators.classification import PyTorchClassifier

    dense, frames, threat = (
        ra.load_model("standard"),
        uci.ranges[-1637:],
        ra.Threat(epsilon=epsilon),
    )
    models = dense, ra.load_model(to_torch_module(dense), dense.classes)
    decisions = dense.predict_classes(frames)
    is_correct = np.array(dense.classes)[decisions] == uci.labels[-1637:]
    classifier = PyTorchClassifier(
        to_torch_module(dense), torch.nn.CrossEntropyLoss(), (24,), 4, clip_values=(0, 5.087)
    )
    options = {"eps": epsilon, "batch_size": 2048}
    iterative = {"eps_step": epsilon / 4, "max_iter": 40, "verbose": False, **options}
    np.random.seed(0)
    for attack, art_attack in [
        (ra.attacks.FGSM(), evasion.FastGradientMethod(classifier, **options)),
        (ra.attacks.BIM(), evasion.BasicIterativeMethod(classifier, **iterative)),
        (
            ra.attacks.PGD(),
            evasion.ProjectedGradientDescent(classifier, num_random_init=1, **iterative),
        ),
    ]:
        # ART's upper bound must include the recording's largest reading; the threat's is 5 m.
        art_ranges = np.minimum(art_attack.generate(frames), np.maximum(frames, 5))
        art_accuracy = (is_correct & (dense.predict_classes(art_ranges) == decisions)).mean()
        for model in models:
            accuracy = (is_correct & ~attack(model, frames, threat).flipped).mean()
            assert accuracy <= art_accuracy + 0.005, (type(attack), type(model))


@pytest.mark.parametrize(("norm", "order", "dual"), [("linf", np.inf, 1), ("l2", 2, 2)])
def test_deepfool_finds_minimal_perturbation_on_linear_model(norm, order, dual):
    attacked = ra.attacks.DeepFool()(TWO_CLASSES, FRAME, ra.Threat(epsilon=np.inf, norm=norm))
    distance = 0.8 / np.linalg.norm(SLOPE, dual)
    assert attacked.flipped[0]
    assert np.linalg.norm((attacked.ranges - FRAME)[0], order) == pytest.approx(
        1.02 * distance, abs=2e-4
    )


def test_jsma_changes_only_the_required_most_salient_sensors():
    attacked = ra.attacks.JSMA(per_step=1)(TWO_CLASSES, FRAME, ra.Threat(epsilon=0.2))
    assert (attacked.ranges - FRAME)[0] == pytest.approx([0, -0.2, 0, 0.2, 0], abs=1e-6)


@pytest.mark.parametrize("name", ["pgd", "jsma", "deepfool", "apgd", "blackbox", "worst"])
def test_targeted_attack_reaches_target_when_another_class_is_closer(name):
    model = create_linear_model([[0, 1, 0], [0, 0, 1]], [0, -2.1, -2.4])
    threat = ra.Threat(epsilon=0.5, target="c")
    attacked = ra.attacks.parse_attack(name)(model, FRAME[:, :2], threat)
    assert (attacked.flipped[0], attacked.decisions[0]) == (True, 2)


@pytest.mark.parametrize("name", ["blackbox", "blackbox:sees=decisions", "worst"])
def test_black_box_attack_finds_every_flip_of_rule(name, drive, robot):
    frames, threat = drive.ranges[::3], ra.Threat(epsilon=0.1)
    vertex_actions = [
        robot.compute_rule_actions(np.clip(frames + error, 0, 5)) for error in (-0.1, 0.1)
    ]
    attacked = ra.attacks.parse_attack(name)(ra.load_model("rule"), frames, threat)
    assert np.array_equal(attacked.flipped, vertex_actions[0] != vertex_actions[1])


@pytest.mark.parametrize("sees", ["scores", "decisions"])
def test_black_box_attack_respects_query_limit(sees, drive):
    query_counts = []

    def compute_constant_scores(ranges):
        query_counts.append(len(ranges))
        return np.tile([1.0, 0, 0, 0], (len(ranges), 1))

    model = ra.load_model(compute_constant_scores, ACTIONS)
    query_counts.clear()
    ra.attacks.BlackBox(sees=sees, queries=150)(model, drive.ranges[:1], ra.Threat(epsilon=0.1))
    # The additional query is the clean decision.
    assert sum(query_counts) == 150 + 1


class _NegatedGradientModel(DifferentiableModel):
    """A model whose gradients are negated."""

    def __init__(self, model):
        self.metadata, self._model = model.metadata, model

    def compute_scores(self, ranges):
        return self._model.compute_scores(ranges)

    def compute_vjp(self, ranges):
        scores, vjp = self._model.compute_vjp(ranges)
        return scores, lambda weights: -vjp(weights)


def test_worst_succeeds_despite_negated_gradients(drive):
    model, frames, threat = ra.load_model("standard"), drive.ranges[::5], ra.Threat(epsilon=0.1)
    flip_count = ra.attacks.Worst()(model, frames, threat).flipped.sum()
    assert (
        ra.attacks.PGD()(_NegatedGradientModel(model), frames, threat).flipped.sum()
        < flip_count / 2
    )
    assert (
        ra.attacks.Worst()(_NegatedGradientModel(model), frames, threat).flipped.sum()
        >= flip_count - 1
    )


def test_worst_succeeds_when_clip_zeroes_gradient():
    clip = Clip(np.full(24, -np.inf, np.float32), np.full(24, 2, np.float32))
    weight = np.stack([np.zeros(24), -np.ones(24)], axis=1)
    linear = create_linear_model(weight, [0, 48 - 0.23])
    model, frame = (
        Dense([clip, *linear.layers], linear.metadata),
        np.full((1, 24), 2.09, np.float32),
    )
    assert not ra.attacks.BIM()(model, frame, ra.Threat(epsilon=0.1)).flipped[0]
    assert ra.attacks.Worst()(model, frame, ra.Threat(epsilon=0.1)).flipped[0]


def test_worst_matches_exhaustive_search_over_sensor_pairs(drive):
    model, frames = ra.load_model("standard"), drive.ranges[::6]
    clean, exhaustive = model.predict_classes(frames), np.zeros(len(frames), bool)
    for pair in itertools.combinations(range(24), 2):
        for errors in itertools.product([-0.3, 0.3], repeat=2):
            perturbed = frames.copy()
            perturbed[:, pair] = np.clip(
                perturbed[:, pair] + errors, 0, np.maximum(perturbed[:, pair], 5)
            )
            exhaustive |= model.predict_classes(perturbed) != clean
    result = ra.attacks.Worst()(model, frames, ra.Threat(epsilon=0.3, max_sonars=2)).flipped
    assert exhaustive.any()
    assert result[exhaustive].all()
