from contextlib import closing
from subprocess import CompletedProcess

import pytest

from support.command_line import run_main


@pytest.fixture
def ros(tmp_path):
    from support.ros import RosFixture

    with closing(RosFixture(tmp_path)) as fixture:
        yield fixture


@pytest.fixture
def cli(tmp_path, monkeypatch, capfd):
    """Return a function that runs the command line in this process, in `tmp_path`."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments):
        return CompletedProcess(arguments, run_main(*arguments), *capfd.readouterr())

    return run_command
