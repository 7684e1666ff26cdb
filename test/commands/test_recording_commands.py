"""The `inspect`, `convert` and `download` commands."""

import json
import math
import subprocess
import sys
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest

import robonav_adv as ra
from robonav_adv.recordings import BagWriter, write_table

from support.bags import (
    SECOND,
    create_point_cloud,
    create_random_recording,
    create_range,
    create_sample_robot,
    create_scan,
    create_string,
    create_twist,
    save_bag,
)

EXPECTED = create_random_recording(10)


@pytest.fixture
def table(tmp_path, robot):
    write_table(tmp_path / "in.csv", EXPECTED, robot)
    return tmp_path / "in.csv"


def test_inspect_prints_json_summary(cli, tmp_path):
    (tmp_path / "r.yaml").write_text("sonars: [{degrees: 0}, {degrees: 90}]")
    (tmp_path / "t.csv").write_text("Lab\n1.5,5,go\n2.5,4,go\n0.5,3,\n")
    process = cli("inspect", "t.csv", "--robot", "r.yaml", "--json")
    summary = json.loads(process.stdout)
    assert (summary["frames"], summary["sonars"], summary["labels"]) == (3, 2, {"go": 2})
    assert summary["mean_range"] == [1.5, 4]
    assert "skipped title" in process.stderr


def test_convert_exits_with_status_2_for_missing_file(cli):
    process = cli("convert", "none.csv", "bag")
    assert process.returncode == 2
    assert process.stderr == "error: none.csv: no such file or directory\n"


def test_small_table_is_read_without_expensive_imports(table):
    code = f"import sys, robonav_adv as ra; ra.read_recording({str(table)!r}); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "numpy" in modules
    assert not {"pandas", "rosbags", "openpyxl", "rclpy", "torch"} & set(modules)


MESSAGE_FACTORIES = {
    "shared topic": lambda t, r: [create_range(t, r[n], f"s{n + 9}") for n in (2, 0, 1)],
    "scan": lambda t, r: [create_scan(t, r, 0, math.pi / 2)],
    "cloud": lambda t, r: [create_point_cloud(t, [(r[0], 0), (0, r[1]), (-r[2], 0)])],
}


