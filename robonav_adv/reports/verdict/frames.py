"""The clauses on open-loop results: accuracy, flipped decisions, deviations and proofs."""

from collections.abc import Sequence

from robonav_adv.reports.curves import (
    MIN_ACCURACY_RETENTION,
    build_worst_curve,
    compute_retained_percent,
    count_robust_prefix,
    get_deviation,
    select_deviation_rows,
    select_measured_rows,
    select_physical_rows,
    select_stability_rows,
    select_unlabeled_rows,
)
from robonav_adv.reports.tables import format_deviation_value
from robonav_adv.reports.text import (
    AXIS_UNITS,
    format_attack_setting,
    format_count,
    format_length,
    format_percent,
    has_no_decision,
)
from robonav_adv.reports.verdict.model_summary import ModelSummary, format_attacks
from robonav_adv.reports.verdict.node_runs import describe_node_run
from robonav_adv.results.schema import ResultRow, Run, group_rows

_RETENTION = f"{MIN_ACCURACY_RETENTION:.0%} of its accuracy"


def describe_attacks(summary: ModelSummary, rows: Sequence[ResultRow], run: Run) -> None:
    scored, clause_count = select_measured_rows(rows), len(summary.clauses)
    if has_no_decision(rows):
        summary.clauses.append("has no measured decision")
        summary.is_degenerate = True
    elif all(row.get("constant") for row in rows):
        _describe_constant(summary, scored)
    elif deviations := select_deviation_rows(rows):
        _describe_deviations(summary, deviations, "changes its command by up to")
    elif not scored:
        summary.clauses.append("has no scored frame")
        summary.details.append("Every frame is in its training set or has no ground truth.")
        _describe_flips(summary, select_unlabeled_rows(rows))
    elif run.same_frames:
        _describe_sweep(summary, scored)
    else:
        _describe_schedule(summary, scored)
    if run.summary.get("kind") == "simulate" and not summary.is_degenerate:
        # Collisions are the result of a simulated drive. The tables have its accuracies.
        clauses, summary.clauses = summary.clauses[clause_count:], summary.clauses[:clause_count]
        if not scored:
            summary.details.insert(0, f"It {'; '.join(clauses)}.")
    elif not run.same_frames and len(rows) > 1:
        summary.details.append("The epsilons ran on different frames, and are not comparable.")
    describe_node_run(summary, run)
    if lost_count := sum(row.get("lost", 0) for row in rows if "is_single_axis" not in row):
        frames = summary.record_metric("lost", format_count(lost_count, "frame"))
        summary.clauses.append(f"{frames} lost")


def _describe_constant(summary: ModelSummary, scored: Sequence[ResultRow]) -> None:
    summary.is_degenerate = True
    summary.clauses.append(
        "is constant: its decision is the same on every clean and attacked frame"
    )
    summary.details.append("An attack cannot change a constant decision. That is not robustness.")
    if scored:
        summary.details.append(f"It is {_format_clean_accuracy(summary, scored[0])}.")


def _format_clean_accuracy(summary: ModelSummary, row: ResultRow) -> str:
    accuracy = summary.record_metric("clean accuracy", format_percent(row["clean_accuracy"]))
    return f"correct on {accuracy} of {row['frames']:,} clean frames"


def _select_extreme_groups(rows: Sequence[ResultRow]) -> list[list[ResultRow]]:
    """Return the rows at the smallest nonzero and the largest epsilon, and those without one."""
    groups = group_rows(rows, "epsilon")
    epsilons = sorted(filter(None, groups))
    keys = [*dict.fromkeys(epsilons[:1] + epsilons[-1:]), None]
    return [groups[key] for key in keys if key in groups]


def _format_deviations(rows: Sequence[ResultRow], statistic: str) -> str:
    """Format the largest `statistic` in `rows` of each component of the command."""
    texts, is_bound = [], rows[0]["row_type"] == "verification"
    for component, unit in AXIS_UNITS.items():
        value = max((get_deviation(row, component) or {})[statistic] for row in rows)
        texts.append(f"{format_deviation_value(value, is_bound=is_bound)} {unit}")
    return " and ".join(texts)


