"""Per-frame outcomes (the rows of `frames.csv` as arrays) and the per-frame metric definitions."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from robonav_adv.arrays import BoolArray, FloatArray, Frames, IndexArray, Scores
from robonav_adv.recordings import Recording
from robonav_adv.robot import Robot, Threat
from robonav_adv.robot.rule import find_undetermined_frames
from robonav_adv.robot.spaces import NO_ACTION, ActionSpace, DiscreteActionSpace

DEVIATION_COLUMNS = (
    "linear_deviation",
    "angular_deviation",
    "linear_deviation_bound",
    "angular_deviation_bound",
    "one_step_linear_deviation_bound",
    "one_step_angular_deviation_bound",
)


class Series(NamedTuple):
    """The key of a result row. `epsilon` is in meters, and None for a physical attack."""

    model: str
    attack: str
    epsilon: float | None


@dataclass(frozen=True)
class FrameOutcomes:
    """Frames of one series. Field names are the columns of `frames.csv`.

    `clean` and `attacked` are (frames, sensors); the commands are (frames, 2); all other arrays
    are (frames,). Actions are indices into `Robot.actions`, or `NO_ACTION`, which every decision
    of a continuous policy is.
    """

    series: Series
    frame: IndexArray
    time: FloatArray
    """Seconds from the start of the recording or run."""
    truth: IndexArray
    labelled: BoolArray
    """The ground truth is a label, not the rule's action."""
    trained: BoolArray
    """The frame is in the model's training set, and is excluded from its metrics."""
    stale: BoolArray
    """A reading was missing or invalid, and a value was substituted for it."""
    clean_decision: IndexArray
    decision: IndexArray
    rule_holds: FloatArray
    """1 if the rule is correct on the whole threat region, else 0; NaN if not computed."""
    latency: FloatArray
    """Seconds from the frame to its decision; NaN without ROS."""
    clean: Frames
    attacked: Frames
    clean_command: FloatArray
    command: FloatArray
    """m/s and rad/s; NaN if the decision is lost, or in a file that stores only actions."""
    without_goal: BoolArray
    """The frame lacks a goal or a velocity that the policy needs. Metrics exclude it."""
    deviations: FloatArray | None = None
    """(frames, `DEVIATION_COLUMNS`) from `verify` on a continuous policy; NaN if there is none."""

    def __len__(self) -> int:
        return len(self.frame)

    def select_rows(self, mask: BoolArray) -> "FrameOutcomes":
        arrays: dict[str, Any] = {
            k: v[mask] for k, v in vars(self).items() if isinstance(v, np.ndarray)
        }
        return replace(self, **arrays)

    @property
    def lost(self) -> BoolArray:
        """The clean or the attacked decision is missing."""
        is_lost = (self.decision == NO_ACTION) & np.isnan(self.command[:, 0])
        is_lost |= (self.clean_decision == NO_ACTION) & np.isnan(self.clean_command[:, 0])
        return is_lost & ~self.without_goal

    @property
    def is_continuous(self) -> bool:
        """A frame has a command but no action index."""
        pairs = (self.clean_decision, self.clean_command), (self.decision, self.command)
        return any(np.isfinite(command[index == NO_ACTION]).any() for index, command in pairs)

    @property
    def scored(self) -> BoolArray:
        return compute_scored_mask(self.trained, self.truth)

    @property
    def flipped(self) -> BoolArray:
        """The numerator of the flip rate: changed or lost decisions outside the training set."""
        is_changed = (self.decision != self.clean_decision) & ~self.without_goal
        return ~self.trained & (self.lost | is_changed)

    @property
    def accuracy_masks(self) -> dict[str, BoolArray]:
        """See `compute_accuracy_masks`. Only the `scored` entries count."""
        return compute_accuracy_masks(self.truth, self.clean_decision, self.decision)


def compute_accuracy_masks(
    truth: IndexArray, clean_decision: IndexArray, decision: IndexArray
) -> dict[str, BoolArray]:
    """Map the name of each accuracy to the (frames,) mask of frames that it counts as correct."""
    clean, attacked = clean_decision == truth, decision == truth
    robust = clean & attacked
    return {"clean_accuracy": clean, "attacked_accuracy": attacked, "robust_accuracy": robust}


