"""Numba kernels for the interpolation and the iteration of the planned values."""

import math

import numpy as np

from robonav_adv.arrays import FloatArray, IndexArray
from robonav_adv.simulation.jit import compile_kernel


@compile_kernel
def interpolate_points(
    coordinates: FloatArray,
    axis_size: int,
    columns: IndexArray,
    table: IndexArray,
    indices: IndexArray,
    weights: FloatArray,
) -> None:
    """Fill the zeroed (poses, 8) `indices` and `weights` for (poses, 3) `coordinates` in cells.

    `columns` has the ascending values of `x * axis_size + y`. `table` maps a row of `columns` and
    a heading index to a point, or to -1.
    """
    heading_count = table.shape[1]
    for pose in range(len(coordinates)):
        x, y, heading = coordinates[pose, 0], coordinates[pose, 1], coordinates[pose, 2]
        x_index, y_index, heading_index = math.floor(x), math.floor(y), math.floor(heading)
        total = 0.0
        for i in range(2):
            column = (x_index + i) * axis_size + y_index
            row, count = 0, len(columns)
            while count > 1:
                half = count >> 1
                row += half * (columns[row + half - 1] < column)
                count -= half
            row += columns[row] < column
            for j in range(2):
                if row == len(columns) or columns[row] != column + j:
                    continue
                area = (1 - abs(x - x_index - i)) * (1 - abs(y - y_index - j))
                for k in range(2):
                    point = table[row, (heading_index + k) % heading_count]
                    if point >= 0:
                        weight = area * (1 - abs(heading - heading_index - k))
                        indices[pose, 4 * i + 2 * j + k] = point
                        weights[pose, 4 * i + 2 * j + k] = weight
                        total += weight
                row += 1
        for corner in range(8):
            weights[pose, corner] /= max(total, 1e-9)


@compile_kernel
def sweep_values(
    transitions: tuple[IndexArray, IndexArray, FloatArray],
    samples: tuple[IndexArray, IndexArray, FloatArray],
    rewards: FloatArray,
    values: FloatArray,
    next_values: FloatArray,
    action_values: FloatArray,
    optimism: np.float32,
) -> None:
    """Write a Bellman update of `values` to `next_values`, which may be the same array.

    `transitions` has each point's first row, and the (rows, 8) successors and probabilities.
    `samples` has each point's first sample, the (samples, actions) rows, and the samples' weights.
    `action_values` is a zeroed buffer with a value for each row, and one for unreached actions.
    `optimism` moves the value of an action by that fraction toward its best likely successor.
    """
    row_starts, successors, probabilities = transitions
    sample_starts, rows, fractions = samples
    # Points are in breadth-first order, so most successors are updated before their predecessors.
    for point in range(len(values) - 1, -1, -1):
        for row in range(row_starts[point], row_starts[point + 1]):
            total = best = discount = np.float32(0)
            for corner in range(8):
                value = values[np.uint32(successors[row, corner])]
                probability = probabilities[row, corner]
                total, discount = total + probability * value, discount + probability
                best = max(best, value * min(np.float32(1), np.float32(8) * probability))
            action_values[row] = total + optimism * max(np.float32(0), best * discount - total)
        mean = np.float32(0)
        for sample in range(sample_starts[point], sample_starts[point + 1]):
            best = np.float32(0)
            for action in range(rows.shape[1]):
                best = max(best, action_values[np.uint32(rows[sample, action])])
            mean += fractions[sample] * best
        next_values[point] = max(rewards[point], mean)
