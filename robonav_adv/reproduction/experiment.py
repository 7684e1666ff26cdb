"""The experiments of Ibn Khedher and Rezzoug (2021), under their protocol and under ours.

The paper states no scaling, layer sizes or unit for ε. The protocol `paper` is the set of
assumptions that best fits its reported values; docs/paper.md gives the reasons.
"""

import math
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import groupby, product
from operator import itemgetter
from typing import Any

import numpy as np

from robonav_adv.arrays import Frames, Scores
from robonav_adv.attacks import Attack
from robonav_adv.attacks.deepfool import DeepFool
from robonav_adv.attacks.gradient import BIM, FGSM
from robonav_adv.errors import InputError
from robonav_adv.evaluation.metrics import outcomes
from robonav_adv.models import Dense, DifferentiableModel
from robonav_adv.models.classifier import VjpFunction
from robonav_adv.progress import show_progress
from robonav_adv.recordings import Recording
from robonav_adv.robot import Robot, Threat
from robonav_adv.training.config import TrainingConfig
from robonav_adv.training.dataset import Dataset, SplitMethod, split_dataset

PROTOCOL_SPLITS: dict[str, SplitMethod] = {"paper": "random", "product": "time"}
"""The train/test split method of each protocol."""
ATTACK_LABELS = {"fgsm": "FGSM", "bim": "BIM", "deepfool": "DeepFool"}
MODEL_LABELS = {
    "original": "original model",
    "augment": "adversarial training",
    "gaussian": "Gaussian augmentation",
}
EPSILONS = (0.0, 0.01, 0.04, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)
POINT_COUNT = len(ATTACK_LABELS) * len(MODEL_LABELS) * len(EPSILONS)
HOLDOUT_FRACTION = 0.3
HIDDEN_SIZES = (128, 64, 32)
# The paper does not state its training epsilon. It reports the gains at this one.
TRAINING_EPSILON = 0.3
# Keras and ART clip probabilities to this value before taking the logarithm.
MIN_PROBABILITY = 1e-7

Splits = dict[tuple[str, int], tuple[Dataset, Dataset]]
"""The training set and the test set, by protocol and seed."""


class ClippedProbabilities(DifferentiableModel):
    """Outputs the logarithms of clipped probabilities, so a saturated output has zero gradient."""

    def __init__(self, model: DifferentiableModel) -> None:
        self._model, self.metadata = model, model.metadata

    def compute_scores(self, ranges: Frames) -> Scores:
        return self.compute_vjp(ranges)[0]

    def compute_vjp(self, ranges: Frames) -> tuple[Scores, VjpFunction]:
        logits, vjp = self._model.compute_vjp(ranges)
        exponentials = np.exp(logits - logits.max(axis=1, keepdims=True))
        probabilities = exponentials / exponentials.sum(axis=1, keepdims=True)
        clipped = probabilities.clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY)

        def backpropagate_weights(weights: Scores) -> Frames:
            weights = weights * (clipped == probabilities)
            return vjp(weights - probabilities * weights.sum(axis=-1, keepdims=True))

        return np.log(clipped), backpropagate_weights


def count_unscored_frames(recording: Recording, robot: Robot) -> int:
    """Count the frames with a stale reading and no ground truth, which `split_dataset` omits."""
    if recording.stale is None:
        return 0
    labels = outcomes.get_labels(robot, recording)
    truth = outcomes.compute_ground_truth(robot, recording.ranges, labels, recording.stale)
    return int(np.count_nonzero((truth == outcomes.NO_ACTION) & recording.stale.any(axis=1)))


def create_splits(recording: Recording, robot: Robot, seeds: range) -> Splits:
    """Split `recording` for each protocol and each of `seeds`."""
    splits = {
        (protocol, seed): split_dataset(recording, robot, HOLDOUT_FRACTION, method, seed)
        for (protocol, method), seed in product(PROTOCOL_SPLITS.items(), seeds)
    }
    if not all(len(test_set) for _, test_set in splits.values()):
        raise InputError(f"{recording.name} has too few labelled frames for a non-empty test set")
    return splits


