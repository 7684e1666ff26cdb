"""Tables and bags as one `Recording`, and the assembly of sensor messages into frames."""

from robonav_adv.recordings.read import ReadOptions, read_recording
from robonav_adv.recordings.recording import Recording
from robonav_adv.recordings.write import BagWriter, write_bag, write_table

__all__ = ["BagWriter", "ReadOptions", "Recording", "read_recording", "write_bag", "write_table"]
