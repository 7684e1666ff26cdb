"""The steps for adding an attack in docs/architecture.md, on a copy of the package."""

import json
import re
import shutil
from pathlib import Path

import pytest

import robonav_adv as ra
from robonav_adv.recordings import write_table

MANUAL = Path(__file__).resolve().parents[2] / "docs/architecture.md"


@pytest.mark.slow
@pytest.mark.ros
def test_new_attack_works_in_every_command_after_registration(tmp_path, cli, drive, robot):
    source, entry = re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.S)
    # `python -m` looks in the working directory first, and so do the nodes that it starts.
    attacks = shutil.copytree(Path(ra.__file__).parent, tmp_path / "robonav_adv") / "attacks"
    (attacks / "longer.py").write_text(source)
    registry = attacks / "__init__.py"
    registry.write_text(registry.read_text().replace("REGISTRY = {\n", f"REGISTRY = {{\n{entry}"))
    write_table(tmp_path / "drive.csv", drive, robot)

    def run_command(*arguments):
        process = cli(*arguments, "--attack", "longer", "--epsilon", 2, "--json")
        assert process.returncode == 0, process.stderr
        return json.loads(process.stdout)["results"][0]

    offline, live = run_command("evaluate", "drive.csv"), run_command("replay", "drive.csv")
    assert offline["flip_rate"] == live["flip_rate"] > 0.3
    assert run_command("simulate", "--episodes", 4, "--duration", 30)["collisions"] == 4
