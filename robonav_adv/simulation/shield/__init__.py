"""A safety filter between a policy and the base. docs/shield.md states its invariant."""

from robonav_adv.simulation.shield.config import ShieldOptions
from robonav_adv.simulation.shield.shield import Shield, ShieldState

__all__ = ["Shield", "ShieldOptions", "ShieldState"]
