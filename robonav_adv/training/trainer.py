"""Training of a dense classifier on labeled frames."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import cycle

import numpy as np

from robonav_adv import limits
from robonav_adv.models.graph.dense import Dense
from robonav_adv.models.metadata import ModelMetadata, hash_frames
from robonav_adv.models.rounded_frames import build_tables
from robonav_adv.robot import Robot
from robonav_adv.training.adversary import Adversary, TrainingAttacks
from robonav_adv.training.architectures import DenseModule, initialize_layers, insert_normalization
from robonav_adv.training.augmentation import (
    RotationAugmenter,
    add_attacked_frames,
    add_noisy_frames,
)
from robonav_adv.training.config import TrainingConfig
from robonav_adv.training.dataset import Dataset
from robonav_adv.training.loop import configure_torch, optimize_module
from robonav_adv.training.losses import ClassificationLoss

LEARNING_RATE, FINE_TUNING_LEARNING_RATE = 0.01, 0.002
# The model that labels rotated frames.
TEACHER_CONFIG = TrainingConfig(
    architecture="sectors", hidden=(16, 16), dropout=0, epochs=30, learning_rate=0.03, seed=0
)


@configure_torch()
def train_model(
    dataset: Dataset,
    robot: Robot,
    config: TrainingConfig,
    attacks: TrainingAttacks = (),
    initial_model: Dense | None = None,
    report_progress: Callable[[float], None] = lambda fraction: None,
) -> Dense:
    """Minimize the cross-entropy on `dataset`, and record its frames in the model's metadata.

    Args:
        attacks: For the defenses `adversarial`, which alternates between them, and `augment`.
        initial_model: A model to fine-tune; the result keeps its class order. Without one,
            `augment` first trains an undefended model to attack.
        report_progress: Called with each completed fraction of the work.
    """
    copy_count = {"augment": len(attacks), "gaussian": 1}.get(config.defence, 0)
    frame_count = round(len(dataset) * (1 + copy_count * config.augmentation_rate))
    limits.check_limit(frame_count, limits.MAX_FRAMES, "frames after augmentation")
    rng = np.random.default_rng(config.seed)
    metadata = _build_metadata(dataset, robot, initial_model)
    if config.defence == "augment" and not initial_model:
        # Reject an unusable attack before the first of the two training runs.
        untrained = Dense(initialize_layers(dataset, robot, TrainingConfig(seed=0), rng), metadata)
        for attack, threat in attacks:
            attack.validate_compatibility(untrained, threat, robot)
        train = partial(train_model, report_progress=lambda fraction: report_progress(fraction / 2))
        undefended = train(dataset, robot, config.model_copy(update={"defence": "none"}))
        return train(dataset, robot, config, attacks, undefended)
    if initial_model:
        layers = insert_normalization(initial_model.layers, dataset.ranges)
    else:
        layers = initialize_layers(dataset, robot, config, rng)
    augmenter = None
    if config.turned_weight:
        augmenter = RotationAugmenter(train_model(dataset, robot, TEACHER_CONFIG), robot, dataset)
    adversaries = [Adversary(*pair, dataset, robot, config.seed) for pair in attacks]
    if config.defence == "augment" and initial_model:
        dataset = add_attacked_frames(dataset, initial_model, adversaries, config, rng)
    elif config.defence == "gaussian":
        dataset = add_noisy_frames(dataset, robot, config, rng)
    module = DenseModule(layers, config.dropout, rng)
    schedule = cycle(adversaries if config.defence == "adversarial" else ())
    loss = ClassificationLoss(module, metadata, dataset, config, rng, schedule, augmenter)
    rate = config.learning_rate or (FINE_TUNING_LEARNING_RATE if initial_model else LEARNING_RATE)
    optimize_module(module, loss.iterate_losses, config, rate, report_progress)
    return Dense(module.export_layers(), metadata)


def _build_metadata(dataset: Dataset, robot: Robot, initial_model: Dense | None) -> ModelMetadata:
    """Add the frames of `dataset` to the training record of `initial_model`, or to an empty one."""
    empty = ModelMetadata("model", robot.action_names, robot.sensor_count)
    previous = initial_model.metadata if initial_model else empty
    hashes = hash_frames(dataset.ranges)
    if previous.training_hashes is not None:
        hashes = np.concatenate([hashes, previous.training_hashes])
    return replace(
        empty,
        classes=previous.classes,
        sensor_angles_degrees=tuple(sensor.degrees for sensor in robot.sensors),
        training_hashes=np.unique(hashes),
        hashes_complete=not initial_model or previous.has_complete_hashes,
        rounded_tables=build_tables(dataset.ranges, previous.rounded_tables),
        rounded_tables_complete=not initial_model or previous.rounded_tables_complete,
    )
