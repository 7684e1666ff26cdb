"""A model's metadata, and its JSON form in an ONNX file."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from pydantic_core import from_json

from robonav_adv.arrays import BoolArray, Frames
from robonav_adv.batching import iterate_batches
from robonav_adv.errors import InputError
from robonav_adv.models import rounded_frames
from robonav_adv.models.rounded_frames import STEPS_MM, RoundedFrameTable, hash_rows, to_millimeters
from robonav_adv.settings import Settings

METADATA_KEY = "robonav_adv"
FRAME_BATCH_SIZE = rounded_frames.FRAME_BATCH_SIZE


def hash_frames(ranges: Frames) -> NDArray[np.uint64]:
    """Return a 64-bit hash of each frame of `ranges`, rounded to millimetres.

    Model files store these hashes: the formula is part of the file format.
    """
    return hash_rows(to_millimeters(ranges))


@dataclass(frozen=True, eq=False)
class ModelMetadata:
    """A model's name, input and output sizes, and training history."""

    name: str
    classes: tuple[str, ...]
    sensor_count: int
    sensor_angles_degrees: tuple[float, ...] | None = None
    """The direction of each sensor; None if unknown."""
    training_hashes: NDArray[np.uint64] | None = None
    """The sorted `hash_frames` of the known training frames; None if there is no record."""
    hashes_complete: bool = True
    """False after fine-tuning a model whose training frames are unknown."""
    training_config: Mapping[str, Any] = field(default_factory=dict)
    """The training settings, as JSON values."""
    rounded_tables: tuple[RoundedFrameTable, ...] = ()
    """Hash tables that identify the training frames after rounding."""
    rounded_tables_complete: bool = False
    """True if `rounded_tables` cover all of `training_hashes`, which format 1 cannot provide."""
    range_limits: tuple[float, float] | None = None
    """The robot's `min_range` and `max_range` in metres, if known. Files do not store them."""

    @property
    def has_complete_hashes(self) -> bool:
        return self.training_hashes is not None and self.hashes_complete

    def is_overlap_known(self, ranges: Frames) -> bool:
        """Return False if `match_training_frames` may miss training frames in `ranges`."""
        if self.training_hashes is None or not self.hashes_complete:
            return False
        if not len(self.training_hashes) or not len(ranges):
            return True
        sample_mm = to_millimeters(ranges[:: len(ranges) // FRAME_BATCH_SIZE + 1])
        if self.rounded_tables_complete:
            may_miss = np.gcd.reduce(sample_mm, axis=None) > STEPS_MM[-1]
        elif not (may_miss := rounded_frames.detect_rounding(sample_mm, STEPS_MM[0]).mean() > 0.5):
            # The model may have been trained on a rounded copy of this recording.
            rounded = [(sample_mm + o) // step * step for step in STEPS_MM for o in (0, step // 2)]
            hashes = hash_rows(np.stack(rounded))
            may_miss = np.isin(hashes[hashes != hash_rows(sample_mm)], self.training_hashes).any()
        # If every hash has an exact match, no training frame is left to miss.
        return not may_miss or bool(np.isin(self.training_hashes, hash_frames(ranges)).all())

    def match_training_frames(self, ranges: Frames) -> BoolArray:
        """Return a (frame_count,) mask of the training frames in `ranges`, rounded or not."""
        is_match = np.zeros(len(ranges), bool)
        if self.training_hashes is None or not len(self.training_hashes):
            return is_match
        for rows in iterate_batches(len(ranges), FRAME_BATCH_SIZE):
            hashes = hash_rows(ranges_mm := to_millimeters(ranges[rows]))
            indices = np.searchsorted(self.training_hashes, hashes)
            is_match[rows] = self.training_hashes.take(indices, mode="clip") == hashes
            if self.rounded_tables and not is_match[rows].all():
                is_match[rows] |= rounded_frames.match_frames(self.rounded_tables, ranges_mm)
        return is_match


class StoredTable(Settings):
    """A `RoundedFrameTable` as JSON."""

    step_mm: Literal[10, 100] = Field(description="The rounding step in millimetres.")
    from_rounded: bool = Field(description="True if the training frames were already rounded.")
    entries: str = Field(description="Base64 of the packed entries.")


class StoredMetadata(Settings):
    """The JSON object under `METADATA_KEY`. Aliases map its keys to `ModelMetadata` fields."""

    format: int = Field(1, ge=1, le=2, description="The version of this format.")
    classes: tuple[str, ...] = Field(description="The actions, in the order of the outputs.")
    sensor_angles_degrees: tuple[float, ...] | None = Field(
        None, alias="ring", description="The direction of each sensor in degrees."
    )
    training_hashes: str | None = Field(
        None, alias="trained_on", description="Base64 of a little-endian uint64 hash per frame."
    )
    hashes_complete: bool = Field(
        True, alias="whole_record", description="False if some training frames are unknown."
    )
    rounded_tables: tuple[StoredTable, ...] = Field(
        (), description="Hash tables that identify the training frames after rounding."
    )
    rounded_tables_complete: bool = Field(
        False, description="True if those tables cover every frame in `trained_on`."
    )
    training_config: dict[str, Any] = Field({}, alias="recipe", description="Training settings.")


def serialize_metadata(metadata: ModelMetadata) -> str:
    """Return `metadata` as JSON in format 2."""
    values = vars(metadata) | {"format": 2}
    if metadata.training_hashes is not None:
        values["training_hashes"] = _encode_array(metadata.training_hashes.astype("<u8"))
    values["rounded_tables"] = [
        {"step_mm": t.step_mm, "from_rounded": t.from_rounded, "entries": _encode_array(t.entries)}
        for t in metadata.rounded_tables
    ]
    stored = {info.alias or key: values[key] for key, info in StoredMetadata.model_fields.items()}
    return StoredMetadata.model_validate(stored).model_dump_json(by_alias=True)


def parse_metadata(text: str, name: str, sensor_count: int) -> ModelMetadata:
    """Parse the JSON `text` of the model `name`, in format 1 or 2, or raise `InputError`."""
    try:
        stored = StoredMetadata.parse_values(from_json(text))
        values = {key: value for key, value in stored if key != "format"}
        if stored.training_hashes is not None:
            values["training_hashes"] = np.sort(_decode_array(stored.training_hashes, "<u8"))
        dtype = rounded_frames.get_entry_dtype(sensor_count)
        values["rounded_tables"] = tuple(
            RoundedFrameTable(t.step_mm, t.from_rounded, _decode_array(t.entries, dtype))
            for t in stored.rounded_tables
        )
    except ValueError as error:
        raise InputError(f"{name}: invalid or unsupported model metadata: {error}") from None
    return ModelMetadata(name, sensor_count=sensor_count, **values)


def _encode_array(array: np.ndarray) -> str:
    return base64.b64encode(array.tobytes()).decode()


def _decode_array(text: str, dtype: Any) -> np.ndarray:
    return np.frombuffer(base64.b64decode(text, validate=True), dtype)
