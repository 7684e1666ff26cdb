"""The command line and the inputs that reproduce a run."""

import json
import shlex
from collections.abc import Mapping
from typing import Any

from robonav_adv.settings_text import format_setting


def format_command_line(summary: Mapping[str, Any]) -> str:
    """Return the run's command with every setting explicit, so that it is default-independent."""
    source = summary.get("recording") or summary.get("campaign")
    settings = summary.get("settings", {})
    if replayed := summary.get("counterexample"):
        source = replayed["file"]
        settings = {name: settings.get(name) for name in replayed["overrides"]}
    arguments = ["robonav-adv", summary["command"], *([source] if source else [])]
    for name, value in settings.items():
        if name not in ("out", "overwrite") and value is not False and format_setting(value):
            flag = "--" + name.replace("_", "-")
            arguments += [flag] if value is True else [flag, format_setting(value)]
    return shlex.join(arguments)


def format_run_inputs(summary: Mapping[str, Any]) -> dict[str, str]:
    """Map the heading of each input in `summary` to its full text."""
    models = summary.get("models", {})
    training = {name: entry["recipe"] for name, entry in models.items() if entry.get("recipe")}
    texts = {"Campaign file": summary["campaign_text"]} if "campaign_text" in summary else {}
    settings, robot = summary.get("settings"), summary.get("robot")
    for heading, values in (("Settings", settings), ("Training", training), ("Robot", robot)):
        if values:
            lines = (f"{key}: {json.dumps(v, ensure_ascii=False)}" for key, v in values.items())
            texts[heading] = "\n".join(lines)
    return texts
