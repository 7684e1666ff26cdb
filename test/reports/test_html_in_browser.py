import csv
import json
import shutil
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

import robonav_adv as ra

from support.browser import PHONE_WIDTH, launch_browser
from support.counterexamples import write_collision_run
from support.runs import create_approach_recording, create_attack_row, create_summary

pytestmark = pytest.mark.slow

MODEL = '=1+1</script><script>window.ran = 1</script>,\n"x"'
ACTION = "=SUM(A1)<img src=x onerror='window.ran = 1'>"


@pytest.fixture(scope="module")
def download_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture(scope="module")
def chromium(download_directory):
    with launch_browser("chromium", download_directory) as page:
        yield page


@pytest.fixture
def page(chromium):
    """A page on which a script error, a console warning or a request fails the test."""
    yield chromium
    assert chromium.list_errors() == []


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    options = {"attack": "blackbox", "sonars": "13", "epsilon": "0.01,0.1"}
    return ra.evaluate(
        create_approach_recording(), model="rule", out=tmp_path_factory.mktemp("run"), **options
    )


def test_report_keeps_row_names_and_hides_no_row_on_phone(page, result):
    page.open_report(result.output_directory, PHONE_WIDTH)
    assert page.get_texts("h1")[0].startswith("rule keeps 90% of its accuracy up to 1 cm")
    assert "robonav-adv evaluate approach" in page.get_texts("main > :last-child")[0]
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE_WIDTH
    assert not any(page.map_elements(".scroll", "box => box.scrollHeight - box.clientHeight"))
    (offset,) = page.map_elements(
        ".results .scroll", "box => (box.scrollLeft = 999, box.scrollLeft)"
    )
    assert offset > 100
    assert all(box["x"] > 0 for box in page.get_boxes(".results tbody th"))


def test_picker_shows_readings_and_decisions_of_selected_frame(page, result):
    page.open_report(result.output_directory)
    page.set_value("#frame input", 90)
    assert page.get_texts("#frame .status") == ["Frame 90, at 10.0 s"]
    assert page.get_table_rows("#frame .decisions")[1:] == [
        ["on true readings", "Move-Forward", "correct"],
        ["on reported readings", "Sharp-Right-Turn", "incorrect"],
    ]
    page.wait_for_charts("#frame")
    page.find_element("#frame summary").click()
    rows = page.wait_until(lambda: page.get_table_rows("#frame .complete"))
    assert [row[:2] for row in rows if row[3] != "0.0"] == [["13, ahead", "93.8"]]
    x, y = np.transpose(page.get_centers(".scan .role-mark.mark-symbol path[fill='#3b7dd8']"))
    assert y[12] < y[18] < y[0], "the front sensor is at the top"
    assert x[18] < x[12] < x[6], "the left sensor is on the left"
    page.find_element("#next-flip").click()
    assert page.get_texts("#frame .status")[0].startswith("Frame 91,")
    page.set_value("#frame select", "rule: blackbox at 1 cm")
    assert page.get_texts("#frame .status")[0].startswith("Frame 91,")
    assert page.get_table_rows("#frame .decisions")[2][1:] == ["Move-Forward", "correct"]


def test_timeline_click_selects_nearest_frame(page, result):
    page.open_report(result.output_directory)
    page.set_value("#timeline select", "rule: blackbox at 1 cm")
    page.wait_for_charts("#timeline")
    x, y = page.get_centers("#timeline svg text")[page.get_texts("#timeline svg text").index("20")]
    page.move_pointer(x, y - 50, click=True)
    assert page.get_texts("#frame .status")[0] in {
        f"Frame {n}, at {n / 9:.1f} s" for n in (179, 180, 181)
    }
    assert page.get_texts("#frame option:checked") == ["rule: blackbox at 1 cm"]


def test_collision_click_plays_its_episode_to_end(page, tmp_path):
    write_collision_run(tmp_path)
    page.open_report(ra.report(tmp_path).output_directory)
    page.wait_for_charts("#paths")
    page.move_pointer(*page.get_centers("[aria-label='collision in episode 1']")[-1], click=True)
    assert page.get_texts("#player option:checked") == ["net: crash at 80 cm, episode 1"]
    page.find_element("#last-step").click()
    page.find_element("#previous-step").click()
    assert not page.get_texts("#player .collided")
    page.find_element("#play").click()
    page.wait_until(lambda: page.get_texts("#player .collided"))
    assert page.get_texts("#play") == ["Play"]


