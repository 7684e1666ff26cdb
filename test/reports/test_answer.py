import pytest

from robonav_adv.reports.answer import opening_sentences

from support.reports import find_untabulated_numbers, get_element_texts, render_summaries
from support.runs import (
    create_attack_row,
    create_deviation_row,
    create_episode_row,
    create_summary,
    create_verification_row,
)

EVALUATION = create_summary(
    "evaluate",
    create_attack_row(0.01, 0.79),
    create_attack_row(0.03, 0.73),
    create_attack_row(0.1, 0.5),
)
SIMULATION = create_summary(
    "simulate",
    create_episode_row(0.1, 0),
    create_episode_row(0.3, 2),
    first_collision={"net": 0.22},
)


def create_driving_rows(model, collision_count, **fields):
    fields = {"model": model, "progress": 20.0, "stalled": 0} | fields
    attacked = create_episode_row(0.3, collision_count, **fields)
    return [create_episode_row(0.0, 0, "none", **fields), attacked]


def test_models_are_ranked_by_first_collision_before_accuracy():
    counts = {"weak": 9, "middle": 1, "safe": 0}
    simulation = create_summary(
        "simulate",
        *(row for model, count in counts.items() for row in create_driving_rows(model, count)),
        first_collision={"weak": 0.04, "middle": 0.27, "safe": None},
    )
    accuracies = {"weak": 0.8, "middle": 0.75, "safe": 0.1}
    rows = (create_attack_row(0.1, value, model=model) for model, value in accuracies.items())
    summaries = create_summary("evaluate", *rows), simulation
    assert [sentence.split(";")[0] for sentence in opening_sentences(*summaries)] == [
        "safe has no collision found up to 30 cm under the crash attack",
        "middle has its first collision at 27 cm",
        "weak has its first collision at 4 cm",
    ]
    cards = get_element_texts(render_summaries(*summaries), "li")
    assert [card[:6] for card in cards] == ["rank 1", "rank 2", "rank 3"]
    assert find_untabulated_numbers(*summaries) == set()


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"stalled": 10}, "only spins or stands in 10 of 10 episodes under no attack"),
        (
            {"stalled": None, "progress": 0.0},
            "only spins or stands in 10 of 10 episodes under no attack",
        ),
        ({"success_rate": 0.0}, "reaches no goal in 10 episodes under no attack"),
        ({"lost": 4}, "fails to decide in 8 steps"),
    ],
)
def test_model_is_last_and_unranked_when_it_does_not_drive(fields, expected):
    rows = *create_driving_rows("idle", 0, **fields), *create_driving_rows("net", 10)
    summary = create_summary("simulate", *rows)
    assert opening_sentences(summary)[1] == f"idle {expected}."
    card = get_element_texts(render_summaries(summary), "li")[1]
    assert "not ranked" in card and "no collision" not in card.lower()
    assert find_untabulated_numbers(summary) == set()


def test_sentence_reports_larger_deviation_of_attack_on_single_axis():
    probe = create_deviation_row(0.1, 0.4, 1.0)
    summary = create_summary("evaluate", create_deviation_row(0.1, 0.2, 1.0), single_axis=[probe])
    assert "up to 0.400 m/s and 1.000 rad/s" in opening_sentences(summary)[0]
    assert find_untabulated_numbers(summary) == set()


def test_sentence_names_physical_attack_with_largest_deviation():
    rows = [
        create_deviation_row(None, deviation, deviation) | {"attack": attack}
        for attack, deviation in {"jam": 0.1, "spoof": 0.3, "delay": 0.2}.items()
    ]
    sentence = opening_sentences(create_summary("evaluate", *rows))[0]
    assert "0.300 m/s and 0.300 rad/s under the spoof attack" in sentence


