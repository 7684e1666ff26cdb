"""The `Objective` protocol, and that attacks and the verifier depend on nothing else."""

from dataclasses import dataclass

import numpy as np
import pytest

import robonav_adv as ra
from robonav_adv.attacks import parse_attack
from robonav_adv.attacks.task import Task
from robonav_adv.models.objectives import LinearConstraints, Misclassification, TargetAction
from robonav_adv.verification.branch_and_bound import run_branch_and_bound
from robonav_adv.verification.crown import Margins, build_relaxation, verify_with_crown
from robonav_adv.verification.domains import Domains
from robonav_adv.verification.input_domain import InputBox
from robonav_adv.verification.linear_program import solve_leaf
from robonav_adv.verification.network import to_relu_network

from support.networks import create_linear_model

CLASSES = np.arange(40) % 4
OUTPUTS = np.random.default_rng(0).normal(size=(40, 4)).astype(np.float32)
OBJECTIVES = [Misclassification(CLASSES, 4), TargetAction(CLASSES, (CLASSES + 1) % 4, 4)]
# The first output is 2 at FRAMES, and an error of ε moves it by at most 4ε.
MODEL = create_linear_model([[1, 0], [-1, 0], [2, 0]], [0, 100])
FRAMES = np.ones((2, 3), np.float32)


def evaluate_constraints(constraints, outputs):
    return (constraints.weights * outputs).sum(axis=-1) + constraints.offsets


@dataclass
class OutputDeviation:
    """The first output differs from 2 by more than the (frames,) `tolerances`."""

    tolerances: np.ndarray
    is_conjunction = False

    def select_rows(self, rows):
        return OutputDeviation(self.tolerances[rows])

    def is_met(self, outputs):
        return self.compute_margin(outputs) > 0

    def compute_margin(self, outputs):
        return np.abs(outputs[..., 0] - 2) - self.tolerances

    def compute_output_gradient(self, outputs):
        return np.where(outputs < 2, np.float32([-1, 0]), np.float32([1, 0]))

    def get_linear_constraints(self):
        weights = np.float32([[[1, 0]], [[-1, 0]]]).repeat(len(self.tolerances), axis=1)
        return LinearConstraints(weights, np.float32([[-2], [2]]) - self.tolerances)

    def get_active_constraints(self, outputs):
        return self.get_linear_constraints()

    def build_adversarial_outputs(self):
        return np.ones((len(self.tolerances), 2), np.float32)


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_margin_agrees_with_success_and_linear_constraints(objective):
    margin = objective.compute_margin(OUTPUTS)
    values = evaluate_constraints(objective.get_linear_constraints(), OUTPUTS)
    active_values = evaluate_constraints(objective.get_active_constraints(OUTPUTS), OUTPUTS)
    assert np.array_equal(objective.is_met(OUTPUTS), margin > 0) and 0 < (margin > 0).sum() < 40
    assert np.array_equal(margin, values.min(0) if objective.is_conjunction else values.max(0))
    assert np.array_equal(margin, active_values.max(0))
    assert objective.is_met(objective.build_adversarial_outputs()).all()


@pytest.mark.parametrize(("objective", "sign"), [(OBJECTIVES[0], 1), (OBJECTIVES[1], -1)])
def test_output_gradient_is_positive_multiple_of_cross_entropy_gradient(objective, sign):
    softmax = np.exp(OUTPUTS) / np.exp(OUTPUTS).sum(axis=1, keepdims=True)
    ratio = objective.compute_output_gradient(OUTPUTS) / (sign * (softmax - np.eye(4)[CLASSES]))
    assert (ratio > 0).all() and np.allclose(ratio, ratio[:, :1], rtol=1e-4)


@pytest.mark.parametrize("max_sensors", [None, 2])
@pytest.mark.parametrize(
    "name", ["fgsm", "bim", "pgd", "deepfool", "jsma", "apgd", "blackbox", "worst"]
)
def test_attack_meets_custom_objective_exactly_when_reachable(name, max_sensors):
    region = ra.Threat(epsilon=0.1, max_sonars=max_sensors).build_region(FRAMES)
    objective = OutputDeviation(np.float32([0.28, 0.42]))
    task = Task(MODEL, region, objective, np.arange(2), seed=0, early_stop=True)
    attacked = region.project(parse_attack(name).search(task))
    assert objective.is_met(MODEL.compute_scores(attacked)).tolist() == [True, False]


def test_verifier_decides_custom_objective_at_closed_form_tolerance():
    region = ra.Threat(epsilon=0.1).build_region(FRAMES)
    objective, network = OutputDeviation(np.float32([0.399, 0.401])), to_relu_network(MODEL, region)
    box, margins = InputBox.from_region(region, network), Margins.from_objective(objective)
    assert verify_with_crown(network, box, margins).tolist() == [False, True]
    result = run_branch_and_bound(MODEL, region, objective, timeout=5)
    assert (result.falsified.tolist(), result.verified.tolist()) == ([True, False], [False, True])
    roots, is_verified = Domains.create_roots(network, box, margins), []
    for leaf in map(roots.select_rows, np.arange(len(roots))[:, None]):
        relaxation = build_relaxation(network, leaf.box, (leaf.lower, leaf.upper))
        is_verified.append(solve_leaf(network, relaxation, leaf)[0])
    assert is_verified == [False, False, True, True]
