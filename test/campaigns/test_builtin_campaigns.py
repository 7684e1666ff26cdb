from pathlib import Path

import pytest

import robonav_adv as ra
from robonav_adv.campaigns.plan import CampaignPlan

from support.campaigns import write_gate_without_search
from support.command_line import run_main


@pytest.mark.slow
def test_gate_passes_default_model_and_fails_others(capsys, uci_path):
    Path(uci_path.name).symlink_to(uci_path)
    assert (gate := ra.campaign("gate", workers=1)).passed, "\n".join(gate.lines)
    # The search only adds rows, so a model that fails without it also fails the gate.
    options = "--model", "standard,robust", "--workers", "1"
    assert run_main("campaign", write_gate_without_search(), *options) == 1
    output = capsys.readouterr().out
    assert "FAILED  standard" in output
    assert "FAILED  robust, driving: collisions at most 0" in output


def test_comparison_requires_downloaded_recording(uci_path):
    with pytest.raises(ra.InputError, match="robonav-adv download"):
        ra.campaign("comparison")
    Path(uci_path.name).symlink_to(uci_path)
    assert list(CampaignPlan("comparison", None, None).models) == ["standard", "robust", "accurate"]
