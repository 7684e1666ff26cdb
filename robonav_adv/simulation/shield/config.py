"""The settings of the shield."""

from pydantic import Field

from robonav_adv.robot import Robot
from robonav_adv.settings import Settings
from robonav_adv.simulation.shield.shield import Shield


class ShieldOptions(Settings):
    shield: float | None = Field(
        None,
        ge=0,
        le=10,
        description="Add a safety filter after the policy that tolerates this error, in metres.",
    )
    shield_faulty_sensors: int = Field(
        0, ge=0, description="Sensors that may report anything without defeating the shield."
    )

    def create_shield(self, robot: Robot, *, has_reserve: bool = False) -> Shield | None:
        """Return the shield of `robot`, or None if neither setting is given."""
        if self.shield is None and not self.shield_faulty_sensors:
            return None
        return Shield(robot, self.shield or 0, self.shield_faulty_sensors, has_reserve=has_reserve)