def _format_worst_attacks(rows: Sequence[ResultRow]) -> str:
    """Name the attacks with the largest deviation of each component of the command."""
    worst = []
    for component in AXIS_UNITS:
        maxima = [(get_deviation(row, component) or {})["max"] for row in rows]
        worst.append(rows[maxima.index(max(maxima))])
    return format_attacks(worst)


def _describe_deviations(summary: ModelSummary, rows: Sequence[ResultRow], verb: str) -> None:
    if not (groups := _select_extreme_groups(rows)):
        summary.clauses.append("was not attacked, so no deviation is measured")
        return
    is_proof = rows[0]["row_type"] == "verification"
    maxima, medians = [], []
    for group in groups:
        epsilon = group[0]["epsilon"]
        setting = f"at {format_length(epsilon)}" if epsilon else _format_worst_attacks(group)
        maxima.append(f"{_format_deviations(group, 'max')} {setting}")
        medians.append(f"{_format_deviations(group, 'median')} {setting}")
    bounded = [row for row in rows if row["epsilon"]]
    if bounded and not is_proof:
        maxima[len(groups) - 1 - (groups[-1][0]["epsilon"] is None)] += (
            f" {format_attacks(bounded)}"
        )
    summary.clauses.append(f"{verb} {', and by '.join(maxima)}")
    noun = "bound" if is_proof else "change"
    summary.details.append(f"The median {noun} over the frames is {', and '.join(medians)}.")


def _describe_flips(summary: ModelSummary, rows: Sequence[ResultRow]) -> None:
    worst = (max(g, key=lambda row: row["flip_rate"]) for g in _select_extreme_groups(rows))
    rates = [
        f"{format_percent(row['flip_rate'])} of frames under {format_attack_setting(row)}"
        for row in worst
    ]
    if rates:
        summary.clauses.append(f"changes its decision on {', and on '.join(rates)}")


def _describe_sweep(summary: ModelSummary, rows: Sequence[ResultRow]) -> None:
    curve = [row for row in build_worst_curve(rows) if row["epsilon"]]
    physical, clean = select_physical_rows(rows), _format_clean_accuracy(summary, rows[0])
    if not rows[0]["clean_accuracy"] or not (curve or physical):
        summary.clauses.append(f"is {clean}")
        return
    if curve:
        attacks = format_attacks([row for row in rows if row["epsilon"]])
        if robust_count := count_robust_prefix(curve):
            summary.robust_epsilon = curve[robust_count - 1]["epsilon"]
            claim = f"{_RETENTION} up to {_format_epsilon_limit(curve, robust_count)}"
            cell = f"up to {format_length(summary.robust_epsilon)}"
        else:
            percent, epsilon = compute_retained_percent(curve[0]), curve[0]["epsilon"]
            claim = f"only {percent}% of its accuracy at {format_length(epsilon)}"
            cell = f"no: {percent}% at {format_length(epsilon)}"
        summary.record_metric(f"keeps {_RETENTION}", cell)
        summary.clauses.append(f"keeps {claim} {attacks}")
        curve = curve[max(robust_count - 1, 0) : robust_count + 1]
    if physical and not (curve and count_robust_prefix(physical[:1])):
        rate = format_percent(physical[0]["robust_accuracy"])
        summary.clauses.append(f"stays correct on {rate} of frames {format_attacks(physical[:1])}")
    rates = (
        f"{format_percent(row['robust_accuracy'])} under {format_attack_setting(row)}"
        for row in curve + physical[:2]
    )
    summary.details.append(f"It is {clean}, and stays correct on {', '.join(rates)}.")


