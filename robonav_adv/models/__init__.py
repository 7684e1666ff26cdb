"""Model interfaces, backends and file formats."""

from robonav_adv.models.classifier import DifferentiableModel, Model
from robonav_adv.models.graph.dense import Dense
from robonav_adv.models.load import get_action_indices, list_builtin_models, load_model
from robonav_adv.models.metadata import ModelMetadata

__all__ = [
    "Dense",
    "DifferentiableModel",
    "Model",
    "ModelMetadata",
    "get_action_indices",
    "list_builtin_models",
    "load_model",
]
