import re
import subprocess
import sys
from itertools import takewhile
from pathlib import Path
from xml.etree import ElementTree

import pytest

import robonav_adv as ra

ROOT = Path(__file__).resolve().parents[1]


def test_version_is_equal_in_package_xml_setup_and_module():
    assert ElementTree.parse(ROOT / "package.xml").findtext("version") == ra.__version__
    assert re.findall(r' version="(.*)"', (ROOT / "setup.py").read_text()) == [ra.__version__]


def test_generated_launch_arguments_and_reference_tables_match_settings():
    command = [sys.executable, ROOT / "tools/update_reference.py", "--check"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, f"run `make docs`:\n{process.stdout}{process.stderr}"


def test_package_xml_declares_packages_that_launch_files_and_nodes_use():
    manifest = ElementTree.parse(ROOT / "package.xml")
    declared = {element.text for element in manifest.iter("exec_depend")}
    launched = {
        node.get("pkg")
        for path in ROOT.glob("launch/**/*.xml")
        for node in ElementTree.parse(path).iter("node")
    }
    sources = "".join(path.read_text() for path in ROOT.glob("robonav_adv/nodes/**/*.py"))
    imported = set(re.findall(r"from (\w+)\.(?:msg|srv) import", sources))
    assert {"rviz2", "sensor_msgs"} <= (launched | imported) - {"robonav_adv"} <= declared
    test_dependencies = {element.text for element in manifest.iter("test_depend")}
    assert {"python3-hypothesis", "python3-pytest-timeout"} <= test_dependencies


@pytest.mark.parametrize(
    ("file_name", "package"),
    [("parts/pipeline.launch.xml", "rviz2"), ("gazebo.launch.xml", "ros_gz_bridge")],
)
def test_launch_file_resolves_optional_package_before_starting_a_process(file_name, package):
    elements = ElementTree.parse(ROOT / "launch" / file_name).getroot()
    setup = takewhile(lambda element: element.tag in ("arg", "let", "set_env"), elements)
    pattern = rf"\$\(exec-in-pkg \w+ {package}\)"
    assert any(re.fullmatch(pattern, element.get("value", "")) for element in setup)
