"""`robonav-adv`: command dispatch and exit status."""

import atexit
import gc
import logging
import sys
from collections.abc import Sequence
from importlib import import_module

import typer

from robonav_adv.cli.encoding import configure_standard_streams
from robonav_adv.commands import COMMANDS
from robonav_adv.errors import InputError, format_error
from robonav_adv.signals import install_interrupt_handlers
from robonav_adv.version import VERSION

EXIT_INVALID_INPUT, EXIT_INTERRUPTED = 2, 130


def build_app(selected_command: str | None) -> typer.Typer:
    """Build the application. Only `selected_command` is imported, which keeps `--help` fast."""
    app = typer.Typer(
        help="Can a few centimetres of range-sensor error crash a neural-network-steered robot?",
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    for name, description in COMMANDS.items():
        if name == selected_command:
            from robonav_adv.cli.options import build_command

            module = import_module(f"robonav_adv.commands.{name}")
            callback = build_command(getattr(module, name), module.OPTIONS)
            app.command(name, help=description)(callback)
        else:
            app.command(name, short_help=description)(lambda: None)
    return app


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line `arguments`, by default `sys.argv[1:]`."""
    configure_standard_streams()
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    if arguments == ["--version"]:
        print(VERSION)
        return
    logging.basicConfig(format="%(message)s")
    install_interrupt_handlers()
    # The interpreter's final garbage collections would traverse every imported module.
    atexit.register(gc.freeze)
    try:
        command = next((word for word in arguments if not word.startswith("-")), None)
        build_app(command)(arguments, prog_name="robonav-adv")
    except KeyboardInterrupt:
        sys.exit(EXIT_INTERRUPTED)
    except (InputError, OSError) as error:
        print(f"error: {format_error(error)}", file=sys.stderr)
        sys.exit(EXIT_INVALID_INPUT)