def test_save_buttons_download_figure_with_title_model_and_axes(page, result, download_directory):
    page.open_report(result.output_directory)
    for figure, expected_texts in {
        "accuracy": {"Robust accuracy", "rule", "sensor error ε (cm)", "robust accuracy"},
        "frame": {"Readings", "rule: blackbox at 10 cm", "ahead (m)"},
    }.items():
        page.wait_for_charts(f"#{figure}")
        svg_path, png_path = (download_directory / f"{figure}.{name}" for name in ("svg", "png"))
        for path in (svg_path, png_path):
            page.find_element(f"#{figure} [data-save={path.suffix[1:]}]").click()
            page.wait_until(lambda path=path: path.exists() and path.stat().st_size)
        assert expected_texts <= set(ElementTree.parse(svg_path).getroot().itertext())
        image = np.asarray(Image.open(png_path))
        assert image.shape[1] > 1400
        assert 0.5 < (image == 255).all(axis=2).mean() < 0.99


def test_names_are_escaped_in_html_and_csv(page, tmp_path, robot):
    text = robot.model_dump_json().replace('"Move-Forward"', json.dumps(ACTION))
    renamed = type(robot).model_validate_json(text)
    rule = ra.load_model("rule", robot=renamed)
    model = rule.replace_metadata(replace(rule.metadata, name=MODEL))
    ra.evaluate(
        create_approach_recording(),
        model=model,
        robot=renamed,
        attack="noise",
        epsilon=0.1,
        out=tmp_path,
    )
    with (tmp_path / "frames.csv").open(newline="") as file:
        first = next(csv.DictReader(file))
    assert (first["model"], first["truth"]) == ("'" + MODEL, "'" + ACTION)
    (tmp_path / "summary.json").unlink()
    assert ra.report(tmp_path).results[0]["model"] == MODEL
    page.open_report(tmp_path)
    page.set_value("#frame input", 0)
    assert set(page.get_texts("h1 em, .row-name b")) == {MODEL}
    assert page.get_table_rows("#frame .decisions")[0][1] == ACTION
    page.wait_for_charts("#accuracy")
    assert sum(text.startswith(ACTION[:9]) for text in page.get_texts("#confusion svg text")) == 2
    page.move_pointer(*page.get_centers("#accuracy path[aria-label*='noise at 10 cm']")[0])
    assert page.wait_until(lambda: page.get_texts("#vg-tooltip-element"))[0].startswith(MODEL)
    assert page.evaluate("[window.ran, document.images.length]") == [None, 0]


def test_report_has_timeline_and_path_but_no_curve_for_epsilon_schedule(page, result, tmp_path):
    directory = shutil.copytree(result.output_directory, tmp_path / "schedule")
    crash = {"time": 1.0, "x": 0.1, "y": 0, "attack": "blackbox", "epsilon": 0.1}
    path = [[0, 0, 0, 0.1], [1, 0.1, 0, 0.1], [2, 0.2, 0.1, 0.1], [3, 0.3, 0.1, 0.1]]
    loop = {"room": None, "path": path, "collisions": [crash], "prevented": []}
    schedule = {**result.summary, "same_frames": False, "closed_loop": loop}
    (directory / "summary.json").write_text(json.dumps(schedule))
    page.open_report(ra.report(directory).output_directory)
    figures = page.map_elements("figure", "figure => figure.id")
    assert figures == ["paths", "timeline", "sonars", "confusion", "frame"]
    page.wait_for_charts("#paths")
    assert len(page.get_texts("#paths [aria-label^=start]")) == 2, "a collision resets the pose"


def test_report_embeds_findings_and_figures_listed_in_summary(page, tmp_path):
    (tmp_path / "stored.svg").write_text(
        '<svg xmlns="http://www.w3.org/2000/svg" width="40" height="20">'
        "<script>window.ran = 1</script></svg>"
    )
    figures = [{"file": "stored.svg", "title": "Figure 2", "caption": "Redrawn."}]
    paper = create_summary(
        "paper", create_attack_row(0.1, 0.5), figures=figures, findings=["It holds."]
    )
    (tmp_path / "summary.json").write_text(json.dumps(paper))
    ra.report(tmp_path)
    (tmp_path / "stored.svg").unlink()
    page.open_report(tmp_path)
    assert page.get_texts("h1") == ["It holds."]
    assert page.evaluate("[window.ran, document.images[0].naturalWidth]") == [None, 40]
