"""Writing and running campaign files in the working directory."""

import json
from pathlib import Path

import yaml

import robonav_adv as ra
from robonav_adv.yaml_file import CONFIG_DIRECTORY

SINGLE_EXPERIMENT = "models: [model.onnx]\nexperiments:\n  one: {%s}\n"


def write_file(text, name="gate.yaml"):
    """Write `text` to the file `name`, and return `name`."""
    Path(name).write_text(text, encoding="utf-8")
    return name


def write_gate_without_search():
    """Write the built-in gate with only its unattacked episodes, and return the file's name."""
    campaign = yaml.safe_load((CONFIG_DIRECTORY / "campaigns/gate.yaml").read_text())
    campaign["experiments"]["driving"]["attacks"] = ["none"]
    return write_file(yaml.safe_dump(campaign), "gate_without_search.yaml")


def run_campaign(text, **options):
    """Run the campaign file with the content `text` in this process."""
    return ra.campaign(write_file(text), workers=1, **options)


def run_experiment(experiment, thresholds=(), model="accurate", out=None, **campaign_keys):
    """Run a campaign of the one `experiment`, a dictionary, with `thresholds`."""
    experiments = {"one": experiment | {"marks": thresholds}}
    campaign = {"models": model, "experiments": experiments, **campaign_keys}
    return run_campaign(json.dumps(campaign), out=out)
