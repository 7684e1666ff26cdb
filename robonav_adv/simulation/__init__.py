"""Rooms, sensor models, the environment and the closed loop."""

from robonav_adv.simulation.maps.room import Room
from robonav_adv.simulation.maps.room_file import DEFAULT_ROOM, load_room

__all__ = ["DEFAULT_ROOM", "Room", "load_room"]
