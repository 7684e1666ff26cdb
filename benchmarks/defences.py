"""Every defence on the same frames and episodes. Prints the tables of docs/defences.md.

    python benchmarks/defences.py sensor_readings_24.data

Training times are CPU times. A built-in model is retrained to measure its time, and the built-in
file is scored.
"""

import tempfile
import time
from pathlib import Path

from timing import get_recording_path, start_table

# isort: split
import numpy as np

import robonav_adv as ra
from robonav_adv.reports.text import format_percent

BUILTIN_MODELS = ("standard", "robust", "accurate")
RETRAINED = {"model": "standard", "epochs": 100}
SPOOFED = {"defence": "adversarial", "attack": "spoof", "max_sonars": 1}
# Row → a model's name or the options that train one, and the median filter's window.
DEFENCES = {
    "none: `standard`": ("standard", 1),
    "Gaussian, variance 1": (RETRAINED | {"defence": "gaussian"}, 1),
    "augment, FGSM and BIM at 0.3 m": (
        RETRAINED | {"defence": "augment", "attack": "fgsm,bim", "epsilon": 0.3},
        1,
    ),
    "adversarial, PGD at 0.1 m": (RETRAINED | {"defence": "adversarial"}, 1),
    "adversarial, 1 spoofed sensor": (
        RETRAINED | SPOOFED | {"epochs": 15, "learning_rate": 0.01},
        1,
    ),
    "adversarial, tuned: `robust`": ("robust", 1),
    "sectors: `accurate`": ("accurate", 1),
    "median of 3 before `standard`": ("standard", 3),
    "median of 5 before `standard`": ("standard", 5),
    "baseline: the rule": ("rule", 1),
}
EPSILONS = (0.1, 0.3)
EPISODES = {"episodes": 50, "duration": 60}
MAX_SPOOFED = 4


def measure_training_time(recording, options, out):
    start_time = time.process_time()
    ra.train(recording, out=out, overwrite=True, **options)
    return time.process_time() - start_time


def get_training_options(name):
    """Return the options of the training command that is stored in the model `name`."""
    config = ra.load_model(name).metadata.training_config
    option_names = {word.lstrip("-").replace("-", "_") for word in config["command"].split()}
    return {key: value for key, value in config["settings"].items() if key in option_names}


def build_defence_row(recording, test_set, name, model, window, out):
    seconds = "–"
    if isinstance(model, dict):
        seconds, model = f"{measure_training_time(recording, model, out):.0f} s", out
    elif model in BUILTIN_MODELS and window == 1:
        seconds = f"{measure_training_time(recording, get_training_options(model), out):.0f} s"
    common = {"model": model, "filter_window": window}
    worst = ra.evaluate(test_set, attack="worst", epsilon=EPSILONS, **common).results
    spoofed = ra.evaluate(test_set, attack="spoof", max_sonars=1, **common).results
    (episodes,) = ra.simulate(attack="none", **EPISODES, **common).results
    return [
        name,
        format_percent(worst[0]["clean_accuracy"]),
        *(format_percent(result["robust_accuracy"]) for result in worst + spoofed),
        str(episodes["collisions"]),
        seconds,
    ]


def build_spoofing_row(test_set, name):
    rows = [
        ra.evaluate(test_set, model=name, attack="spoof", max_sonars=count).results[0]
        for count in range(1, MAX_SPOOFED + 1)
    ]
    flips = np.array(rows[0]["sonar_flips"])
    worst = (
        f"US{index + 1} ({flips[index] / flips.sum():.0%})" for index in np.argsort(-flips)[:3]
    )
    return [
        f"`{name}`",
        *(format_percent(result["robust_accuracy"]) for result in rows),
        ", ".join(worst),
    ]


def main(path):
    recording = ra.read_recording(path)
    unseen = ~ra.load_model("standard").metadata.match_training_frames(recording.ranges)
    test_set = ra.Recording(recording.ranges[unseen], recording.labels[unseen])
    with tempfile.TemporaryDirectory() as directory:
        out = Path(directory, "model.onnx")
        measure_training_time(
            recording, {"epochs": 1}, out
        )  # Excludes the imports from later times.
        robust = [*(f"robust, {epsilon} m" for epsilon in EPSILONS), "robust, 1 spoofed"]
        print_row = start_table(["defence", "clean", *robust, "unattacked collisions", "training"])
        for name, defence in DEFENCES.items():
            print_row(*build_defence_row(recording, test_set, name, *defence, out))
    counts = (f"{count} spoofed" for count in range(1, MAX_SPOOFED + 1))
    print_row = start_table(["model", *counts, "most used sensors"])
    for name in BUILTIN_MODELS:
        print_row(*build_spoofing_row(test_set, name))


if __name__ == "__main__":
    main(get_recording_path())
