"""The claims in section 4.5 of the paper, and a verdict on each from the measured curves."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from statistics import mean
from typing import Any

import numpy as np

from robonav_adv.reproduction.experiment import EPSILONS, PROTOCOL_SPLITS

TOLERANCE = 5.0
"""Percentage points."""
REPORTED_ACCURACY = {
    ("original", "fgsm", 0.1): 78.74,
    ("original", "fgsm", 0.6): 30.72,
    ("original", "fgsm", 0.8): 22.0,
    ("original", "deepfool", 0.01): 30.05,
}
"""Accuracy in percent, by model, attack and epsilon."""
REPORTED_GAINS = {
    ("augment", "fgsm", 0.3): 30.0,
    ("augment", "bim", 0.3): 20.0,
    ("gaussian", "bim", 0.3): 0.0,
    ("augment", "deepfool", 0.3): 8.0,
    ("gaussian", "deepfool", 0.3): -10.0,
}
"""Percentage points above the original model, by model, attack and epsilon."""
_REPORTED_FGSM = {key[2]: value for key, value in REPORTED_ACCURACY.items() if key[1] == "fgsm"}
_NONZERO = EPSILONS[1:]
_DEFENCES = ("augment", "gaussian")


class AccuracyCurves:
    """One protocol's accuracies, in percent."""

    def __init__(self, rows: Sequence[Mapping[str, Any]], protocol: str) -> None:
        self._points = {
            (row["model"], row["attack"], row["epsilon"]): 100 * float(row["accuracy"])
            for row in rows
            if row["protocol"] == protocol
        }

    def get_accuracy(self, model: str, attack: str, epsilon: float) -> float:
        return self._points[model, attack, epsilon]

    def get_baseline(self, attack: str, epsilon: float) -> float:
        return self.get_accuracy("original", attack, epsilon)

    def compute_gain(self, model: str, attack: str, epsilon: float) -> float:
        return self.get_accuracy(model, attack, epsilon) - self.get_baseline(attack, epsilon)


@dataclass(frozen=True)
class PaperClaim:
    """A claim is satisfied if its metric is between `lower_bound` and `upper_bound`, inclusive."""

    description: str
    compute_metric: Callable[[AccuracyCurves], float]
    lower_bound: float = -100
    upper_bound: float = 100

    def get_verdict(self, metrics: Mapping[str, float]) -> str:
        """Return the verdict for `metrics`, which has one value per protocol."""
        for protocol, verdict in ("product", "holds"), ("paper", "artefact"):
            if self.lower_bound <= metrics[protocol] <= self.upper_bound:
                return verdict
        return "not reproduced"


def _match_reported(description: str, *point: Any) -> PaperClaim:
    """Build the claim that the accuracy or gain at `point` is within tolerance of the paper's."""
    value = (REPORTED_ACCURACY | REPORTED_GAINS)[point]
    metric = AccuracyCurves.compute_gain if point[0] in _DEFENCES else AccuracyCurves.get_accuracy
    # The paper reads positive gains from a plot, so a larger gain also satisfies the claim.
    upper_bound = 100 if REPORTED_GAINS.get(point, 0) > 0 else value + TOLERANCE
    return PaperClaim(description, lambda c: metric(c, *point), value - TOLERANCE, upper_bound)


