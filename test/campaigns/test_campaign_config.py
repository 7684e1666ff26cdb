from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import robonav_adv as ra
from robonav_adv.campaigns.plan import CampaignPlan

from support.campaigns import write_file

VALID_CAMPAIGN = """\
models: [model.onnx]
experiments:
  accuracy:
    kind: evaluate
    recordings: [approach.csv]
    attacks: [pgd]
    epsilon: [0.05, 0.1]
    threats: [{sonars: 11-15}]
    filter_window: 3
    marks:
      - {figure: robust_accuracy, at_least: 0.8, epsilon: 0.05}
  driving:
    kind: simulate
    rooms: [rectangle]
    episodes: 2
    marks:
      - {figure: collisions, at_most: 0, up_to: 0.1}
"""


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("models:", "modles:", "line 1: .*did you mean 'models'"),
        ("attacks:", "attack:", "line 6: .*did you mean 'attacks'"),
        ("[pgd]", "[pdg]", "line 6: .*unknown attack 'pdg'"),
        ("[0.05, 0.1]", "[0,05, 0.1]", "line 7: '0,05' has a decimal comma; expected 0.05"),
        ("[0.05, 0.1]", "0,05", "line 7: '0,05' has a decimal comma"),
        ("marks:", "mark:", "line 10: .*did you mean 'marks'"),
        ("marks:", "thresholds:", "line 10: .*unknown setting of evaluate"),
        ("kind: simulate", "kind: drive", "line 13: .*kind"),
        ("filter_window: 3", "filter_window: 4", "line 9: .*odd"),
        ("filter_window: 3", "episodes: 3", "line 9: .*unknown setting of evaluate"),
        ("filter_window: 3", "max_sonars: 3", "line 9: .*under 'threats'"),
        ("rooms:", "recordings:", "line 14: .*simulate takes no recordings"),
        ("episodes: 2", "episodes: 0", "line 15: .*greater than or equal to 1"),
        ("  driving:", "  accuracy:", "line 12: duplicate key 'accuracy'"),
        ("at_least: 0.8", "at_least: 80", "line 11: .*write 0.8 for 80%"),
        (
            "at_least: 0.8",
            "at_most: 0.8",
            "line 11: .*has at_most; expected 'at_least' or 'baseline'",
        ),
        ("at_least: 0.8", "at_least: 1", "line 11: .*no finite sample supports 'at_least: 1'"),
        ("figure: collisions", "figure: collision_rate", "line 17: .*figure: collisions, at_most"),
        ("at_least: 0.8, ", "", "line 11: .*has no bound"),
        ("figure: robust_accuracy", "figure: progress", "line 11: .*evaluate has no progress"),
        ("epsilon: 0.05}", "epsilon: 0.07}", "line 11: .*nothing is measured at 0.07 m"),
        ("[pgd]", "[jam]", "line 11: .*nothing is measured at 0.05 m"),
        ("up_to: 0.1", "up_to: 0.5", "line 17: .*nothing is measured at 0.5 m"),
        ("model.onnx", "missing.onnx", "models: .*missing.onnx: no such file"),
        ("model.onnx", "rule", "experiments.accuracy: PGD needs gradients"),
        ("approach.csv", "missing.csv", "experiments.accuracy: missing.csv: no such recording"),
        (
            "    recordings: [approach.csv]\n",
            "",
            "experiments.accuracy: evaluate requires 'recordings'",
        ),
        ("rectangle", "attic", "experiments.driving: attic: no such file"),
        ("11-15", "11-25", "experiments.accuracy: .*no sensor 25"),
        ("at_most: 0,", "baseline: missing,", "experiments.driving.marks: missing: no such run"),
        (
            "episodes: 2",
            f"seeds: {list(range(1000))}\n    epsilon: {[n / 10 for n in range(200)]}",
            "too many rows",
        ),
    ],
    ids=lambda text: text[:30],
)
def test_invalid_file_error_names_line_or_key_before_any_job(old, new, message):
    with pytest.raises(ra.InputError, match=f"^gate.yaml.*{message}"):
        ra.campaign(write_file(VALID_CAMPAIGN.replace(old, new)), out="run")
    assert sorted(path.name for path in Path().iterdir()) == [
        "approach.csv",
        "gate.yaml",
        "model.onnx",
    ]


def list_job_keys(campaign):
    plan = CampaignPlan(campaign, None, None)
    return [job.key for name in plan.config.experiments for job in plan.iterate_jobs(name)]


def test_job_keys_are_independent_of_formatting_and_working_directory(tmp_path, monkeypatch):
    expected_keys = list_job_keys(write_file(VALID_CAMPAIGN))
    assert (len(expected_keys), len(set(expected_keys))) == (4, 3)
    reformatted = VALID_CAMPAIGN.replace("[0.05, 0.1]", "0.10, 5e-2").replace("[pgd]", "PGD")
    write_file(reformatted.replace("11-15", "[15, 14, 11-13]").replace("\n", "\r\n"))
    monkeypatch.chdir(tmp_path.parent)
    assert list_job_keys(tmp_path / "gate.yaml") == expected_keys


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=80)
@given(
    line=st.integers(0, VALID_CAMPAIGN.count("\n") - 1),
    value=st.sampled_from(
        ["", "[]", "{}", "[[1]]", "{a: b}", "-1", "1e999", "nan", "~", "''", "[~]"]
    ),
)
def test_any_value_yields_jobs_or_input_error(line, value):
    lines = VALID_CAMPAIGN.splitlines()
    lines[line] = f"{lines[line].split(':')[0]}: {value}" + "}" * ("- {" in lines[line])
    with suppress(ra.InputError):
        assert list_job_keys(write_file("\n".join(lines)))