def build_outcomes(
    series: Series,
    robot: Robot,
    *,
    frame: IndexArray,
    clean: Frames,
    attacked: Frames,
    clean_decision: IndexArray | None = None,
    decision: IndexArray | None = None,
    clean_command: FloatArray | None = None,
    command: FloatArray | None = None,
    without_goal: BoolArray | None = None,
    time: FloatArray | None = None,
    labels: IndexArray | None = None,
    stale: BoolArray | None = None,
    trained: BoolArray | None = None,
    threat: Threat | None = None,
    latency: FloatArray | None = None,
) -> FrameOutcomes:
    """Derive the ground truth and the rule baseline. Shapes are those of `FrameOutcomes`.

    A discrete policy gives the two decisions, and a continuous policy only the two commands.
    `time` defaults to `frame / robot.rate`. `labels` are action indices or `NO_ACTION`. `stale` is
    (frames, sensors). `threat` is None for a physical attack. A row of NaN in `clean` is a frame
    that was not received: it has no clean decision, and no ground truth other than its label.
    """
    labels = np.full(len(frame), NO_ACTION) if labels is None else labels
    missing = np.isnan(clean[:, 0])
    ranges = np.nan_to_num(clean) if missing.any() else clean
    without_goal = np.zeros(len(frame), bool) if without_goal is None else without_goal
    if clean_decision is None or decision is None:
        assert clean_command is not None
        assert command is not None
        labels = truth = clean_decision = decision = np.full(len(frame), NO_ACTION)
    else:
        truth = np.where(missing, labels, compute_ground_truth(robot, ranges, labels, stale))
        truth = np.where(without_goal, NO_ACTION, truth)
        # `NO_ACTION` indexes the extra last row.
        velocities = np.vstack([robot.velocities.reshape(-1, 2), np.full(2, np.nan)])
        clean_command, command = velocities[clean_decision], velocities[decision]
    return FrameOutcomes(
        series,
        frame=frame,
        time=frame / robot.rate if time is None else time,
        truth=truth,
        labelled=labels != NO_ACTION,
        trained=np.zeros(len(frame), bool) if trained is None else trained,
        stale=np.zeros(len(frame), bool) if stale is None else np.asarray(stale.any(axis=1)),
        clean_decision=np.where(missing, NO_ACTION, clean_decision),
        decision=decision,
        rule_holds=compute_rule_robustness(robot, threat, ranges, truth),
        latency=np.full(len(frame), np.nan) if latency is None else latency,
        clean=clean,
        attacked=attacked,
        clean_command=_mask_commands(clean_command, missing | without_goal),
        command=_mask_commands(command, without_goal),
        without_goal=without_goal,
    )


def _mask_commands(commands: FloatArray, is_missing: BoolArray | np.bool_) -> FloatArray:
    is_valid = np.isfinite(commands).all(axis=1) & ~is_missing
    return np.where(np.asarray(is_valid)[:, None], commands, np.nan).astype(np.float64)


def decode_outputs(space: ActionSpace, clean_outputs: Scores, outputs: Scores) -> dict[str, Any]:
    """Convert a policy's (frames, outputs) to the decisions or commands of `build_outcomes`."""
    arrays = {"clean_": clean_outputs, "": outputs}
    if isinstance(space, DiscreteActionSpace):
        return {f"{key}decision": space.select_actions(array) for key, array in arrays.items()}
    return {
        f"{key}command": _mask_commands(space.to_velocity(array), ~np.isfinite(array).all(axis=1))
        for key, array in arrays.items()
    }


def get_labels(robot: Robot, recording: Recording) -> IndexArray:
    """Return each frame's label as an action index, or `NO_ACTION` if it has no label."""
    if recording.labels is None or not robot.actions:
        return np.full(len(recording), NO_ACTION)
    return robot.get_action_indices(recording.labels)


def compute_ground_truth(
    robot: Robot, ranges: Frames, labels: IndexArray, stale: BoolArray | None
) -> IndexArray:
    """Return each frame's label or, where `labels` is `NO_ACTION`, the rule's action.

    `stale` is (frames, sensors), or None if every reading was measured. An unlabeled frame whose
    rule action could depend on a stale reading has no ground truth, and gets `NO_ACTION`.
    """
    if not robot.rule or not (labels == NO_ACTION).any():
        return labels
    actions = robot.compute_rule_actions(ranges)
    if stale is not None and stale.any():
        actions[find_undetermined_frames(robot.rule, ranges, stale)] = NO_ACTION
    return np.where(labels == NO_ACTION, actions, labels)


def compute_rule_robustness(
    robot: Robot, threat: Threat | None, ranges: Frames, truth: IndexArray
) -> FloatArray:
    """Return `FrameOutcomes.rule_holds` for `ranges` under `threat`.

    A longer reading can only select a later rule clause, so two corners of the box suffice.
    """
    if not robot.rule or not threat or threat.norm != "linf" or threat.max_sonars or threat.target:
        return np.full(len(ranges), np.nan)
    region = threat.build_region(ranges)
    corners = (region.project(corner) for corner in (region.lower, region.clean, region.upper))
    return np.all([robot.compute_rule_actions(corner) == truth for corner in corners], axis=0) * 1.0


def compute_scored_mask(trained: BoolArray, truth: IndexArray) -> BoolArray:
    """Return the (frames,) denominator of each accuracy: unseen frames with ground truth."""
    return ~trained & (truth != NO_ACTION)
