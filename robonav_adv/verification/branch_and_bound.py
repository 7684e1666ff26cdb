"""Complete verification: branch and bound with α,β-CROWN, batched over all frames' domains."""

import time
from typing import NamedTuple

import numpy as np

from robonav_adv.arrays import BoolArray, FloatArray, Frames, IndexArray
from robonav_adv.models import Model
from robonav_adv.models.objectives import Objective
from robonav_adv.robot import Region
from robonav_adv.robot.threat import compute_top_k_mask
from robonav_adv.verification.alpha_beta import concatenate_layers, optimize_bound, tighten_bounds
from robonav_adv.verification.branching import compute_branching_scores, split_domains
from robonav_adv.verification.crown import Margins, build_relaxation, get_batch_size
from robonav_adv.verification.domains import Domains, DomainStack
from robonav_adv.verification.input_domain import InputBox
from robonav_adv.verification.linear_program import solve_leaf
from robonav_adv.verification.network import to_float32, to_relu_network

# Optimizing intermediate bounds is expensive, and pays off only above a large subtree: at every
# second depth, while the bound is below this fraction of the frame's lowest (negative) bound.
_TIGHTENING_THRESHOLD, _TIGHTENED_UNIT_COUNT = 0.15, 16


class SearchResult(NamedTuple):
    """Disjoint (frames,) masks. A frame in none of them is within rounding error of a tie."""

    verified: BoolArray
    falsified: BoolArray
    timed_out: BoolArray
    ranges: Frames
    """(frames, sensors): the counterexample of a falsified frame, and otherwise the clean frame."""


def run_branch_and_bound(
    model: Model, region: Region, objective: Objective, timeout: float
) -> SearchResult:
    """For each frame, prove that no point of `region` meets `objective`, or find one that does.

    `timeout` is in CPU seconds per frame. The search is complete for a disjunctive objective. For a
    conjunction it is sound, but verifies a frame only if none of the constraints can hold.
    """
    with np.errstate(all="ignore"):
        return _BranchAndBound(model, region, objective).run_search(timeout)


class _BranchAndBound:
    def __init__(self, model: Model, region: Region, objective: Objective) -> None:
        self.model, self.region, self.objective = model, region, objective
        self.network, self.ranges = to_relu_network(model, region), region.clean.copy()
        self.falsified, self.tied = np.zeros((2, len(self.ranges)), bool)
        self.min_bound = np.zeros(len(self.ranges))

    def run_search(self, timeout: float) -> SearchResult:
        frame_count, box = len(self.ranges), InputBox.from_region(self.region, self.network)
        roots = Domains.create_roots(self.network, box, Margins.from_objective(self.objective))
        stack, pending = DomainStack(roots), np.bincount(roots.frame_indices, minlength=frame_count)
        cpu_time, timed_out = np.zeros(frame_count), np.zeros(frame_count, bool)
        while stack:
            start_time = time.thread_time()
            domains = stack.pop_domains(get_batch_size(self.network.layers))
            stack.push_domains(children := self._process_domains(domains))
            processed = np.bincount(domains.frame_indices, minlength=frame_count)
            pending += np.bincount(children.frame_indices, minlength=frame_count) - processed
            cpu_time += (time.thread_time() - start_time) * processed / len(domains)
            timed_out = (cpu_time > timeout) & (pending > 0) & ~self.falsified
            stack.filter_frames(~timed_out & ~self.falsified)
        verified = (pending == 0) & ~self.falsified & ~self.tied
        return SearchResult(verified, self.falsified, timed_out, self.ranges)

    def _process_domains(self, domains: Domains) -> Domains:
        """Bound `domains`, and return the children of those that remain undecided."""
        network, box, frames = self.network, domains.box, domains.frame_indices
        bounds = domains.lower, domains.upper
        relaxation = build_relaxation(network, box, bounds, domains.is_box_changed)
        parameters = domains.split_signs, domains.alpha, domains.beta
        bound = optimize_bound(network, relaxation, box, domains.margin_weights, parameters)
        domains.alpha, domains.beta = bound.alpha, bound.beta
        margin = bound.value + domains.margin_offsets
        # A domain whose intermediate bounds cross is infeasible.
        unverified = ~(margin > 0) & ~(domains.lower > domains.upper).any(axis=1)
        for points in bound.minimizers:
            self._check_candidates(frames[unverified], points[unverified])

        intercepts = [relu.upper_intercept for relu in relaxation.relu_bounds]
        intercept = concatenate_layers(intercepts, len(domains))
        scores = compute_branching_scores(network, intercept, bound.coefficients)
        can_split = (scores >= 0).any(axis=1) | box.find_undecided_sensors().any(axis=1)
        for row in np.flatnonzero(unverified & ~can_split)[:, None]:
            if not self.falsified[frames[row]].any():
                leaf = domains.select_rows(row)
                is_verified, point = solve_leaf(network, relaxation.select_rows(row), leaf)
                if not is_verified:
                    self.tied[frames[row]] = True
                    self._check_candidates(frames[row], point[None])

        is_parent = unverified & can_split & ~self.falsified[frames]
        np.fmin.at(self.min_bound, frames, margin)
        depth = np.count_nonzero(domains.split_signs, axis=1)
        is_hard = is_parent & (depth % 2 == 0) & ~domains.is_box_changed
        is_hard &= margin < _TIGHTENING_THRESHOLD * self.min_bound[frames]
        if is_hard.any() and len(network.layer_slices) > 1:
            inner = np.where(np.arange(scores.shape[1]) < network.layer_slices[1].start, -1, scores)
            selected = compute_top_k_mask(inner, _TIGHTENED_UNIT_COUNT) | (depth == 0)[:, None]
            tighten_bounds(network, relaxation, domains, selected & is_hard[:, None] & (inner >= 0))
        # The lowest bound goes on top of the stack: it most likely contains a counterexample.
        rows = np.flatnonzero(is_parent)[np.argsort(-margin[is_parent])]
        return split_domains(network, domains, bound, scores, rows)

    def _check_candidates(self, frames: IndexArray, points: FloatArray) -> None:
        """Project (rows, sensors) clipped `points` onto the region, and run the model on them."""
        if not len(frames):
            return
        region = self.region.select_rows(frames)
        is_clean = np.isclose(points, self.network.clip_inputs(region.clean), rtol=1e-6, atol=0)
        ranges = region.project(np.where(is_clean, region.clean, to_float32(points)))
        outputs = self.model.compute_scores(ranges)
        is_met = self.objective.select_rows(frames).is_met(outputs) | ~np.isfinite(outputs).all(1)
        self.falsified[frames[is_met]], self.ranges[frames[is_met]] = True, ranges[is_met]
