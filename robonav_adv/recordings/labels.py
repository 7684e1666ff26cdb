"""Mapping of the labels in a recording to the robot's action names."""

import re
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from robonav_adv.errors import InputError
from robonav_adv.robot.config import Robot, normalize_name

MISSING_LABELS = ("", "?", "na", "n/a", "nan", "null")
MAX_LABEL_LENGTH = 100


def normalize_code(label: str) -> str:
    """Apply `normalize_label`, or format an integer code: spreadsheets write 1 as 1.0."""
    integer = re.fullmatch(r"\+?(-?\d{1,18})([.,]0*(e[+-]0+)?)?", label.strip())
    return str(int(integer[1])) if integer else normalize_label(label)


def normalize_label(label: str) -> str:
    """Remove case, separators, and quotes such as the b'…' of SciPy's ARFF reader."""
    return normalize_name(re.sub(r"^b?(['\"])(.*)\1$", r"\2", label.strip()))


def resolve_labels(
    labels: Sequence[str], robot: Robot, codes: Mapping[str, str], locate: Callable[[int], str]
) -> NDArray[np.str_] | None:
    """Return the action name for each of `labels`, "" if missing, or None if all are missing.

    `codes` maps normalized labels to action names. `locate` formats a label's index for errors.
    """
    actions = {normalize_label(name): name for name in robot.action_names}
    expected = f"{robot.name} has {', '.join(robot.action_names) or 'no actions'}"
    for name in codes.values():
        if actions and normalize_label(name) not in actions:
            raise InputError(f"label_codes: '{name}' is not an action; {expected}")
    indices = {label: index for index, label in enumerate(dict.fromkeys(labels))}
    names = []
    for label in indices:
        name = codes.get(normalize_code(label), label).strip()
        if normalize_label(name) in actions:
            name = actions[normalize_label(name)]
        elif name.casefold() in MISSING_LABELS:
            name = ""
        elif _is_code(name):
            numbers = sorted({int(normalize_code(code)) for code in filter(_is_code, indices)})
            raise InputError(
                f"{locate(labels.index(label))}: numeric label {name} has no mapping; set "
                f"`label_codes` to {','.join(f'{n}=NAME' for n in numbers[:12])} ({expected})"
            )
        elif actions or len(name) > MAX_LABEL_LENGTH:
            raise InputError(
                f"{locate(labels.index(label))}: {name[:60]!r} is not an action; {expected}. "
                "Map it with `label_codes`, or set `robot` to the matching robot file"
            )
        names.append(name)
    if not any(names):
        return None
    return np.array(names)[np.fromiter(map(indices.__getitem__, labels), np.intp, len(labels))]


def _is_code(label: str) -> bool:
    return bool(re.fullmatch(r"-?\d{1,18}", normalize_code(label)))
