"""`verify` against Marabou: do the verdicts agree, and how long does each take?

    python benchmarks/proofs.py sensor_readings_24.data

Marabou reads the exported ONNX and VNN-LIB files, on the same cores. Its time is a lower bound: it
skips the frames that are misclassified when clean or that PGD flips, a frame costs at most the
timeout, and start-up and idle cores are not counted.
Exits with status 1 if a verdict differs.
"""

import argparse
import os
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from loky import cpu_count

import robonav_adv as ra
from robonav_adv.evaluation.factories import load_models
from robonav_adv.evaluation.verification import Verification, VerificationOptions
from robonav_adv.verification.vnnlib import export_instances

VERDICTS = {"unsat": "proved", "sat": "broken"}


def silence_output() -> None:
    """Marabou prints from C++."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    warnings.simplefilter("ignore")


@cache
def load_network(path: Path):
    from maraboupy import Marabou

    return Marabou.read_onnx(str(path))


def solve_with_marabou(files: tuple[Path, Path], timeout: int) -> tuple[str | None, float]:
    """Return the verdict, or None after `timeout` seconds, and the CPU seconds up to `timeout`."""
    from maraboupy import Marabou

    model, options = (
        load_network(files[0]),
        Marabou.createOptions(verbosity=0, timeoutInSeconds=timeout),
    )
    start_time = time.process_time()
    result = model.solve(verbose=False, options=options, propertyFilename=str(files[1]))[0]
    return VERDICTS.get(result), min(time.process_time() - start_time, timeout)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("recording")
    parser.add_argument("--model", default="standard,robust")
    parser.add_argument("--epsilon", default="0.02,0.05,0.1")
    parser.add_argument("--timeout", type=int, default=1, help="Marabou's seconds for one frame")
    parser.add_argument("--stride", type=int, default=1, help="use every n-th frame")
    arguments = parser.parse_args()
    full_recording, core_count = ra.read_recording(arguments.recording), cpu_count()
    labels = None if full_recording.labels is None else full_recording.labels[:: arguments.stride]
    recording = ra.Recording(full_recording.ranges[:: arguments.stride], labels)
    options = VerificationOptions.parse_values(
        {"model": arguments.model, "epsilon": arguments.epsilon}
    )
    models = load_models(options)

    start_time, cpu_time = time.perf_counter(), sum(os.times()[:4])
    verification = Verification(recording, models, options)
    batches = list(verification.verify_frames())
    seconds, cpu_time = time.perf_counter() - start_time, sum(os.times()[:4]) - cpu_time
    own_verdicts = {
        (batch.outcomes.series.model, batch.outcomes.series.epsilon, frame): batch.verdict
        for batch in batches
        for frame in batch.outcomes.frame
    }

    print(
        "| model | ε (m) | frames | proved | broken | unknown | broken, but not by `worst` "
        "| sent to Marabou | finished | verdicts that differ | Marabou CPU seconds |"
    )
    print("|---" * 11 + "|")
    rows, peer_seconds, differences = iter(verification.accumulator.build_rows()), 0.0, 0
    threats = dict(zip(options.sorted_epsilons, verification.threats, strict=True))
    pool = ProcessPoolExecutor(core_count, get_context("spawn"), silence_output)
    with tempfile.TemporaryDirectory() as temporary_directory, pool:
        directory = Path(temporary_directory)
        export_instances(directory, verification.specifications, threats)
        instances = iter((directory / "instances.csv").read_text().splitlines())
        for specification in verification.specifications:
            for epsilon, threat in threats.items():
                files = [
                    [directory / name for name in next(instances).split(",")[:2]]
                    for _ in specification.reference_classes
                ]
                attacked = ra.attacks.PGD()(
                    specification.model,
                    specification.ranges,
                    threat,
                    frame_numbers=specification.frame_numbers,
                )
                remaining = np.flatnonzero(~attacked.flipped)
                solve = partial(solve_with_marabou, timeout=arguments.timeout)
                results = list(pool.map(solve, [files[index] for index in remaining]))
                pairs = [
                    {own_verdicts[specification.model.name, epsilon, frame], verdict}
                    for frame, (verdict, _) in zip(
                        specification.frame_numbers[remaining], results, strict=True
                    )
                    if verdict
                ]
                difference_count, cpu_seconds = (
                    pairs.count({"proved", "broken"}),
                    sum(s for _, s in results),
                )
                peer_seconds, differences, row = (
                    peer_seconds + cpu_seconds,
                    differences + difference_count,
                    next(rows),
                )
                cells = [row[key] for key in ("model", "epsilon", "frames", *VERDICTS.values())]
                cells += [row["unknown"], row["settled_by"]["broken"]["search"], len(remaining)]
                cells += [len(pairs), difference_count, f"{cpu_seconds:.1f}"]
                print("|", " | ".join(map(str, cells)), "|", flush=True)

    peer_wall_time = peer_seconds / core_count
    print(f"\n| on {core_count} cores | seconds | CPU seconds |\n|---|---|---|")
    print(f"| `verify` | {seconds:.1f} | {cpu_time:.1f} |")
    print(f"| Marabou, {arguments.timeout} s timeout | {peer_wall_time:.1f} | {peer_seconds:.1f} |")
    print(f"| speedup | {peer_wall_time / seconds:.1f}× | {peer_seconds / cpu_time:.1f}× |")
    return int(differences > 0)


if __name__ == "__main__":
    sys.exit(main())
