"""One settings class per node and per launch file, built from shared field types."""

from typing import Annotated, Any

from pydantic import AfterValidator, Field

from robonav_adv.evaluation import config
from robonav_adv.evaluation.config import AttackOptions, RobotOptions
from robonav_adv.recordings import ReadOptions
from robonav_adv.results.run_directory import OutputOptions
from robonav_adv.robot.config import TopicName
from robonav_adv.seed import SeedField
from robonav_adv.settings import CommaList, Settings
from robonav_adv.simulation.config import ScenarioOptions
from robonav_adv.simulation.shield import ShieldOptions


def _validate_single_model(models: tuple[Any, ...]) -> tuple[Any, ...]:
    if len(models) > 1:
        raise ValueError(f"the nodes run one model, got {len(models)}; evaluate compares several")
    return models


SingleModelField = Annotated[config.ModelField, AfterValidator(_validate_single_model)]
StepFramesField = Annotated[
    int | None, Field(None, ge=1, description="Frames per epsilon; default: one pass, or 10 s.")
]
MaxLagField = Annotated[float, Field(0.1, gt=0, description="Maximum live backlog in seconds.")]
ControllerField = Annotated[bool, Field(False, description="Drive with your own controller node.")]
RateField = Annotated[
    float | None, Field(None, gt=0, description="Speed relative to real time; unlimited if unset.")
]
DurationField = Annotated[float | None, Field(None, gt=0, description="Run length in seconds.")]
RecordField = Annotated[bool, Field(False, description="Record a bag in the output directory.")]
ProvedMarginField = Annotated[bool, Field(False, description="Publish each certified radius.")]
RunNameField = Annotated[
    str | None,
    Field(None, pattern=r"^[A-Za-z](_?[A-Za-z0-9])*$"),
    Field(description="The last part of the nodes' namespace; default: a unique name."),
]
DEFAULT_SPEED_LIMITS = (0.5, 1.0)
"""m/s and rad/s."""
_SPEED_DEFAULT = "default: {:g}, or none in the built-in simulator."
MaxLinearField = Annotated[
    float | None,
    Field(None, gt=0, le=2),
    Field(description=f"Speed limit in m/s; {_SPEED_DEFAULT.format(DEFAULT_SPEED_LIMITS[0])}"),
]
MaxAngularField = Annotated[
    float | None,
    Field(None, gt=0, le=4),
    Field(description=f"Turn limit in rad/s; {_SPEED_DEFAULT.format(DEFAULT_SPEED_LIMITS[1])}"),
]
GuardField = Annotated[bool, Field(True, description="Stop before a predicted collision.")]


GoalRadiusField = Annotated[float, ScenarioOptions.model_fields["goal_radius"]]


CounterexampleField = Annotated[
    str | None, Field(None, description="A counterexample's CSV to reproduce, with its settings.")
]


class CounterexampleParameters(Settings):
    """Every node of a simulated run has these parameters."""

    counterexample: CounterexampleField
    overrides: CommaList[str] = Field(
        (), description="Parameters whose default value replaces that of `counterexample`."
    )


class SonarParameters(RobotOptions):
    goal_radius: GoalRadiusField


class AttackParameters(AttackOptions):
    model: SingleModelField
    step_frames: StepFramesField
    controller: ControllerField
    max_lag: MaxLagField


class FilterParameters(RobotOptions):
    filter_window: config.FilterWindowField


class DecisionParameters(config.ModelOptions):
    model: SingleModelField
    filter_window: config.FilterWindowField
    max_lag: MaxLagField


class DriveParameters(ShieldOptions, RobotOptions):
    controller: ControllerField
    max_linear: MaxLinearField
    max_angular: MaxAngularField
    guard: GuardField


class ShieldNodeParameters(ShieldOptions, RobotOptions):
    shield: float = Field(ge=0, le=10, description="The tolerated error of a reading, in metres.")
    command_topic: TopicName = Field(
        "/cmd_vel_unshielded", description="The controller's `Twist` or `TwistStamped`."
    )


class SimulatorParameters(ShieldOptions, ScenarioOptions, config.ModelOptions):
    model: SingleModelField
    duration: DurationField
    rate: RateField
    room: config.RoomField
    seed: SeedField
    stop_after: int | None = Field(
        None, ge=0, description="A collision after this frame ends the run."
    )


class MonitorParameters(ShieldOptions, OutputOptions, AttackOptions):
    model: SingleModelField
    step_frames: StepFramesField
    controller: ControllerField
    duration: DurationField
    record: RecordField
    proved_margin: ProvedMarginField
    recent_frames: int = Field(90, ge=1, le=100_000, description="Window of the recent metrics.")
    log_period: float = Field(2.0, gt=0, description="Seconds between log lines.")


class ReplayParameters(ReadOptions, AttackOptions):
    model: SingleModelField
    step_frames: StepFramesField
    rate: RateField
    recording: str = Field(description="The table or bag to replay.")


class ReplayOptions(OutputOptions, ReadOptions, AttackOptions):
    """The nodes on a recording."""

    model: SingleModelField
    attack: config.AttackField = Field(config.DEFAULT_RECORDING_ATTACK, validate_default=True)
    step_frames: StepFramesField
    rate: RateField
    record: RecordField
    proved_margin: ProvedMarginField
    run_name: RunNameField


class LiveOptions(ShieldOptions, OutputOptions, AttackOptions):
    """The nodes on a real robot, which is attacked only if `attack` is set."""

    model: SingleModelField
    attack: config.AttackField = Field("none", validate_default=True)
    step_frames: StepFramesField
    controller: ControllerField
    goal_radius: GoalRadiusField
    max_linear: MaxLinearField
    max_angular: MaxAngularField
    duration: DurationField
    record: RecordField
    proved_margin: ProvedMarginField
    run_name: RunNameField


class GazeboOptions(ShieldOptions, OutputOptions, AttackOptions):
    """The nodes on Gazebo's robot."""

    model: SingleModelField
    step_frames: StepFramesField
    max_linear: MaxLinearField
    max_angular: MaxAngularField
    guard: GuardField
    duration: DurationField
    record: RecordField
    proved_margin: ProvedMarginField
    run_name: RunNameField


class SimulationOptions(ScenarioOptions, GazeboOptions):
    """The nodes on the built-in simulator's robot."""

    guard: GuardField = False
    rate: RateField = 1.0
    room: config.RoomField


class SimulationLaunchOptions(SimulationOptions):
    """The same, with a stored episode as an alternative source of the settings."""

    counterexample: CounterexampleField
