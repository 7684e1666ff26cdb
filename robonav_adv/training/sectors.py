"""Inference of the sensor sectors that determine the labels.

Gradient descent on a soft minimum finds the sectors approximately, but leaves errors of centimetres
in the thresholds. They are therefore found by search, as the splits of a small decision tree.
"""

from typing import NamedTuple

import numpy as np

from robonav_adv.arrays import FloatArray, IndexArray
from robonav_adv.models.operators import SectorMin
from robonav_adv.robot.angles import argsort_angles
from robonav_adv.robot.config import Robot
from robonav_adv.training.dataset import Dataset

MAX_SECTORS = 12
MAX_FRAMES = 20_000
# A split that explains a smaller fraction of the label entropy fits noise.
MIN_GAIN = 0.005


class Sector(NamedTuple):
    """Adjacent sensors, and a threshold in metres on their minimum reading."""

    sensor_indices: IndexArray
    threshold: float
    gain: float
    """The information gain in nats, summed over the frames."""


def build_sector_layer(dataset: Dataset, robot: Robot) -> SectorMin:
    """Return a layer that outputs each sector's minimum reading minus its threshold, in metres."""
    sectors = find_sectors(dataset, robot.angles)
    offsets = np.full((len(sectors), robot.sensor_count), 4 * robot.max_range, np.float32)
    for row, sector in zip(offsets, sectors, strict=True):
        row[sector.sensor_indices] = -sector.threshold
    return SectorMin(offsets)


def find_sectors(dataset: Dataset, angles: FloatArray) -> list[Sector]:
    """Return 1 to `MAX_SECTORS` informative sectors. `angles` in radians define adjacency."""
    order = argsort_angles(angles)
    dataset = dataset[:: -(-len(dataset) // MAX_FRAMES)]
    min_gain = MIN_GAIN * _compute_entropy(np.bincount(dataset.labels))
    leaves = [(_find_best_sector(dataset, order), dataset)]
    sectors: list[Sector] = []
    while leaves and len(sectors) < MAX_SECTORS:
        leaves.sort(key=lambda leaf: leaf[0].gain)
        sector, subset = leaves.pop()
        if sectors and sector.gain <= min_gain:
            break
        sectors.append(sector)
        is_below = subset.ranges[:, sector.sensor_indices].min(axis=1) < sector.threshold
        children = subset[is_below], subset[~is_below]
        leaves += [(_find_best_sector(c, order), c) for c in children if len(set(c.labels)) > 1]
    return sectors


def _find_best_sector(dataset: Dataset, order: IndexArray) -> Sector:
    """Hill-climb from the best single sensor, moving one end of the sector per iteration."""
    one_hot = np.eye(dataset.labels.max() + 1)[dataset.labels]
    columns = np.ascontiguousarray(dataset.ranges.T)

    def score_sector(sector: Sector) -> tuple[float, int]:
        # Among sectors of equal gain, prefer the narrowest.
        return round(sector.gain, 6), -len(sector.sensor_indices)

    def list_prefixes(indices: IndexArray) -> list[Sector]:
        minima = enumerate(np.minimum.accumulate(columns[indices]), 1)
        return [Sector(indices[:size], *_find_best_threshold(row, one_hot)) for size, row in minima]

    best = max((list_prefixes(index)[0] for index in order[:, None]), key=score_sector)
    while True:
        ends = np.flatnonzero(np.isin(order, best.sensor_indices[[0, -1]]))
        offsets = np.arange(len(order))
        sweeps = [order[(end + sign * offsets) % len(order)] for end in ends for sign in (1, -1)]
        candidate = max((s for sweep in sweeps for s in list_prefixes(sweep)), key=score_sector)
        if score_sector(candidate) <= score_sector(best):
            return best
        best = candidate


def _find_best_threshold(values: FloatArray, one_hot: FloatArray) -> tuple[float, float]:
    """Return the midpoint of two `values` with the largest information gain, and that gain."""
    order = np.argsort(values, kind="stable")
    values, counts = values[order], np.cumsum(one_hot[order], axis=0)
    gaps = np.flatnonzero(values[1:] > values[:-1])
    if not len(gaps):
        return float(values[0]), 0.0
    total, below = counts[-1], counts[gaps]
    gains = _compute_entropy(total) - _compute_entropy(below) - _compute_entropy(total - below)
    gap = gaps[gains.argmax()]
    return float(values[gap : gap + 2].mean()), float(gains.max())


def _compute_entropy(counts: FloatArray | IndexArray) -> FloatArray:
    """Return the entropy of (..., class_count) `counts`, multiplied by their total."""
    total = counts.sum(axis=-1)
    terms = counts * np.log(np.maximum(counts, 1))
    return np.asarray(total * np.log(np.maximum(total, 1)) - terms.sum(axis=-1))
