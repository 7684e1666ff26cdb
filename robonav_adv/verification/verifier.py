"""One verdict for each frame and threat, from the cheapest method that decides it."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from robonav_adv.arrays import BoolArray, Frames, IndexArray
from robonav_adv.attacks import Attack
from robonav_adv.attacks.ensemble import Worst
from robonav_adv.attacks.gradient import PGD
from robonav_adv.batching import iterate_batches
from robonav_adv.models import Model
from robonav_adv.models.objectives import Misclassification, Objective
from robonav_adv.process_pool import LazyProcessPool
from robonav_adv.robot import Threat
from robonav_adv.verification.branch_and_bound import run_branch_and_bound
from robonav_adv.verification.crown import Margins, verify_with_crown
from robonav_adv.verification.input_domain import InputBox
from robonav_adv.verification.network import to_relu_network

PROVED, BROKEN, UNKNOWN = "proved", "broken", "unknown"
_SCREENING_BATCH_SIZE = 256
# Every undecided frame gets a short, batched search before any gets a long one alone. An
# interrupted run then has as many verdicts as possible, and hard frames spread over the workers.
_SHORT_TIMEOUT, _SEARCH_BATCH_SIZE = 0.3, 32


@dataclass(frozen=True)
class Specification:
    """The property that `model` predicts `reference_classes` around each frame of `ranges`."""

    model: Model
    ranges: Frames
    """(frames, sensors)"""
    reference_classes: IndexArray
    frame_numbers: IndexArray
    """(frames,), like `reference_classes`. They select the attacks' random numbers."""

    @property
    def objective(self) -> Objective:
        """The outputs that violate the property."""
        return Misclassification(self.reference_classes, len(self.model.classes))

    def select_rows(self, rows: IndexArray) -> "Specification":
        arrays = self.ranges[rows], self.reference_classes[rows], self.frame_numbers[rows]
        return Specification(self.model.select_rows(rows), *arrays)


class VerdictGroup(NamedTuple):
    """Rows of a specification that have the same verdict under one threat."""

    threat_index: int
    rows: IndexArray
    verdict: str
    reason: str
    """The method (`attack`, `bounds`, `search`), or the cause: `time`, `rounding` or `bounds`."""
    ranges: Frames
    """(rows, sensors): the counterexamples for `BROKEN`, and otherwise the clean frames."""


_Tasks = Iterator[tuple[tuple["VerdictTracker", IndexArray], Callable[[], list[VerdictGroup]]]]
_Verdicts = Generator[tuple[int, VerdictGroup], None, None]


def verify_specifications(
    specifications: Sequence[Specification],
    threats: Sequence[Threat],
    *,
    timeout: float,
    seed: int = 0,
    worker_count: int | None = None,
) -> _Verdicts:
    """Yield (index into `specifications`, verdicts) in completion order.

    Each of `threats` must contain the previous one. `timeout` is the CPU time in seconds for branch
    and bound on one frame under one threat. Close the generator to terminate the workers early.
    """
    trackers = [VerdictTracker(*item, threats) for item in enumerate(specifications)]
    with closing(LazyProcessPool(worker_count)) as pool:

        def run_tasks(task_groups: Iterable[_Tasks]) -> _Verdicts:
            for (tracker, rows), groups in pool.run_tasks(chain.from_iterable(task_groups)):
                for group in groups:
                    yield from tracker.record_verdicts(group._replace(rows=rows[group.rows]))

        yield from run_tasks(tracker.create_screening_tasks(seed) for tracker in trackers)
        if timeout > 0:
            limits = min(timeout, _SHORT_TIMEOUT), _SEARCH_BATCH_SIZE
            yield from run_tasks(tracker.create_search_tasks(*limits) for tracker in trackers)
        if timeout > _SHORT_TIMEOUT:
            yield from run_tasks(tracker.create_search_tasks(timeout, 1) for tracker in trackers)
    for tracker in trackers:
        yield from tracker.finalize_unknown()


def verify_with_bounds(
    spec: Specification, threats: Sequence[Threat], seed: int, is_proved: BoolArray
) -> Iterator[VerdictGroup]:
    """Yield all verdicts of a model without a search, given its (threats, frames) proofs."""
    tracker = VerdictTracker(0, spec, threats)
    for group in run_screening(spec, threats, seed, is_proved) if len(spec.ranges) else ():
        yield from (new_group for _, new_group in tracker.record_verdicts(group))
    yield from (group._replace(reason="bounds") for _, group in tracker.finalize_unknown())


