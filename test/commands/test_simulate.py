import pytest

import robonav_adv as ra
from robonav_adv.evaluation.episodes import tasks as episode_tasks

SHORT_RUN = {"episodes": 8, "duration": 30}


def test_summary_does_not_claim_safety_without_collision():
    result = ra.simulate(model="rule", attack="noise", epsilon=0.01, **SHORT_RUN)
    assert result["first_collision"] == {"rule": None}
    assert "none found up to 1 cm, which is no proof of safety" in result.lines[0]


def test_attack_has_no_effect_at_zero_epsilon():
    rows = ra.simulate(attack="none,pgd,crash", epsilon=0, **SHORT_RUN).results
    assert len({(row["progress"], row["least_clearance"]) for row in rows}) == 1


def test_physical_attacks_reduce_rule_agreement():
    attacks = ["spoof", "jam", "absorb", "crosstalk", "freeze", "delay"]
    clean, *rows = ra.simulate(model="accurate", attack=["none", *attacks], **SHORT_RUN).results
    assert [(row["attack"], row["epsilon"]) for row in rows] == [(name, None) for name in attacks]
    assert max(row["rule_agreement"] for row in rows) < clean["rule_agreement"]


def test_results_do_not_depend_on_episode_batch_size(monkeypatch):
    options = {"attack": "jam,delay", "filter_window": 3, "episodes": 7, "duration": 10}
    unbatched = ra.simulate(model="rule", **options)
    monkeypatch.setattr(episode_tasks, "MAX_BATCH_SIZE", 4)
    batched = ra.simulate(model="rule", **options)
    assert (batched.results, batched["paths"]) == (unbatched.results, unbatched["paths"])


@pytest.mark.parametrize(
    ("options", "count"), [({"episodes": 10}, 10), pytest.param({}, 100, marks=pytest.mark.slow)]
)
def test_rule_and_standard_do_not_collide_without_attack(options, count):
    for row in ra.simulate(model="rule,standard", attack="none", **options).results:
        assert (row["episodes"], row["steps"], row["collisions"]) == (count, 1080 * count, 0)
        assert row["progress"] > 8
