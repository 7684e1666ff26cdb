"""The robot configuration, the labelling rule and the threat model."""

from robonav_adv.robot.components import Action, Sensor
from robonav_adv.robot.config import Robot, load_robot
from robonav_adv.robot.threat import Region, Threat

__all__ = ["Action", "Region", "Robot", "Sensor", "Threat", "load_robot"]
