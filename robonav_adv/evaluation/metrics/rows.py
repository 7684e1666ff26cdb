"""The rows of a summary's `results`. docs/reports.md defines each key.

Rates are fractions, and None if nothing was measured. Lengths are in meters, times in seconds.
"""

from typing import Any, Literal, TypedDict

RowType = Literal["attack", "verification", "episode"]


class _SeriesRow(TypedDict):
    row_type: RowType
    model: str
    attack: str
    epsilon: float | None


class CleanRow(_SeriesRow):
    """The metrics of a series of frames that do not depend on the attacked decisions."""

    frames: int
    clean_accuracy: float | None
    rule_robust_accuracy: float | None
    total_frames: int
    trained_frames: int
    frames_without_truth: int
    stale_frames: int
    stale_frames_without_truth: int
    ground_truth: str


class AttackRow(CleanRow):
    """The metrics of attacked frames."""

    lost: int
    attacked_accuracy: float | None
    robust_accuracy: float | None
    robust_interval: list[float] | None
    flip_rate: float | None
    per_class: dict[str, dict[str, Any]]
    confusion: dict[str, list[list[int]]]
    perturbation: dict[str, float | None]
    sonar_flips: list[int]
    latency: dict[str, float] | None
    linear_deviation: dict[str, float] | None
    angular_deviation: dict[str, float] | None
    frames_without_goal: int
    constant: bool


class VerificationRow(CleanRow):
    """The verdict counts of verified frames. `robust_accuracy` is the proved lower bound."""

    proved: int
    broken: int
    unknown: int
    robust_accuracy: float | None
    attacked_ceiling: float | None
    settled_by: dict[str, dict[str, int]]
    verified_property: Literal["accuracy", "stability", "deviation"]
    """A `deviation` row also has the statistics of each of `DEVIATION_COLUMNS`."""
    stability: dict[str, float] | None
    frames_without_goal: int
    constant: bool


class EpisodeRow(_SeriesRow):
    """The metrics of closed-loop episodes."""

    episodes: int
    collisions: int
    steps: int
    lost: int
    collision_rate: float
    collision_interval: list[float]
    time_to_collision: float | None
    least_clearance: float
    progress: float
    least_progress: float
    rule_agreement: float | None
    goals_reached: int | None
    timeouts: int | None
    success_rate: float | None
    time_to_goal: float | None
    stalled: int
    interventions: int
    intervention_rate: float