def run_screening(
    spec: Specification, threats: Sequence[Threat], seed: int, proofs: BoolArray | None = None
) -> list[VerdictGroup]:
    """Run the incomplete methods (PGD, CROWN, then `Worst`) under each threat in order.

    The (threats, frames) mask `proofs` replaces CROWN.
    """
    is_broken, examples, groups = np.zeros(len(spec.ranges), bool), spec.ranges.copy(), []

    def run_attack(attack: Attack, threat: Threat, rows: IndexArray) -> None:
        result = attack(
            spec.model.select_rows(rows),
            spec.ranges[rows],
            threat,
            seed=seed,
            frame_numbers=spec.frame_numbers[rows],
            reference_classes=spec.reference_classes[rows],
        )
        is_broken[rows], examples[rows] = result.flipped, result.ranges

    for index, threat in enumerate(threats):
        run_attack(PGD(), threat, np.flatnonzero(~is_broken))
        rows = np.flatnonzero(~is_broken)
        region = threat.build_region(spec.ranges[rows])
        if proofs is None:
            network = to_relu_network(spec.model, region)
            margins = Margins.from_objective(spec.objective.select_rows(rows))
            is_proved = verify_with_crown(network, InputBox.from_region(region, network), margins)
        else:
            is_proved = proofs[index, rows]
        run_attack(Worst(), threat, rows[~is_proved])
        broken = np.flatnonzero(is_broken)
        groups.append(
            VerdictGroup(index, rows[is_proved], PROVED, "bounds", region.clean[is_proved])
        )
        groups.append(VerdictGroup(index, broken, BROKEN, "attack", examples[broken]))
    return groups


def run_search(
    spec: Specification, threats: Sequence[Threat], index: int, timeout: float
) -> list[VerdictGroup]:
    """Run branch and bound under `threats[index]`.

    A proof also holds for the weaker threats, and a counterexample for the stronger ones.
    """
    region = threats[index].build_region(spec.ranges)
    result = run_branch_and_bound(spec.model, region, spec.objective, timeout)
    is_tied = ~(result.verified | result.falsified | result.timed_out)
    return [
        VerdictGroup(threat_index, np.flatnonzero(mask), verdict, reason, result.ranges[mask])
        for mask, verdict, reason, threat_indices in (
            (is_tied, UNKNOWN, "rounding", [index]),
            (result.verified, PROVED, "search", range(index + 1)),
            (result.falsified, BROKEN, "search", range(index, len(threats))),
        )
        for threat_index in threat_indices
    ]


class VerdictTracker:
    """Tracks the undecided (threats, frames) of one specification, and creates tasks for them."""

    def __init__(self, index: int, spec: Specification, threats: Sequence[Threat]) -> None:
        self._index, self._spec, self._threats = index, spec, threats
        self._is_pending = np.ones((len(threats), len(spec.ranges)), bool)
        self._is_tied = np.zeros_like(self._is_pending)

    def create_screening_tasks(self, seed: int) -> _Tasks:
        for batch in iterate_batches(len(self._spec.ranges), _SCREENING_BATCH_SIZE):
            spec = self._spec.select_rows(rows := np.arange(batch.start, batch.stop))
            yield (self, rows), partial(run_screening, spec, self._threats, seed)

    def create_search_tasks(self, timeout: float, batch_size: int) -> _Tasks:
        for index, is_pending in enumerate(self._is_pending):
            pending = np.flatnonzero(is_pending)
            for batch in iterate_batches(len(pending), batch_size):
                # Tasks are created lazily, so a frame may have been decided in the meantime.
                rows = pending[batch]
                if len(rows := rows[is_pending[rows] & ~self._is_tied[index, rows]]):
                    spec = self._spec.select_rows(rows)
                    yield (self, rows), partial(run_search, spec, self._threats, index, timeout)

    def record_verdicts(self, group: VerdictGroup) -> _Verdicts:
        """Yield the new verdicts in `group`. A tie is deferred: another threat may decide it."""
        if group.verdict == UNKNOWN:
            self._is_tied[group.threat_index, group.rows] = True
        elif (is_new := self._is_pending[group.threat_index, group.rows]).any():
            self._is_pending[group.threat_index, group.rows] = False
            yield self._index, group._replace(rows=group.rows[is_new], ranges=group.ranges[is_new])

    def finalize_unknown(self) -> _Verdicts:
        """Yield `UNKNOWN` for every frame that is still undecided."""
        for index, is_tied in enumerate(self._is_tied):
            for reason, mask in (("rounding", is_tied), ("time", ~is_tied)):
                if len(rows := np.flatnonzero(self._is_pending[index] & mask)):
                    ranges = self._spec.ranges[rows]
                    yield self._index, VerdictGroup(index, rows, UNKNOWN, reason, ranges)