def _describe_schedule(summary: ModelSummary, rows: Sequence[ResultRow]) -> None:
    frame_count = sum(row["frames"] for row in rows)
    accuracy = sum(row["robust_accuracy"] * row["frames"] for row in rows) / frame_count
    epsilons = sorted({row["epsilon"] for row in rows} - {None})
    total = f"{format_percent(accuracy)} of {format_count(frame_count, 'frame')}"
    claim = f"was correct on {summary.record_metric('correct', total)} {format_attacks(rows)}"
    if len(epsilons) > 1:
        claim += f", from {format_length(epsilons[0])} to {format_length(epsilons[-1])}"
    elif any(epsilons):
        claim += f" at {format_length(epsilons[0])}"
    summary.clauses.append(claim)


def describe_verification(summary: ModelSummary, rows: Sequence[ResultRow], run: Run) -> None:
    # A proof about substituted readings says nothing about the robot.
    stability_rows = [
        row
        for row in select_stability_rows(rows)
        if row["frames"] > row.get("stale_frames_without_truth", 0)
    ]
    if all(row.get("constant") for row in rows):
        if not summary.is_degenerate:
            _describe_constant(summary, select_measured_rows(rows))
    elif any(row.get("verified_property") == "deviation" for row in rows):
        _describe_bounds(summary, rows)
    else:
        if select_measured_rows(rows) or not stability_rows:
            _describe_proved_accuracy(summary, rows)
        if stability_rows:
            _describe_stability(summary, stability_rows)
    if count := sum(row.get("unknown") or 0 for row in rows):
        verdicts = summary.record_metric("unknown", format_count(count, "verdict"))
        summary.details.append(f"Unknown, and not robust: {verdicts}.")


def _describe_bounds(summary: ModelSummary, rows: Sequence[ResultRow]) -> None:
    if bounded := select_deviation_rows(rows):
        _describe_deviations(summary, bounded, "is proved to change its command by at most")
    if epsilons := [row["epsilon"] for row in rows if row not in bounded]:
        summary.clauses.append(f"has no proved bound at {format_length(min(epsilons))}")


def _describe_stability(summary: ModelSummary, rows: Sequence[ResultRow]) -> None:
    """Describe proofs that the clean decision does not change, on frames without ground truth."""
    counts = [
        f"{row['proved']:,} of {format_count(row['frames'], 'unlabeled frame')} "
        f"at {format_length(row['epsilon'])}"
        for row, *_ in _select_extreme_groups(rows) or [list(rows)]
    ]
    frames = summary.record_metric("proved stable", ", and ".join(counts))
    summary.clauses.append(f"is proved stable on {frames}")


def _describe_proved_accuracy(summary: ModelSummary, rows: Sequence[ResultRow]) -> None:
    curve, clauses = [row for row in build_worst_curve(rows) if row["epsilon"]], summary.clauses
    if not curve or not curve[0]["clean_accuracy"]:
        clauses.append("has no frame that is proved robust")
        return
    robust_count = count_robust_prefix(curve)
    limit = _format_epsilon_limit(curve, robust_count)
    cell = f"up to {limit}" if robust_count else f"not at {limit}"
    summary.record_metric(f"proved to keep {_RETENTION}", cell)
    indices = [i for i, clause in enumerate(clauses) if clause.startswith(f"keeps {_RETENTION}")]
    if not robust_count:
        clauses.append(f"is not proved to keep {_RETENTION} at {limit}")
    elif indices:
        clauses.insert(indices[0] + 1, f"proved up to {limit}")
    else:
        summary.robust_epsilon = curve[robust_count - 1]["epsilon"]
        clauses.append(f"is proved to keep {_RETENTION} up to {limit}")
    rates = (
        f"{format_percent(row['robust_accuracy'])} at {format_length(row['epsilon'])}"
        for row in curve[max(robust_count - 1, 0) : robust_count + 1]
    )
    summary.details.append(f"Proved correct for every perturbation: {' and '.join(rates)}.")


def _format_epsilon_limit(curve: Sequence[ResultRow], robust_count: int) -> str:
    """Format the last robust epsilon of `curve`, or its first epsilon if `robust_count` is 0."""
    suffix = " (the largest tested)" if robust_count == len(curve) else ""
    return format_length(curve[max(robust_count - 1, 0)]["epsilon"]) + suffix
