import numpy as np
import pytest

import robonav_adv as ra

from support.browser import PHONE_WIDTH, VIEWPORT_HEIGHT, launch_browser
from support.counterexamples import create_lidar_robot, write_collision_run

pytestmark = pytest.mark.slow

RENDERED_FONT_SIZE = """text => parseFloat(getComputedStyle(text).fontSize)
  * Math.hypot(text.getScreenCTM().a, text.getScreenCTM().b)"""


@pytest.mark.parametrize(("browser_name", "beam_count"), [("chromium", None), ("firefox", 1080)])
def test_keyboard_reaches_last_frame_from_verdict_on_phone(tmp_path, browser_name, beam_count):
    write_collision_run(tmp_path, beam_count and create_lidar_robot(beam_count), episode_count=1)
    ra.report(tmp_path)
    table = np.loadtxt(tmp_path / "counterexamples/0.csv", delimiter=",", skiprows=1)
    step_count, readings = len(table), table[-1, 6:].reshape(2, -1)
    with launch_browser(browser_name) as page:

        def get_status():
            return page.get_texts("#player .status")[0]

        page.open_report(tmp_path, PHONE_WIDTH)
        assert page.get_texts("h1")[0].startswith("net has its first collision at 80 cm")
        page.press_keys("TAB", "ENTER")
        assert page.evaluate("document.activeElement.id") == "play"
        page.wait_until(lambda: not get_status().startswith("Step 1 of"))
        page.press_keys("TAB", "TAB", "TAB", "TAB", "HOME", "SHIFT+TAB", "SHIFT+TAB", "ENTER")
        assert page.get_texts("#play") == ["Play"]
        assert get_status().startswith("Step 2 of")
        page.press_keys("TAB", "ENTER")
        assert get_status().startswith(f"Step {step_count} of {step_count},")
        assert get_status().endswith("collision")
        assert 0 < page.get_boxes("#player .plan")[0]["y"] < VIEWPORT_HEIGHT / 2

        page.press_keys("TAB", "TAB", "ENTER")
        page.wait_until(lambda: page.get_texts("#player .complete tbody tr:first-child"))
        page.wait_for_charts("#player")
        shown = np.array([row[1:] for row in page.get_table_rows("#player .complete")], float)
        assert np.abs(shown.T[:2] - 100 * readings).max() < 0.101
        assert shown[:, 2].max() == 80
        clean_command, command = page.get_table_rows("#player .decisions")
        assert command[1:3] == [f"{table[-1, 4]:.2f} m/s", f"{table[-1, 5]:.2f} rad/s"]
        assert clean_command[1] == "0.00 m/s" != command[1]
        robot, collision = page.get_centers(".plan [fill-opacity='0.3'], [aria-label=collision]")
        assert robot == pytest.approx(collision, abs=1)
        assert min(page.map_elements(".chart svg text", RENDERED_FONT_SIZE)) >= 12
        widths = page.evaluate("[document.documentElement.scrollWidth, innerWidth]")
        assert widths[0] <= widths[1] == PHONE_WIDTH
        assert page.list_errors() == []
