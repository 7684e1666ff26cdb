import sys
from pathlib import Path

from setuptools import find_packages, setup

NAME = "robonav_adv"
NODES = "attack control controller decision drive filter monitor replay shield simulator sonar view"
ROS_PACKAGES = [
    "rclpy[fastrtps]",
    "diagnostic-msgs",
    "geometry-msgs",
    "nav-msgs",
    "rosgraph-msgs",
    "sensor-msgs",
    "std-msgs",
    "std-srvs",
    "visualization-msgs",
]


def list_data_files(directory: str) -> list[tuple[str, list[str]]]:
    files = sorted(path for path in Path(directory).rglob("*") if path.is_file())
    return [(f"share/{NAME}/{path.parent}", [str(path)]) for path in files]


def list_node_entry_points() -> list[str]:
    """Return the node executables for colcon, which installs them in lib/robonav_adv.

    A wheel has none: pip would put `view`, `filter` and the others on the PATH.
    """
    if not {"install", "develop"} & set(sys.argv):
        return []
    return [f"{node} = {NAME}.nodes.runtime.process:run_executable" for node in NODES.split()]


setup(
    name=NAME,
    version="0.1.0",
    description="Adversarial attacks, proofs and defences for sonar and lidar policies, in ROS 2",
    license="Apache-2.0",
    python_requires=">=3.10",
    packages=find_packages(include=[NAME, f"{NAME}.*"]),
    package_data={NAME: ["py.typed", "config/**/*", "models/builtin/*", "reports/page/*"]},
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
        *list_data_files("launch"),
        *list_data_files("config"),
    ],
    install_requires=[
        "backports.zstd; python_version < '3.14'",
        "contourpy>=1.1",
        "filelock>=3.12",
        "jinja2>=3.1",
        "loky>=3.4",
        "lz4>=4",
        "mcap>=1.2",
        "ml-dtypes!=0.7.0",  # onnx imports it, and that version adds 0.6 s to a node's start.
        "numba>=0.59",
        "numpy>=1.26",
        "onnx>=1.16",
        "onnxruntime>=1.18",
        "openpyxl>=3.1",
        "orjson>=3.9",
        "pandas>=2.1",
        "pillow>=10",
        "psutil>=5.9",
        "pydantic>=2.7",
        "pyyaml>=6",
        "rich>=13",
        "rosbags>=0.11",
        "scipy>=1.11",
        "shapely>=2",
        "threadpoolctl>=3",
        "torch>=2.2",
        "typer>=0.12",
        "vl-convert-python>=1.9",
    ],
    extras_require={
        "ros": [f"ros-{package}" for package in ROS_PACKAGES],
        "jazzy": [f"ros-jazzy-{package}" for package in ROS_PACKAGES],
        "cluster": ["distributed>=2024.1"],
        "test": [
            "adversarial-robustness-toolbox",
            "distributed>=2024.1",
            "hypothesis",
            "onnxscript",
            "packaging",
            "pytest",
            "pytest-timeout",
            "pytest-xdist",
            "scikit-learn",
            "selenium>=4.51",
            "skl2onnx",
        ],
        "lint": ["import-linter", "mypy", "ruff", "types-PyYAML"],
        "bench": ["foolbox", "ir-sim", "maraboupy", "matplotlib"],
    },
    entry_points={
        "console_scripts": [
            f"robonav-adv = {NAME}.cli.main:main",
            *list_node_entry_points(),
        ]
    },
)
