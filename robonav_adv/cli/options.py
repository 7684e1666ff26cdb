"""Generation of a command's arguments and options from its function and its settings class."""

import re
import sys
from collections.abc import Callable, Iterable
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Any

import typer
from pydantic.fields import FieldInfo

from robonav_adv.arrays import configure_allocator
from robonav_adv.cli.encoding import transliterate_text
from robonav_adv.cli.terminal import print_result
from robonav_adv.commands.result import Result
from robonav_adv.errors import InputError
from robonav_adv.results.run_directory import OutputOptions, generate_run_path
from robonav_adv.settings import Settings
from robonav_adv.settings_text import format_default, format_type

EXIT_THRESHOLD_FAILED = 1


def build_command(function: Callable[..., Result], options: type[Settings]) -> Callable[..., None]:
    """Return a typer callback for `function`, with an option for each field of `options`.

    Values are passed as strings, so that only `options` converts and validates them.
    """
    fields = options.model_fields
    arguments = [
        parameter
        for parameter in signature(function).parameters.values()
        if parameter.kind in (Parameter.POSITIONAL_OR_KEYWORD, Parameter.VAR_POSITIONAL)
    ]

    def run_command(json: bool, **values: Any) -> None:
        positional: list[Any] = []
        for argument in arguments:
            value = values.pop(argument.name)
            positional += value if argument.kind is Parameter.VAR_POSITIONAL else [value]
        values = {name: value for name, value in values.items() if value is not None}
        if issubclass(options, OutputOptions):
            values.setdefault("out", generate_run_path(Path("runs"), function.__name__))
        configure_allocator()
        try:
            result = function(*positional, **values)
        except InputError as error:
            raise InputError(append_option_flags(str(error), fields)) from None
        print_result(result, as_json=json)
        if not result.passed:
            raise typer.Exit(EXIT_THRESHOLD_FAILED)

    json = typer.Option(False, "--json", help="Print only the summary, as JSON.")
    parameters = [*map(_build_argument, arguments), *map(_build_option, fields, fields.values())]
    parameters.append(_build_parameter("json", bool, json))
    run_command.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {}
    return run_command


def append_option_flags(message: str, names: Iterable[str]) -> str:
    """Append the flag of each parameter in `names` that the error `message` refers to.

    A name that is also an English word counts only as "`name`", "name=" or a leading "name:".
    """
    pattern = r"`(\w+)`|^(\w+):|(?<![\w/.-])(?:(\w+)=|(\w+_\w+)(?![\w/]|\.\w))"
    mentioned = {"".join(groups) for groups in re.findall(pattern, message)}
    flags = [_format_flag(name) for name in names if name in mentioned]
    return f"{message} (see {', '.join(flags)})" if flags else message


def _format_flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _build_parameter(name: str, annotation: Any, default: Any) -> Parameter:
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _build_argument(parameter: Parameter) -> Parameter:
    annotation = list[str] if parameter.kind is Parameter.VAR_POSITIONAL else str
    default = ... if parameter.default is Parameter.empty else parameter.default
    return _build_parameter(parameter.name, annotation, typer.Argument(default, show_default=False))


def _build_option(name: str, field: FieldInfo) -> Parameter:
    flag, text = _format_flag(name), (field.description or "").replace("`", "")
    # Click would write UTF-8 to an ASCII stream.
    text = transliterate_text(text, getattr(sys.stdout, "encoding", None) or "utf-8")
    if field.annotation is bool:
        flags = f"{flag}/--no-{flag[2:]}" if field.default else flag
        return _build_parameter(name, bool, typer.Option(field.default, flags, help=text))
    if default := format_default(field):
        text += f"  [default: {default}]"
    option = typer.Option(None, flag, help=text, metavar=format_type(field).upper())
    return _build_parameter(name, str, option)
