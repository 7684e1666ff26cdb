"""Query-based attacks, for models without gradients."""

from functools import lru_cache
from typing import Literal

import numpy as np
from pydantic import Field

from robonav_adv.arrays import Frames
from robonav_adv.attacks.attack import MAX_BATCH_READINGS, Attack
from robonav_adv.attacks.descent import MIN_RELATIVE_GAIN, ActiveSet, compute_steepest_step
from robonav_adv.attacks.sectors import assign_sectors
from robonav_adv.attacks.task import Task
from robonav_adv.batching import iterate_batches
from robonav_adv.models.objectives_velocity import VelocityDeviation
from robonav_adv.robot import Region
from robonav_adv.settings import CaseInsensitive

POPULATION_SIZE, PATTERN_COUNT = 48, 2048
MAX_BATCH_SIZE = 130
MAX_STALLED_ROUNDS = 6
"""A search for a velocity deviation ends after this many consecutive rounds without a gain."""
MAX_PATTERN_SECTORS, MAX_DECISION_SECTORS = 360, 48
"""The resolution of the random patterns, and of the search that sees only decisions."""
MAX_EXACT_FRACTION = 0.8
"""Finite differences probe each sensor if that takes at most this fraction of the queries."""


class BlackBox(Attack):
    """Searches by querying the model, using its scores or only its decisions."""

    sees: CaseInsensitive[Literal["scores", "decisions"]] = Field(
        "scores", description="What a query returns to the attacker."
    )
    queries: int = Field(500, ge=1, le=1_000_000, description="Maximum queries per frame.")

    def get_batch_size(self, sensor_count: int) -> int:
        return max(1, min(MAX_BATCH_SIZE, MAX_BATCH_READINGS // (POPULATION_SIZE * sensor_count)))

    def search(self, task: Task) -> Frames:
        # The decision of a continuous policy is its command, which is as informative as a score.
        if self.sees == "decisions" and not isinstance(task.objective, VelocityDeviation):
            return _run_decision_search(task, self.queries)
        return _run_score_search(task, self.queries)


def _run_score_search(task: Task, queries: int) -> Frames:
    """Combine finite-difference steps with random changes to sectors of the best frame.

    The random search is the Square attack (Andriushchenko et al., 2020) on a circular array.
    """
    active_set, best, iteration = ActiveSet(task), task.region.clean, 0
    best_margin = np.full(len(task), -np.inf, np.float32)
    is_exact = np.count_nonzero(task.region.budget) <= MAX_EXACT_FRACTION * queries
    max_sectors = int(MAX_EXACT_FRACTION * queries) if is_exact else queries // 4
    max_sectors = max(max_sectors, POPULATION_SIZE)
    gradient_queries = assign_sectors(task.region, max_sectors)[1] + 3
    gradient_queries += len(task.objective.get_linear_constraints().weights)
    is_velocity, stall_counts = isinstance(task.objective, VelocityDeviation), np.zeros(len(task))
    while queries > 0:
        if iteration in (0, 1, 4) and queries >= gradient_queries:
            candidates = _build_gradient_candidates(task, best, max_sectors, iteration % 2 / 2)
            queries -= gradient_queries
        else:
            patterns = _sample_patterns(task, iteration, min(POPULATION_SIZE, queries))
            candidates = _scale_to_region(task.region, patterns)
            np.copyto(candidates, best, where=patterns == 0)
            candidates = task.region.project(candidates)
            queries -= len(patterns)
        candidate, margin = task.select_best(candidates)
        # Accept ties, to cross the plateaus of a tree ensemble.
        best = np.where((margin >= best_margin)[:, None], candidate, best)
        stall_counts = (stall_counts + 1) * (
            margin - best_margin <= MIN_RELATIVE_GAIN * abs(margin)
        )
        best_margin, iteration = np.maximum(margin, best_margin), iteration + 1
        is_done = stall_counts >= MAX_STALLED_ROUNDS if is_velocity else best_margin > 0
        if (task.early_stop or is_velocity) and is_done.any():
            if is_done.all():
                break
            active = active_set.finalize_rows(is_done, best)
            task, best, best_margin = task.select_rows(active), best[active], best_margin[active]
            stall_counts = stall_counts[active]
    return active_set.collect_results(best)


def _build_gradient_candidates(
    task: Task, ranges: Frames, max_sectors: int, shift: float
) -> Frames:
    """Return a finite-difference step for each disjunct, and the region's two extreme vertices."""
    region = task.region
    sectors, sector_count = assign_sectors(region, max_sectors, shift)
    probe = np.where(region.upper - ranges >= ranges - region.lower, region.upper, region.lower)
    if sector_count < np.count_nonzero(region.budget):
        # A sector's readings must move in one direction, or their effects cancel.
        membership = (sectors[:, None] == np.arange(sector_count)).astype(np.float32)
        is_upward = (region.upper + region.lower - 2 * ranges) @ membership >= 0
        probe = np.where(is_upward[:, sectors], region.upper, region.lower)
    # One query for each sector, and a last one for `ranges` itself.
    batches = iterate_batches(sector_count + 1, MAX_BATCH_READINGS, ranges.size)
    masks = (np.arange(rows.start, rows.stop)[:, None, None] == sectors for rows in batches)
    parts = [task.compute_disjunct_margins(np.where(mask, probe, ranges)) for mask in masks]
    margins = np.concatenate(parts, axis=1).swapaxes(1, 2)
    steps = probe - ranges
    if sector_count < np.count_nonzero(region.budget):
        steps = (steps @ membership)[:, sectors]
    slopes = (margins[..., sectors] - margins[..., -1:]) / np.where(steps == 0, 1, steps)
    updated = region.project(ranges + 2 * compute_steepest_step(region, ranges, slopes), slopes)
    return np.concatenate([updated, region.project(np.stack([region.lower, region.upper]))])


def _run_decision_search(task: Task, queries: int) -> Frames:
    """Estimate each sensor's adversarial direction from probes that exceed ε until they succeed.

    Probes are only queried. The result is one of the feasible candidates.
    """
    active_set, best = ActiveSet(task), task.region.clean
    direction, probe_scale = np.zeros_like(best), np.full((len(task), 1), 3, np.float32)
    sectors, sector_count = assign_sectors(task.region, MAX_DECISION_SECTORS)
    for iteration, used_queries in enumerate(range(0, queries, POPULATION_SIZE)):
        region, count = task.region, min(POPULATION_SIZE, queries - used_queries)
        noise = task.sample_noise(100 + iteration, count, sector_count)[..., sectors]
        patterns = _sample_patterns(task, iteration, count)
        # A third of the candidates give a whole sector one sign. The first is the current estimate.
        in_sector = (np.arange(count) % 3 == 1)[:, None, None] & (patterns != 0)
        signs = np.where(in_sector, np.sign(patterns), np.sign(np.tanh(direction) - noise))
        signs[:1] = np.sign(direction) if iteration else -1
        if not iteration:
            signs[1:2] = 1
        priority = signs * (np.abs(direction) + noise + 1)
        candidates = region.project(_scale_to_region(region, signs), priority)
        feasible_count = max(2, count // 4)
        probes = candidates[feasible_count:]
        probes[:] = np.maximum(region.clean + probe_scale * (probes - region.clean), 0)
        is_met = task.objective.is_met(task.compute_outputs(candidates))
        is_done = np.asarray(is_met[:feasible_count].any(axis=0))
        best = candidates[is_met[:feasible_count].argmax(axis=0), np.arange(len(task))]
        if is_done.all() or not len(probes):
            break
        # Move the estimate toward the successful probes, and shorten the probes if many succeed.
        is_met, signs = is_met[feasible_count:], signs[feasible_count:]
        rate = is_met.mean(axis=0, dtype=np.float32)
        advantage = (is_met - rate) / np.sqrt(np.maximum(rate * (1 - rate), 0.01))
        direction = direction + 1.5 * np.einsum("pf,pfs->fs", advantage, signs) / len(probes)
        factor = np.where(rate == 0, 1.6, np.clip(1.15 - rate, 0.55, 1))[:, None]
        probe_scale = np.clip(probe_scale * factor, 1, 50).astype(np.float32)
        active = active_set.finalize_rows(is_done, best)
        task, best = task.select_rows(active), best[active]
        direction, probe_scale = direction[active], probe_scale[active]
    return active_set.collect_results(best)


def _scale_to_region(region: Region, positions: Frames) -> Frames:
    """Map `positions` in [-1, 1] to readings: -1 is the lower bound, and 1 the upper bound."""
    readings = positions * ((region.upper - region.lower) / 2 * np.float32(1.001))
    readings += (region.upper + region.lower) / 2
    return readings.astype(np.float32, copy=False)


def _sample_patterns(task: Task, iteration: int, count: int) -> Frames:
    """Return (count, frames, sensors) positions for `_scale_to_region`; 0 means unchanged."""
    indices = (task.sample_uniform(2 + 1000 * iteration, count).T + 1) * (PATTERN_COUNT / 2)
    sectors, sector_count = assign_sectors(task.region, MAX_PATTERN_SECTORS)
    patterns = _build_patterns(task.seed, sector_count).take(indices.astype(np.intp), 0)
    return patterns if sector_count == len(sectors) else patterns.take(sectors, -1)


@lru_cache(maxsize=8)
def _build_patterns(seed: int, sensor_count: int) -> Frames:
    """Return patterns of up to two sectors, mostly narrow. A quarter stop short of the bound."""
    rng, patterns = np.random.default_rng(seed), np.zeros((PATTERN_COUNT, sensor_count), np.float32)
    for probability in (1.0, 0.6):
        start, width, direction, presence, extent = rng.random((5, PATTERN_COUNT, 1))
        offset = (np.arange(sensor_count) - (start * sensor_count).astype(int)) % sensor_count
        in_sector = (offset <= width**2 * sensor_count / 3) & (presence < probability)
        position = np.where(extent < 0.25, 2 * direction - 1, np.sign(direction - 0.5))
        patterns = np.where(in_sector, position, patterns).astype(np.float32)
    return patterns