CLAIMS = (
    PaperClaim(
        "Accuracy is stable below ε = 0.05 (points lost to FGSM at 0.04)",
        lambda c: c.get_baseline("fgsm", 0) - c.get_baseline("fgsm", 0.04),
        upper_bound=TOLERANCE,
    ),
    PaperClaim(
        "Accuracy falls quickly from ε = 0.1 to 0.6 (points lost to FGSM)",
        lambda c: c.get_baseline("fgsm", 0.1) - c.get_baseline("fgsm", 0.6),
        lower_bound=_REPORTED_FGSM[0.1] - _REPORTED_FGSM[0.6] - TOLERANCE,
    ),
    _match_reported("FGSM accuracy is 78.74% at ε = 0.1", "original", "fgsm", 0.1),
    _match_reported("FGSM accuracy is 30.72% at ε = 0.6", "original", "fgsm", 0.6),
    _match_reported("Accuracy converges to about 22% (FGSM at 0.8)", "original", "fgsm", 0.8),
    PaperClaim(
        "FGSM and BIM are similar (mean difference in points)",
        lambda c: mean(abs(c.get_baseline("fgsm", e) - c.get_baseline("bim", e)) for e in _NONZERO),
        upper_bound=TOLERANCE,
    ),
    _match_reported("DeepFool accuracy is 30.05% at ε = 0.01", "original", "deepfool", 0.01),
    PaperClaim(
        "DeepFool does not depend on ε (maximum minus minimum accuracy)",
        lambda c: float(np.ptp([c.get_baseline("deepfool", e) for e in _NONZERO])),
        upper_bound=TOLERANCE,
    ),
    PaperClaim(
        "DeepFool is the strongest attack (points below BIM at 0.1)",
        lambda c: c.get_baseline("bim", 0.1) - c.get_baseline("deepfool", 0.1),
        lower_bound=TOLERANCE,
    ),
    _match_reported("Adversarial training gains 30 points on FGSM at 0.3", "augment", "fgsm", 0.3),
    _match_reported("Adversarial training gains 20 points on BIM at 0.3", "augment", "bim", 0.3),
    _match_reported("Gaussian noise gains nothing on BIM at 0.3", "gaussian", "bim", 0.3),
    PaperClaim(
        "Both defences help against FGSM at ε ≥ 0.5 (the smaller mean gain)",
        lambda c: min(
            mean(c.compute_gain(m, "fgsm", e) for e in EPSILONS if e >= 0.5) for m in _DEFENCES
        ),
        lower_bound=TOLERANCE,
    ),
    PaperClaim(
        "Neither defence helps below ε = 0.1 (the larger gain on FGSM at 0.04)",
        lambda c: max(c.compute_gain(model, "fgsm", 0.04) for model in _DEFENCES),
        upper_bound=TOLERANCE,
    ),
    PaperClaim(
        "Adversarial training mostly beats Gaussian (% of FGSM and BIM points)",
        lambda c: mean(
            100.0 * (c.get_accuracy("augment", *point) > c.get_accuracy("gaussian", *point))
            for point in product(("fgsm", "bim"), _NONZERO)
        ),
        lower_bound=51,
    ),
    _match_reported("Adversarial training gains 8 on DeepFool at 0.3", "augment", "deepfool", 0.3),
    _match_reported("Gaussian noise loses 10 on DeepFool at 0.3", "gaussian", "deepfool", 0.3),
)


def evaluate_claims(rows: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Return each claim's description, its metric under each protocol, and its verdict."""
    curves = {protocol: AccuracyCurves(rows, protocol) for protocol in PROTOCOL_SPLITS}
    claims = []
    for claim in CLAIMS:
        values = {protocol: claim.compute_metric(curves[protocol]) for protocol in curves}
        claims.append({"claim": claim.description, **values, "verdict": claim.get_verdict(values)})
    return claims


def summarize_findings(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    """Return the main results of the run as sentences."""
    paper, ours = (AccuracyCurves(rows, protocol) for protocol in PROTOCOL_SPLITS)
    counts = Counter(claim["verdict"] for claim in evaluate_claims(rows))
    paper_gain, our_gain = (curves.compute_gain("augment", "bim", 0.3) for curves in (paper, ours))

    def format_curve(get_accuracy: Callable[[float], float]) -> str:
        return " / ".join(f"{get_accuracy(epsilon):.1f}" for epsilon in _REPORTED_FGSM) + "%"

    return [
        f"At ε = {' / '.join(map(str, _REPORTED_FGSM))} m the paper reports an FGSM accuracy of "
        f"{format_curve(lambda e: _REPORTED_FGSM[e])}. Its protocol gives "
        f"{format_curve(lambda e: paper.get_baseline('fgsm', e))} here, and robust accuracy is "
        f"{format_curve(lambda e: ours.get_baseline('fgsm', e))}.",
        f"Against BIM at 0.3 m, adversarial training gains {paper_gain:.1f} points under the "
        f"paper's protocol, which replays the original model's attacks, and {our_gain:.1f} points "
        "of robust accuracy against an attack on the defended model.",
        f"Of the paper's {len(CLAIMS)} claims: {counts['holds']} hold, {counts['artefact']} are "
        f"artefacts of its protocol, and {counts['not reproduced']} were not reproduced.",
    ]