@pytest.mark.parametrize("message_type", MESSAGE_FACTORIES)
def test_inspect_generates_robot_file_that_reads_bag(tmp_path, message_type):
    ranges = [[1 + n / 8, 2, 3 - n / 8] for n in range(5)]
    times = [SECOND + n * SECOND // 4 for n in range(5)]
    messages = [
        (t, "/sonar", m)
        for t, r in zip(times, ranges, strict=True)
        for m in MESSAGE_FACTORIES[message_type](t, r)
    ]
    messages += [(SECOND, "/laser", create_scan(1, [1] * 360, 0, math.radians(1)))]
    bag = save_bag(tmp_path / "bag", messages)
    ra.inspect(bag, draft=tmp_path / "r.yaml")
    robot = ra.load_robot(tmp_path / "r.yaml")
    assert (tmp_path / "r.yaml").read_text() == ra.inspect(bag)["robot_file"]
    assert ra.read_recording(bag, robot=robot).ranges.tolist() == ranges
    assert robot.rate == 4
    if message_type != "shared topic":
        assert [sensor.degrees for sensor in robot.sonars] == [0, 90, 180]
    with pytest.raises(ra.InputError, match="already exists"):
        ra.inspect(bag, draft=tmp_path / "r.yaml")


@pytest.mark.parametrize(
    ("topic", "label_messages", "labels"),
    [
        ("/my/label", [create_string("stop"), create_string("Go")], ["stop", "Go"]),
        (
            "/base/cmd",
            [create_twist(1, 0, 5), create_twist(0, 1, 5)],
            ["action2", "action1"],
        ),
    ],
    ids=["labels", "commands"],
)
def test_inspect_derives_actions_from_bag(tmp_path, topic, label_messages, labels):
    messages = [(n * SECOND, topic, message) for n, message in enumerate(label_messages)]
    messages += [(n * SECOND + 1, "/front", create_range(n + 1, 1)) for n in range(2)]
    bag = save_bag(tmp_path / "bag", messages)
    ra.inspect(bag, draft=tmp_path / "r.yaml")
    assert ra.read_recording(bag, robot=tmp_path / "r.yaml").labels.tolist() == labels


@pytest.mark.parametrize("overrides", [{}, {"message": "scan"}, {"message": "cloud"}], ids=str)
def test_convert_writes_message_type_of_robot(tmp_path, overrides):
    robot = create_sample_robot(24, topic="sensors", **overrides)
    ra.convert(EXPECTED, tmp_path / "bag", robot=robot)
    recording = ra.read_recording(tmp_path / "bag", robot=robot)
    assert np.array_equal(recording.ranges, EXPECTED.ranges)
    assert np.array_equal(recording.labels, EXPECTED.labels)


@pytest.mark.parametrize("name", ["out.csv", "bag"])
def test_convert_requires_overwrite_for_existing_target(table, tmp_path, name):
    ra.convert(create_random_recording(3), tmp_path / name)
    with pytest.raises(ra.InputError, match="`overwrite`"):
        ra.convert(table, tmp_path / name)
    assert len(ra.read_recording(tmp_path / name)) == 3
    ra.convert(table, tmp_path / name, overwrite=True)
    assert len(ra.read_recording(tmp_path / name)) == 10
    assert {path.name for path in tmp_path.iterdir()} == {"in.csv", name}


def test_convert_rejects_source_or_non_bag_directory_as_target(table, tmp_path):
    with pytest.raises(ra.InputError, match="overwrite the source"):
        ra.convert(table, table, overwrite=True)
    with pytest.raises(ra.InputError, match=r"in\.csv is not a bag file"):
        ra.convert(EXPECTED, tmp_path, overwrite=True)
    with pytest.raises(ra.InputError, match=r"FILE\.csv"):
        ra.convert(table, tmp_path / "out.xlsx")


def test_convert_preserves_existing_bag_on_full_disk(table, tmp_path, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(28, "No space left on device")

    ra.convert(create_random_recording(3), tmp_path / "bag")
    monkeypatch.setattr(BagWriter, "write_message", raise_disk_full)
    with pytest.raises(ra.InputError, match=r"cannot write .*No space left"):
        ra.convert(table, tmp_path / "bag", overwrite=True)
    assert len(ra.read_recording(tmp_path / "bag")) == 3
    assert {path.name for path in tmp_path.iterdir()} == {"in.csv", "bag"}


@pytest.fixture
def http_server(tmp_path, monkeypatch):
    """Yield a directory, and the loopback URL that serves it."""
    monkeypatch.setenv("no_proxy", "*")
    directory = tmp_path / "www"
    directory.mkdir()
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=directory)
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield directory, f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_download_accepts_other_line_endings_and_fetches_once(http_server, uci_path, tmp_path):
    directory, base_url = http_server
    data = uci_path.read_bytes().replace(b"\r", b"")
    (directory / "uci").write_bytes(data)
    assert ra.download(url=f"{base_url}/uci", out=tmp_path / "data")["fetched"]
    assert (tmp_path / "data/sensor_readings_24.data").read_bytes() == data
    assert not ra.download(url=f"{base_url}/gone", out=tmp_path / "data")["fetched"]


@pytest.mark.parametrize(
    "corrupt_data",
    [
        lambda data: data.replace(b"0.438", b"0.439", 1),
        lambda data: data.replace(b"Slight-Right", b"Sharp-Right", 1),
        lambda data: data[: data.index(b"\n", 5000)],
        lambda data: b"<html>Please sign in</html>",
    ],
    ids=["reading", "label", "truncated", "html"],
)
def test_download_writes_nothing_on_digest_mismatch(http_server, uci_path, tmp_path, corrupt_data):
    directory, base_url = http_server
    (directory / "uci").write_bytes(corrupt_data(uci_path.read_bytes()))
    with pytest.raises(ra.InputError, match="is not the published recording"):
        ra.download(url=f"{base_url}/uci", out=tmp_path / "uci.data")
    assert [path.name for path in tmp_path.iterdir()] == ["www"]


def test_download_preserves_existing_file_on_http_error(http_server, table):
    before, url = table.read_bytes(), f"{http_server[1]}/gone"
    with pytest.raises(ra.InputError, match="`overwrite`"):
        ra.download(url=url, out=table)
    with pytest.raises(ra.InputError, match=r"cannot fetch .*not found"):
        ra.download(url=url, out=table, overwrite=True)
    assert table.read_bytes() == before
