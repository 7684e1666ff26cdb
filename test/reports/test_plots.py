import re

import numpy as np
import pytest

import robonav_adv as ra
from robonav_adv.reports import bundle
from robonav_adv.reports.limits import MAX_VIEWS

from support.reports import (
    SVG,
    get_element_texts,
    get_figures,
    get_page_data,
    parse_first_view,
    render_summaries,
)
from support.runs import (
    create_approach_recording,
    create_attack_row,
    create_deviation_row,
    create_episode_row,
    create_summary,
    create_verification_row,
)


def parse_numbers(text):
    return [float(number) for number in re.findall(r"-?[\d.]+", text)]


def list_marks(drawing, mark_type):
    groups = (
        g for g in drawing.iter(SVG + "g") if f"mark-{mark_type} role-mark" in g.get("class", "")
    )
    return [mark for group in groups for mark in group]


def to_data_coordinates(drawing, pixels):
    """Convert `pixels` to (centimeters, fraction), using only the positions of the tick labels."""
    ticks = {
        t.text: np.array(parse_numbers(t.get("transform"))) for t in drawing.iter(SVG + "text")
    }
    width, height = ticks["10"][0] - ticks["0"][0], ticks["0%"][1] - ticks["100%"][1]
    return np.array([0, 1]) + np.array(pixels) / [width, -height] * [10, 1]


def test_markers_are_at_epsilon_and_accuracy():
    rows = create_attack_row(0.02, 0.7), create_attack_row(0.1, 0.25)
    drawing = parse_first_view(create_summary("evaluate", *rows))
    dots = [parse_numbers(dot.get("transform")) for dot in list_marks(drawing, "symbol")]
    expected = np.array([[2, 0.7], [10, 0.25]])
    assert to_data_coordinates(drawing, dots) == pytest.approx(expected, abs=0.01)


def test_lower_bound_between_epsilons_is_that_of_larger_epsilon():
    rows = create_verification_row(0.04, 70), create_verification_row(0.1, 30, 50)
    drawing = parse_first_view(create_summary("verify", *rows))
    pixels = np.reshape(parse_numbers(list_marks(drawing, "area")[0].get("d")), (-1, 2))
    expected = np.array([[10, 0.3], [4, 0.3], [4, 0.7], [0, 0.7]])
    assert to_data_coordinates(drawing, pixels)[4:] == pytest.approx(expected, abs=0.01)


def test_rule_curve_is_omitted_when_models_have_different_frames():
    rows = [create_attack_row(0.1, 0.5, model=name, rule_robust_accuracy=0.4) for name in "ab"]
    assert "labeling rule" in parse_first_view(create_summary("evaluate", *rows)).itertext()
    rows[1]["rule_robust_accuracy"] = 0.6
    assert "labeling rule" not in parse_first_view(create_summary("evaluate", *rows)).itertext()


def test_sensor_ranking_shows_sensor_used_by_sparse_attack():
    options = {"model": "rule", "attack": "blackbox", "max_sonars": 1, "epsilon": 0.1}
    result = ra.evaluate(create_approach_recording(40), **options)
    texts = parse_first_view(result.summary, "sonars").itertext()
    assert [text for text in texts if text.startswith("sensor ")] == ["sensor 13: 100.0%"]


def test_continuous_policy_has_deviation_curves_and_no_accuracy():
    rows = (
        create_deviation_row(0.1, 0.2, 1.0),
        create_deviation_row(0.1, 0.4, 2.0, "exact", "_bound"),
    )
    summary = create_summary("evaluate", *rows)
    assert list(get_figures(summary)) == ["linear-deviation", "angular-deviation"]
    drawing = parse_first_view(summary, "angular-deviation")
    assert [dot.get("aria-label") for dot in list_marks(drawing, "symbol")] == [
        "net, pgd at 10 cm: 0.900 rad/s",
        "net, exact at 10 cm: 1.800 rad/s",
    ]
    assert {"angular deviation (rad/s)", "proved upper bound"} <= set(drawing.itertext())
    row = "net pgd at 10 cm 100 0 0.100 / 0.180 / 0.200 0.500 / 0.900 / 1.000"
    assert row in get_element_texts(render_summaries(summary), "tr")


def test_floor_plan_draws_goal_with_equal_axis_scales():
    path = {"model": "net", "attack": "none", "epsilon": 0, "episode": 0, "collided": False}
    path |= {"points": [[0, 0], [1, 0]], "goal": [4, 3], "reached_goal": False}
    summary = create_summary("simulate", create_episode_row(0, 0, "none"), paths=[path])
    drawing = parse_first_view(summary, "paths")
    markers = {m.get("aria-label"): m.get("transform") for m in list_marks(drawing, "symbol")}
    start, goal = (parse_numbers(markers[f"{name} of episode 0"]) for name in ("start", "goal"))
    assert (goal[0] - start[0]) / (start[1] - goal[1]) == pytest.approx(4 / 3, rel=0.01)
    assert "timed out" in drawing.itertext()


@pytest.mark.parametrize(
    "name", ["constructor", "__proto__", "a.b[0]", "'\"\\ + datum.x</text>{x}"]
)
def test_saved_figure_shows_name_as_text(name):
    rows = [create_attack_row(0.1, 0.5, model=model) for model in (name, "other")]
    assert name in parse_first_view(create_summary("evaluate", *rows)).itertext()


def test_every_model_has_curve_or_caption_names_limit():
    rows = [create_attack_row(0.1, 0.5, model=f"model {number}") for number in range(200)]
    figure = get_figures(create_summary("evaluate", *rows))["accuracy"]
    legends = [view.specification["layer"][-1]["encoding"]["fill"] for view in figure.views]
    assert {row["model"] for row in rows} <= {n for one in legends for n in one["scale"]["domain"]}
    assert len(figure.views) == MAX_VIEWS
    assert f"only the first {MAX_VIEWS} views" in figure.caption


def test_joined_report_has_every_series(tmp_path):
    options = {"model": "rule", "attack": "noise", "epsilon": "0.01,0.02,0.03,0.04,0.05"}
    directories = [tmp_path / str(number) for number in range(6)]
    for directory in directories:
        ra.evaluate(create_approach_recording(4), out=directory, **options)
    ra.report(*directories, out=tmp_path / "joined")
    data = get_page_data((tmp_path / "joined/report.html").read_text(encoding="utf-8"))
    assert len(data["series"]) == len(data["figures"]["timeline"]) == 30


def test_tables_give_lengths_in_centimeters():
    summary = create_summary("simulate", create_episode_row(0.3, 0, least_clearance=0.0712))
    assert "net crash at 30 cm 10 0 0.0% 7.1 cm" in get_element_texts(
        render_summaries(summary), "tr"
    )


def test_bundle_is_built_once_when_first_cache_directory_is_unwritable(tmp_path, monkeypatch):
    scripts = iter(["first", "second"])
    (tmp_path / "file").touch()
    monkeypatch.setattr(bundle, "list_cache_directories", lambda: [tmp_path / "file", tmp_path])
    monkeypatch.setattr("vl_convert.javascript_bundle", lambda snippet: next(scripts))
    assert [bundle.load_vega_bundle.__wrapped__() for _ in range(2)] == ["first", "first"]
