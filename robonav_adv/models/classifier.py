"""The classifier interface that attacks, verification and nodes use."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TypeVar

from robonav_adv.arrays import Frames, IndexArray, Scores
from robonav_adv.models.metadata import ModelMetadata
from robonav_adv.robot.spaces import select_classes

M = TypeVar("M", bound="Model")
VjpFunction = Callable[[Scores], Frames]
"""Maps a (..., frame_count, class_count) output gradient to (..., frame_count, sensor_count)."""


class Model(ABC):
    """A classifier of single frames. Scores alone suffice for the black-box attacks."""

    metadata: ModelMetadata

    @abstractmethod
    def compute_scores(self, ranges: Frames) -> Scores:
        """Map (frame_count, sensor_count) `ranges` in metres to (frame_count, class_count) scores.

        The scores are logits if the model has them.
        """

    def compute_decision_scores(self, ranges: Frames) -> Scores:
        """Return the scores that define the decisions: those of one frame per call."""
        return self.compute_scores(ranges)

    def predict_classes(self, ranges: Frames) -> IndexArray:
        """Return an index into `classes`, or `NO_ACTION`, for each frame of `ranges`."""
        return select_classes(self.compute_decision_scores(ranges))

    def select_rows(self, rows: IndexArray) -> "Model":
        """Return the model for the frames `rows`. Only a `PolicyModel` differs between frames."""
        return self

    def replace_metadata(self: M, metadata: ModelMetadata) -> M:
        """Return a shallow copy of the model with `metadata`."""
        model = copy.copy(self)
        model.metadata = metadata
        return model

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def classes(self) -> tuple[str, ...]:
        return self.metadata.classes


class DifferentiableModel(Model):
    """A classifier that also provides gradients."""

    @abstractmethod
    def compute_vjp(self, ranges: Frames) -> tuple[Scores, VjpFunction]:
        """Return the scores of `ranges`, and the vector-Jacobian product at `ranges`."""
