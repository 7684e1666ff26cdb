"""The command line, run in the test's process."""

from unittest.mock import patch

import pytest

from robonav_adv.cli.main import main


def run_main(*arguments):
    """Return the exit status of `robonav-adv ARGUMENTS`, without changing signal handlers."""
    with (
        patch("robonav_adv.cli.main.install_interrupt_handlers"),
        pytest.raises(SystemExit) as exit_info,
    ):
        main([str(argument) for argument in arguments])
    return exit_info.value.code
