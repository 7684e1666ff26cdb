"""YAML parsing into settings, with line numbers in errors."""

import json
import re
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from robonav_adv import limits
from robonav_adv.errors import InputError
from robonav_adv.settings import (
    S,
    format_suggestion,
    format_validation_error,
    select_validation_error,
)

CONFIG_DIRECTORY = Path(__file__).parent / "config"
MAX_YAML_VALUES = 1_000_000
_DECIMAL_COMMA = re.compile(r"-?0,0\d+")


class _Loader(yaml.SafeLoader):
    """Loads scalars as strings for pydantic to convert, because YAML 1.1 parses `010` as 8."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        start: [(tag, regex) for tag, regex in resolvers if tag.endswith((":null", ":merge"))]
        for start, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }
    yaml_constructors = {  # noqa: RUF012
        tag: yaml.SafeLoader.construct_yaml_str
        if str(tag).endswith((":int", ":float", ":bool", ":timestamp"))
        else construct
        for tag, construct in yaml.SafeLoader.yaml_constructors.items()
    }

    def __init__(self, text: str) -> None:
        # Text copied from a web page has no-break spaces, which are not whitespace in YAML.
        super().__init__(text.replace("\xa0", " "))

    def construct_scalar(self, node: Any) -> Any:
        """Reject a number such as `0,05`, which a list would read as 0 and 5."""
        start = node.start_mark
        if match := _DECIMAL_COMMA.match(start.buffer, start.pointer):
            expected = match[0].replace(",", ".")
            raise yaml.MarkedYAMLError(
                problem=f"'{match[0]}' has a decimal comma; expected {expected}", problem_mark=start
            )
        return super().construct_scalar(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(
                    problem=f"duplicate key '{key.value}'", problem_mark=key.start_mark
                )
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def resolve_config_path(name: str | Path, subdirectory: str) -> Path:
    """Return the file `name` if it exists, or else the built-in `config/SUBDIRECTORY/NAME.yaml`."""
    path = Path(name).expanduser()
    if path.is_file():
        return path
    builtin = {file.stem: file for file in sorted((CONFIG_DIRECTORY / subdirectory).glob("*.yaml"))}
    if str(name) in builtin:
        return builtin[str(name)]
    raise InputError(
        f"{name}: no such file{format_suggestion(str(name), builtin)}; "
        f"the built-in {subdirectory} are {', '.join(builtin)}"
    )


def parse_yaml(text: str) -> Any:
    """Return the values of `text`, which `read_yaml` has accepted before, without validation."""
    return _Loader(text).get_single_data()


def read_yaml_text(path: Path) -> str:
    """Return the text at `path`, which is UTF-8, UTF-16 or UTF-32, without a byte order mark."""
    data = path.read_bytes()
    return data.decode(json.detect_encoding(data))


def read_yaml(path: Path, settings_class: type[S]) -> S:
    """Parse the file at `path` and validate it as `settings_class`."""
    try:
        limits.check_limit(path.stat().st_size, limits.MAX_YAML_BYTES, f"bytes in {path}")
        loader = _Loader(read_yaml_text(path))
        root = loader.get_single_node()
        if not isinstance(root, yaml.MappingNode):
            raise InputError(f"{path}: expected lines of the form 'key: value'")
        limits.check_limit(_count_values(root, {}), MAX_YAML_VALUES, f"values in {path}")
        return settings_class.model_validate(loader.construct_document(root))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{path}, line {line}: {error.problem}") from None
    except (yaml.YAMLError, UnicodeError) as error:
        raise InputError(f"{path} is not UTF-8 text: {str(error).splitlines()[0]}") from None
    except RecursionError:
        raise InputError(f"{path} is nested too deeply") from None
    except ValidationError as error:
        details = select_validation_error(error)
        line_text = f", line {_find_line_number(root, details['loc'])}" if details["loc"] else ""
        reason = format_validation_error(details, settings_class.list_keys())
        if details["input"] is None and details["type"].endswith("_type"):
            reason = f"{reason.partition(':')[0]} has no value"
        raise InputError(f"{path}{line_text}: {' '.join(reason.splitlines())}") from None


def _count_values(node: yaml.Node, counts_by_id: dict[int, int]) -> int:
    """Return the size of `node` with aliases expanded, which can be exponential in the text."""
    if isinstance(node, yaml.ScalarNode):
        return 1
    if id(node) not in counts_by_id:
        children = [pair[1] for pair in node.value] if node.id == "mapping" else node.value  # type: ignore[attr-defined]
        counts_by_id[id(node)] = 1 + sum(_count_values(child, counts_by_id) for child in children)
    return counts_by_id[id(node)]


def _find_line_number(node: Any, location: Sequence[int | str]) -> int:
    """Return the 1-based line of the key at the pydantic `location` below `node`."""
    mark = node.start_mark
    for step in location:
        if isinstance(node, yaml.MappingNode):
            for key, value in node.value:
                if key.value == step:
                    mark, node = key.start_mark, value
        elif isinstance(node, yaml.SequenceNode) and step in range(len(node.value)):
            node = node.value[int(step)]
            mark = node.start_mark
    return int(mark.line) + 1