def test_sentence_merges_evaluation_and_simulation():
    assert find_untabulated_numbers(EVALUATION, SIMULATION) == set()
    assert opening_sentences(EVALUATION, SIMULATION) == [
        "net has its first collision at 22 cm; "
        "keeps 90% of its accuracy up to 3 cm under the pgd attack."
    ]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (
            [create_attack_row(0.1, 0.75)],
            "keeps 90% of its accuracy up to 10 cm (the largest tested) under the pgd attack",
        ),
        (
            [create_attack_row(0.1, 0.7)],
            "keeps only 87% of its accuracy at 10 cm under the pgd attack",
        ),
        (
            [
                create_attack_row(0.01, 0.79),
                create_attack_row(0.02, 0.6),
                create_attack_row(0.05, 0.79),
            ],
            "keeps 90% of its accuracy up to 1 cm under the pgd attack",
        ),
        (
            [
                create_attack_row(0.01, 0.79),
                create_attack_row(0.1, 0.2),
                *(create_attack_row(e, 0.8, "noise") for e in (0.01, 0.1)),
            ],
            "keeps 90% of its accuracy up to 1 cm under pgd and noise",
        ),
        (
            [
                create_attack_row(0.01, 0.79),
                *(create_attack_row(e, 0.8, "noise") for e in (0.01, 0.3)),
            ],
            "keeps 90% of its accuracy up to 1 cm (the largest tested) under pgd and noise",
        ),
        (
            [create_attack_row(None, 0.4, "jam")],
            "stays correct on 40.0% of frames under the jam attack",
        ),
        ([create_attack_row(0.0, 0.8, "none")], "is correct on 80.0% of 100 clean frames"),
        (
            [create_attack_row(0.1, 0.0, clean_accuracy=0.0)],
            "is correct on 0.0% of 100 clean frames",
        ),
        ([create_attack_row(0.1, None, frames=0, clean_accuracy=None)], "has no scored frame"),
        (
            [create_attack_row(0.1, 0.7, lost=3)],
            "keeps only 87% of its accuracy at 10 cm under the pgd attack; 3 frames lost",
        ),
        (
            [
                create_verification_row(0.02, 75),
                create_verification_row(0.05, 60, unknown_count=20),
            ],
            "is proved to keep 90% of its accuracy up to 2 cm",
        ),
        (
            [create_episode_row(0.0, 0, "none"), create_episode_row(0.3, 0)],
            "has no collision found up to 30 cm under the crash attack",
        ),
        (
            [create_episode_row(0.0, 1, "none"), create_episode_row(0.3, 4)],
            "collides even without an attack",
        ),
        (
            [create_episode_row(0.0, 0, "none"), create_episode_row(0.3, 4)],
            "has its first collision at 30 cm (the smallest tested)",
        ),
        (
            [create_episode_row(0.3, 0), create_episode_row(None, 5, "jam")],
            "has no collision found up to 30 cm under the crash attack; "
            "collides under the jam attack",
        ),
        (
            [create_episode_row(0.0, 0, "none", progress=12.34), create_episode_row(0.1, 0)],
            "has no collision found up to 10 cm under the crash attack; "
            "advances 12.3 m per episode without an attack",
        ),
        (
            [
                create_episode_row(0.0, 0, "none", success_rate=0.9, stalled=0),
                create_episode_row(0.1, 0, success_rate=0.0, stalled=10),
            ],
            "has no collision found up to 10 cm under the crash attack; reaches its goal in 90.0% "
            "of episodes without an attack; only spins or stands in 10 of 10 episodes under crash "
            "at 10 cm",
        ),
        (
            [create_attack_row(0.1, 0.8, constant=True)],
            "is constant: its decision is the same on every clean and attacked frame",
        ),
        (
            [create_attack_row(0.1, None, frames=0, clean_accuracy=None, flip_rate=0.25)],
            "has no scored frame; changes its decision on 25.0% of frames under pgd at 10 cm",
        ),
        (
            [
                create_deviation_row(0.01, 0.02, 0.1),
                create_deviation_row(0.01, 0.03, 0.05, "noise"),
                *(create_deviation_row(0.1, 0.2, 1.5, attack) for attack in ("pgd", "noise")),
            ],
            "changes its command by up to 0.030 m/s and 0.100 rad/s at 1 cm, and by 0.200 m/s and "
            "1.500 rad/s at 10 cm under pgd and noise",
        ),
        (
            [create_deviation_row(0.02, 0.0401, 0.5, "exact", "_bound")],
            "is proved to change its command by at most 0.041 m/s and 0.500 rad/s at 2 cm",
        ),
        (
            [
                create_deviation_row(0.02, 1, 1, "exact", "_bound")
                | {"linear_deviation_bound": None}
            ],
            "has no proved bound at 2 cm",
        ),
        (
            [
                create_verification_row(0.02, 75)
                | dict.fromkeys(["clean_accuracy", "robust_accuracy"])
                | {"stability": {"frames": 100, "proved": 75, "proved_rate": 0.75}}
            ],
            "is proved stable on 75 of 100 unlabeled frames at 2 cm",
        ),
    ],
)
def test_sentence_claims_only_measured_results(rows, expected):
    summary = create_summary("evaluate", *rows)
    assert opening_sentences(summary) == [f"net {expected}."]
    assert find_untabulated_numbers(summary) == set()


def test_sentence_describes_no_curve_when_epsilons_have_different_frames():
    crash = {"time": 41.0, "x": 0, "y": 0, "attack": "pgd", "epsilon": 0.3}
    summary = create_summary(
        "demo",
        create_attack_row(0.1, 0.8),
        create_attack_row(0.3, 0.4, frames=300),
        same_frames=False,
        closed_loop={"room": None, "path": [], "collisions": [crash], "prevented": []},
    )
    assert opening_sentences(summary) == [
        "net was correct on 50.0% of 400 frames under the pgd attack, from 10 cm to 30 cm; "
        "1 collision, the first after 41 s, under pgd at 30 cm."
    ]
    assert find_untabulated_numbers(summary) == set()
    summary["closed_loop"]["goals_reached"] = 7
    assert opening_sentences(summary)[0].endswith("; 7 goals reached.")


def test_sentences_name_threat_and_stay_separate_when_threats_differ():
    sparse_evaluation = {**EVALUATION, "settings": {"max_sonars": 2}}
    assert opening_sentences(sparse_evaluation, SIMULATION) == [
        "net (run 2) has its first collision at 22 cm.",
        "net (run 1) keeps 90% of its accuracy up to 3 cm under the pgd attack "
        "(with max_sonars 2).",
    ]


def test_sentences_stay_separate_for_runs_of_same_row_type():
    second_evaluation = create_summary("evaluate", create_attack_row(0.01, 0.5))
    assert opening_sentences(EVALUATION, second_evaluation) == [
        "net (run 1) keeps 90% of its accuracy up to 3 cm under the pgd attack.",
        "net (run 2) keeps only 62% of its accuracy at 1 cm under the pgd attack.",
    ]
