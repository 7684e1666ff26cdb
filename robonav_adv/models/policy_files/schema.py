"""The schema of a policy file: how observations become network inputs, and outputs a command."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from robonav_adv import limits
from robonav_adv.settings import CaseInsensitive, Settings, fold_case, split_commas

Source = Literal[
    "ranges",
    "goal_distance",
    "goal_x",
    "goal_y",
    "goal_angle",
    "goal_angle_cos",
    "goal_angle_sin",
    "previous_action",
    "velocity",
    "constant",
]
MAX_HISTORY = 100
MAX_NUMBER = 1e9
MAX_STATE_SIZE = 2**20
_SOURCES_BY_KEY = {
    **dict.fromkeys(["history", "channels_last", "beams"], ("ranges",)),
    "index": ("velocity", "previous_action"),
    "value": ("constant",),
}
_INFINITY = re.compile(r"([+-]?)\.?inf", re.IGNORECASE)
_BEAM_SPAN = re.compile(r"(\d{1,9})(?:-(\d{1,9})(?:/([1-9]\d{0,8}))?)?")


def _validate_bounds(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] >= bounds[1]:
        raise ValueError(f"got {list(bounds)}; expected [lower, upper] with lower < upper")
    return bounds


def _parse_pair(value: Any) -> list[Any]:
    """Replace an infinite or null bound by `MAX_NUMBER`, which leaves that side unclipped."""
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise ValueError(f"got {str(value)[:60]}; expected [lower, upper]")
    bounds = list(value)
    for index, sign in enumerate((-1, 1)):
        if bounds[index] is None:
            bounds[index] = sign * MAX_NUMBER
        elif match := _INFINITY.fullmatch(str(bounds[index])):
            bounds[index] = -MAX_NUMBER if match[1] == "-" else MAX_NUMBER
    return bounds


def _validate_term_list(value: Any) -> Any:
    if not isinstance(value, list | tuple) or any(isinstance(term, str) for term in value):
        raise ValueError(
            f"got {str(value)[:60]}; expected a list of terms, such as [{{source: ranges}}]"
        )
    return value


def _parse_beams(value: Any) -> list[int]:
    """Expand spans such as `1-12`, `48-37` and `1-359/2`. The order is preserved."""
    numbers: list[int] = []
    for span in map(str, split_commas(value)):
        if not (match := _BEAM_SPAN.fullmatch(span.replace(" ", ""))):
            raise ValueError(f"got {span[:60]!r}; expected N, FIRST-LAST or FIRST-LAST/STEP")
        first, last, step = int(match[1]), int(match[2] or match[1]), int(match[3] or 1)
        direction = 1 if last >= first else -1
        span_numbers = range(first, last + direction, step * direction)
        if min(first, last) < 1 or len(numbers) + len(span_numbers) > limits.MAX_SENSORS:
            raise ValueError(f"got {span!r}; expected up to {limits.MAX_SENSORS} numbers from 1")
        numbers += span_numbers
    return numbers


Number = Annotated[float, Field(ge=-MAX_NUMBER, le=MAX_NUMBER)]
Bounds = Annotated[
    tuple[Number, Number], BeforeValidator(_parse_pair), AfterValidator(_validate_bounds)
]
Beams = Annotated[tuple[int, ...], Field(min_length=1), BeforeValidator(_parse_beams)]


class Term(Settings):
    """The function `clip(x * scale + offset)`."""

    scale: Number = Field(1.0, description="The factor.")
    offset: Number = Field(0.0, description="Added after scaling.")
    clip: Bounds | None = Field(None, description="`[lower, upper]`, applied last.")


class InputTerm(Term):
    """A part of a network input."""

    source: CaseInsensitive[Source] = Field(description="The quantity.")
    history: int = Field(1, ge=1, le=MAX_HISTORY, description="`ranges`: frames, oldest first.")
    channels_last: bool = Field(False, description="`ranges`: (beams, history), not the reverse.")
    beams: Beams | None = Field(None, description="`ranges`: beam numbers from 1; default: all.")
    index: int | None = Field(
        None, ge=0, description="`velocity`, `previous_action`: one component, from 0."
    )
    value: Number = Field(0.0, description="`constant`: its value.")

    @model_validator(mode="after")
    def _reject_unused_keys(self) -> "InputTerm":
        for key, sources in _SOURCES_BY_KEY.items():
            value = getattr(self, key)
            if value != InputTerm.model_fields[key].default and self.source not in sources:
                raise ValueError(
                    f"`{key}: {str(value)[:60]}` is set for the source {self.source}; expected it "
                    f"only for {' or '.join(sources)}"
                )
        return self


class OutputTerm(Term):
    """A component of the command. Without `index`, it is the constant `offset`."""

    index: int | None = Field(None, ge=0, description="The index into the output, from 0.")

    @model_validator(mode="after")
    def _validate_constant(self) -> "OutputTerm":
        if self.index is None and (keys := sorted(self.model_fields_set)) != ["offset"]:
            raise ValueError(f"got the keys {keys}; expected `index`, or only a constant `offset`")
        return self


class ContinuousAction(Settings):
    """The command as a function of the output."""

    linear: OutputTerm = Field(description="Forward velocity in m/s.")
    angular: OutputTerm | None = Field(None, description="Turn rate in rad/s; positive is left.")
    steering: OutputTerm | None = Field(
        None, description="In place of `angular`: the steering angle in radians; positive is left."
    )

    @model_validator(mode="after")
    def _validate_turn_term(self) -> "ContinuousAction":
        if len(terms := self.terms) != 2:
            raise ValueError(f"got {list(terms)}; expected linear, and either angular or steering")
        return self

    @property
    def terms(self) -> dict[str, OutputTerm]:
        """The term of `linear`, followed by that of `angular` or `steering`."""
        return {key: term for key, term in self if term is not None}


class PolicyFile(Settings):
    """A navigation policy."""

    format: int = Field(1, ge=1, le=1, description="File format version.")
    network: str = Field(
        min_length=1, description="An ONNX file, relative to this file, or package.module:function."
    )
    inputs: dict[str, Annotated[tuple[InputTerm, ...], BeforeValidator(_validate_term_list)]] = (
        Field(description="The terms of each input.")
    )
    state: dict[str, str] = Field({}, description="The output that feeds each recurrent input.")
    state_sizes: dict[str, Annotated[int, Field(ge=1, le=MAX_STATE_SIZE)]] = Field(
        {}, description="The size of each recurrent input of a Python network."
    )
    output: str = Field(description="The output that determines the command.")
    action: ContinuousAction | None = Field(description="`discrete`, or the command's terms.")
    """None is `discrete`."""

    @model_validator(mode="before")
    @classmethod
    def _reject_other_files(cls, values: Any) -> Any:
        file_types = {"lidar": "robot", "sonars": "robot", "outline": "room", "image": "room"}
        for key, file_type in file_types.items():
            if isinstance(values, dict) and key in values and "network" not in values:
                raise ValueError(
                    f"`model` is a {file_type} file (it has `{key}`); expected a policy file with "
                    f"`network`, `inputs`, `output` and `action`. Pass this file as `{file_type}`"
                )
        return values

    @field_validator("action", mode="before")
    @classmethod
    def _parse_discrete(cls, value: Any) -> Any:
        if fold_case(value) == "discrete":
            return None
        if not isinstance(value, dict | ContinuousAction):
            raise ValueError(f"got {str(value)[:60]!r}; expected discrete, or linear and angular")
        return value

    @field_validator("inputs")
    @classmethod
    def _validate_inputs(cls, inputs: dict[str, tuple[InputTerm, ...]]) -> Any:
        for name, terms in inputs.items():
            if not terms:
                raise ValueError(f"'{name}' has 0 terms; expected at least 1")
        sources = [term.source for terms in inputs.values() for term in terms]
        if "ranges" not in sources:
            raise ValueError(f"the sources are {sources}; expected a term with `source: ranges`")
        return inputs

    @model_validator(mode="after")
    def _validate_state(self) -> "PolicyFile":
        for name in self.state:
            if name in self.inputs:
                raise ValueError(f"state: '{name}' is also in `inputs`; expected it in one of them")
        for name in self.state_sizes:
            if name not in self.state:
                raise ValueError(f"state_sizes: got '{name}'; expected one of {list(self.state)}")
        return self

    @property
    def terms(self) -> list[InputTerm]:
        """The terms of all inputs."""
        return [term for terms in self.inputs.values() for term in terms]

    @property
    def has_python_network(self) -> bool:
        return is_import_path(self.network) and not self.network.lower().endswith(".onnx")


def is_import_path(text: str) -> bool:
    """Return whether `text` has the form package.module:function."""
    return re.fullmatch(r"[\w.]+:[\w.]+", text) is not None
