"""The attack whose goal is a collision: `Crash` for single frames, `search` for whole episodes."""

from robonav_adv.attacks.crash.online import Crash

__all__ = ["Crash"]
