"""Every attack compared with the peers on one thread: CPU time and robust accuracy.

python benchmarks/attacks.py RECORDING [NETWORK,... [ATTACK,...]]
"""

import logging
import sys
import warnings
from collections.abc import Callable, Sequence

from timing import (
    TEST_FRAME_COUNT,
    format_duration,
    get_recording_path,
    measure_cpu_times,
    start_table,
)

# isort: split
import numpy as np
import torch
from networks import build_network
from peers import MAX_RANGE, Peer, create_peer_attacks

import robonav_adv as ra

EPSILON = 0.1
SWEEP_EPSILONS = np.linspace(0.025, 0.525, 21).tolist()
ALL_ATTACKS = ["fgsm", "bim", "pgd", "deepfool", "jsma", "apgd", "blackbox"]
NETWORKS = {
    "standard": [*ALL_ATTACKS, "blackbox:queries=100"],
    "standard in torch": ALL_ATTACKS,
    **{name: ["fgsm", "pgd", "apgd"] for name in ("robust", "accurate", "3×256", "tanh", "Conv1d")},
}


def compare_attacks(
    name: str, attacks: Sequence[str], recording: ra.Recording, print_row: Callable
) -> None:
    model, module = build_network(name, recording)
    frames = np.minimum(recording.ranges[-TEST_FRAME_COUNT:], np.float32(MAX_RANGE))
    clean_classes = model.predict_classes(frames)
    is_correct = np.array(model.classes)[clean_classes] == recording.labels[-TEST_FRAME_COUNT:]
    frame_slices = [slice(index, index + 1) for index in range(0, TEST_FRAME_COUNT, 41)]

    def create_attacks(attack: str, epsilon: float) -> dict[str, Peer]:
        own_attack, threat = ra.attacks.parse_attack(attack), ra.Threat(epsilon=epsilon)
        peer_attacks = create_peer_attacks(attack.split(":")[0], module, epsilon)
        return {"ours": lambda x, _: own_attack(model, x, threat).ranges} | peer_attacks

    def compute_robust_accuracy(run: Peer, epsilon: float) -> float:
        # Some peers ignore epsilon, so every result is projected onto the threat.
        attacked = (
            ra.Threat(epsilon=epsilon).build_region(frames).project(run(frames, clean_classes))
        )
        return float((is_correct & (model.predict_classes(attacked) == clean_classes)).mean())

    def print_result(workload: str, times: dict[str, float], accuracy: dict[str, float]) -> None:
        cells = {
            library: f"{format_duration(times[library])}, {100 * accuracy[library]:.1f}%"
            for library in times
        }
        peer_cells = (cells.get(library, "–") for library in ("ART", "Foolbox", "torchattacks"))
        ratio = min(time for library, time in times.items() if library != "ours") / times["ours"]
        print_row(name, workload, cells["ours"], *peer_cells, f"{ratio:.1f}×")

    for attack in attacks:
        attack_functions = create_attacks(attack, EPSILON)
        accuracy = {
            library: compute_robust_accuracy(run, EPSILON)
            for library, run in attack_functions.items()
        }
        times = measure_cpu_times(
            {
                library: lambda r=r: [
                    r(frames[index], clean_classes[index]) for index in frame_slices
                ]
                for library, r in attack_functions.items()
            }
        )
        print_result(
            f"{attack}, one frame", {w: t / len(frame_slices) for w, t in times.items()}, accuracy
        )
        times = measure_cpu_times(
            {
                library: lambda r=r: r(frames, clean_classes)
                for library, r in attack_functions.items()
            }
        )
        print_result(f"{attack}, {TEST_FRAME_COUNT} frames", times, accuracy)
        if attack == "pgd" and name == "standard":
            sweep = {epsilon: create_attacks(attack, epsilon) for epsilon in SWEEP_EPSILONS}
            jobs = {
                w: lambda w=w, s=sweep: [a[w](frames, clean_classes) for a in s.values()]
                for w in attack_functions
            }
            means = {
                w: np.mean([compute_robust_accuracy(a[w], e) for e, a in sweep.items()])
                for w in attack_functions
            }
            print_result("pgd, 21 epsilons", measure_cpu_times(jobs), means)


def main() -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    np.random.seed(0)
    recording = ra.read_recording(get_recording_path())
    names, attacks = ([*(word.split(",") for word in sys.argv[2:]), None, None])[:2]
    print_row = start_table(
        ["network", "workload", "robonav_adv", "ART", "Foolbox", "torchattacks", "ratio"]
    )
    for name in names or NETWORKS:
        compare_attacks(name, attacks or NETWORKS[name], recording, print_row)


if __name__ == "__main__":
    main()