def run_trials(splits: Splits, robot: Robot, epochs: int) -> Iterator[dict[str, Any]]:
    """Yield the rows of one trial per split. `epochs` applies to the original model."""
    with show_progress("Training and attacking", len(splits) * POINT_COUNT) as advance:
        for (protocol, seed), datasets in splits.items():
            config = TrainingConfig(hidden=HIDDEN_SIZES, epochs=epochs, seed=seed)
            for row in _run_trial(protocol, *datasets, robot, config):
                yield row
                advance(1)


def _run_trial(
    protocol: str, training_set: Dataset, test_set: Dataset, robot: Robot, config: TrainingConfig
) -> Iterator[dict[str, Any]]:
    """Yield the rows of one curve after another. A defence is trained when its curve begins."""
    from robonav_adv.training.trainer import train_model

    original = train_model(training_set, robot, config)

    @cache
    def train_defence(defence: str, *attack_names: str) -> Dense:
        update = {"defence": defence, "epochs": math.ceil(config.epochs / 2)}
        attacks = [_create_attack(protocol, name, TRAINING_EPSILON, robot) for name in attack_names]
        return train_model(training_set, robot, config.model_copy(update=update), attacks, original)

    key = "replayed_accuracy" if protocol == "paper" else "robust_accuracy"
    replayed = {}
    for name, role in product(ATTACK_LABELS, MODEL_LABELS):
        is_original, training_attacks = role == "original", [name] if role == "augment" else []
        model = original if is_original else train_defence(role, *training_attacks)
        is_clipped = protocol == "paper" and name != "deepfool"
        target = ClippedProbabilities(model) if is_clipped else model
        for epsilon in EPSILONS:
            attack, threat = _create_attack(protocol, name, epsilon, robot)
            attacked = attack(
                target, test_set.ranges, threat, seed=config.seed, early_stop=not is_clipped
            ).ranges
            if is_original:
                replayed[epsilon] = attacked
            point = {"protocol": protocol, "model": role, "attack": name, "epsilon": epsilon}
            metrics = _compute_metrics(model, test_set, attacked, replayed[epsilon])
            yield point | metrics | {"accuracy": metrics[key]}


def aggregate_seeds(rows: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Yield one row per point, with the mean of each metric and the range of `accuracy`."""
    get_point = itemgetter("protocol", "model", "attack", "epsilon")
    for _, group in groupby(sorted(rows, key=get_point), get_point):
        trials = list(group)
        keys = [key for key in trials[0] if key.endswith(("accuracy", "rate"))]
        means = {key: float(np.mean([row[key] for row in trials])) for key in keys}
        accuracies = [row["accuracy"] for row in trials]
        yield trials[0] | means | {"accuracy_range": [min(accuracies), max(accuracies)]}


def _create_attack(protocol: str, name: str, epsilon: float, robot: Robot) -> tuple[Attack, Threat]:
    threat = Threat(epsilon=epsilon, min_range=robot.min_range, max_range=robot.max_range)
    if protocol == "paper" and name == "deepfool" and epsilon:
        # In ART, DeepFool's `epsilon` is its overshoot, and it has no budget.
        return DeepFool(overshoot=epsilon), threat.to_unbounded().model_copy(update={"norm": "l2"})
    return {"fgsm": FGSM(), "bim": BIM(), "deepfool": DeepFool()}[name], threat


def _compute_metrics(model: Dense, data: Dataset, attacked: Frames, replayed: Frames) -> dict:
    """`attacked` comes from an attack on `model`, and `replayed` from one on the original model."""
    decisions = map(model.predict_classes, (data.ranges, attacked))
    masks = outcomes.compute_accuracy_masks(data.labels, *decisions)
    masks["replayed_accuracy"] = model.predict_classes(replayed) == data.labels
    masks["unmoved_rate"] = np.asarray((attacked == data.ranges).all(axis=1))
    return {"frames": len(data)} | {name: mask.mean() for name, mask in masks.items()}
