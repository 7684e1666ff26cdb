"""The loss of a frame classifier, with its defense and regularization terms."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn.functional import cross_entropy

from robonav_adv.batching import iterate_batches
from robonav_adv.models import Dense, ModelMetadata
from robonav_adv.training.adversary import Adversary
from robonav_adv.training.architectures import DenseModule
from robonav_adv.training.augmentation import RotationAugmenter, swap_readings
from robonav_adv.training.config import TrainingConfig
from robonav_adv.training.dataset import Dataset

# Batches that share one attack call, which saves a third of the attack's time. The attacked
# weights are then at most three steps old.
BATCHES_PER_ATTACK = 4


@dataclass(frozen=True)
class ClassificationLoss:
    """The cross-entropy of `module` on shuffled batches of `dataset`."""

    module: DenseModule
    metadata: ModelMetadata
    dataset: Dataset
    config: TrainingConfig
    rng: np.random.Generator
    adversaries: Iterator[Adversary]
    """Yields the adversary of each group of batches; empty for no attack."""
    augmenter: RotationAugmenter | None

    def iterate_losses(self, epoch: int) -> Iterator[torch.Tensor]:
        """Yield the loss of each batch of `epoch`, computed with the current parameters."""
        frame_count, batch_size = len(self.dataset), self.config.batch_size
        batches = np.array_split(self.rng.permutation(frame_count), -(-frame_count // batch_size))
        for group in iterate_batches(len(batches), BATCHES_PER_ATTACK):
            rows = np.concatenate(batches[group])
            clean = attacked = swap_readings(self.dataset, rows, self.config.swap, self.rng)
            if adversary := next(self.adversaries, None):
                model = Dense(self.module.export_layers(), self.metadata)
                attacked = adversary.perturb_frames(model, clean, rows, rows + epoch * frame_count)
            labels, batch = self.dataset.labels[rows], slice(0, 0)
            for size in map(len, batches[group]):
                batch = slice(batch.stop, batch.stop + size)
                loss = self._compute_cross_entropy(attacked[batch], labels[batch])
                if adversary and self.config.clean_weight:
                    clean_loss = self._compute_cross_entropy(clean[batch], labels[batch])
                    loss = loss.lerp(clean_loss, self.config.clean_weight)
                if self.augmenter:
                    rotated = self.augmenter.rotate_frames(clean[batch], self.rng)
                    rotated_loss = self._compute_cross_entropy(rotated.ranges, rotated.labels)
                    loss = loss.lerp(rotated_loss, self.config.turned_weight)
                if self.config.sparsity:
                    loss = loss + self.config.sparsity * self.module.weights[0].norm(dim=1).sum()
                yield loss

    def _compute_cross_entropy(self, ranges: np.ndarray, labels: np.ndarray) -> torch.Tensor:
        return cross_entropy(self.module(torch.from_numpy(ranges)), torch.from_numpy(labels))
