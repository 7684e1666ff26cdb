"""Schedules the tasks of one model over all attacks and epsilons, and merges their results."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import groupby
from typing import NamedTuple

import numpy as np

from robonav_adv.arrays import IndexArray
from robonav_adv.attacks import Attack
from robonav_adv.evaluation.episodes.batch import EpisodeBatch
from robonav_adv.evaluation.episodes.runners import TaskRunner
from robonav_adv.evaluation.episodes.search import remove_bounded_stages, uses_search
from robonav_adv.evaluation.episodes.table import CollisionTable
from robonav_adv.evaluation.episodes.tasks import EpisodeTask, ProgressCallback
from robonav_adv.evaluation.factories import AttackSetting

BASELINE_WEIGHT, PROBE_WEIGHT = 0.1, 1.0
"""The progress of these phases, relative to that of one epsilon."""
CONCURRENT_SEARCHES = 2
"""The epsilons that a search runs at once. It is fixed, because the results depend on it."""


class Request(NamedTuple):
    attack: Attack
    epsilon: float
    episodes: IndexArray


class AttackSweep:
    """Runs each epsilon on the episodes that no smaller one has solved, and then probes below.

    `create_task` returns the task of a setting on all episodes.
    """

    def __init__(
        self,
        settings: Sequence[AttackSetting],
        create_task: Callable[[AttackSetting], EpisodeTask],
        run_tasks: TaskRunner,
        on_progress: ProgressCallback,
    ) -> None:
        self._settings, self._create_task = settings, create_task
        self._run_tasks, self._on_progress = run_tasks, on_progress
        self._epsilons = sorted({setting.epsilon for setting in settings if setting.epsilon})
        self._attacks = list(dict.fromkeys(s.attack for s in settings if s.epsilon))
        self._baselines = {s.attack: remove_bounded_stages(s.attack) for s in settings}
        self._tables: dict[Attack, CollisionTable] = {}
        self._total_weight = BASELINE_WEIGHT + len(self._epsilons)
        self._total_weight += PROBE_WEIGHT if self._epsilons else 0

    def iterate_results(self) -> Iterator[tuple[AttackSetting, EpisodeBatch]]:
        """Yield the settings without a budget, and then the others, which depend on all epsilons.

        After `KeyboardInterrupt`, it yields the completed epsilons before it raises again.
        """
        yield from self._run_baselines()
        completed: list[float] = []
        try:
            for index, epsilon in enumerate(self._epsilons):
                self._run_epsilon(index)
                completed.append(epsilon)
            self._run_probes()
        except KeyboardInterrupt:
            yield from self._build_results(completed)
            raise
        yield from self._build_results(completed)

    def _run_baselines(self) -> Iterator[tuple[AttackSetting, EpisodeBatch]]:
        """Run each distinct attack that remains at an epsilon of 0."""
        tasks = [
            task
            for attack in dict.fromkeys(self._baselines.values())
            for task in self._create_task(AttackSetting(attack, 0.0)).split_batches()
        ]
        results = self._iterate_batches(tasks, BASELINE_WEIGHT)
        for baseline, group in groupby(results, lambda pair: pair[0].attacker.attack):
            count = tasks[0].trajectory_count
            batch = _merge_batches((batch for _, batch in group), count)
            for attack in (key for key, value in self._baselines.items() if value == baseline):
                self._tables[attack] = CollisionTable(batch, count, is_search=uses_search(attack))
                yield from (
                    (s, batch) for s in self._settings if s.attack == attack and not s.epsilon
                )

    def _run_epsilon(self, index: int) -> None:
        """Run each attack at epsilon `index`. A search runs a whole group of epsilons at once."""
        group = [] if index % CONCURRENT_SEARCHES else self._epsilons[index:][:CONCURRENT_SEARCHES]
        requests = [
            Request(attack, epsilon, self._tables[attack].list_unsolved(epsilon))
            for attack in self._attacks
            for epsilon in (group if uses_search(attack) else [self._epsilons[index]])
        ]
        weight = len(group) if any(map(uses_search, self._attacks)) else 1
        self._run_requests(requests, weight, is_probe=False)

    def _run_probes(self) -> None:
        """Test smaller epsilons: first for the per-frame attacks, whose results `crash` takes."""
        weight = PROBE_WEIGHT if self._epsilons else 0
        for is_search in (False, True):
            attacks = [attack for attack in self._attacks if uses_search(attack) == is_search]
            attacks *= CONCURRENT_SEARCHES if is_search else 1
            while requests := [
                Request(a, *probe) for a in attacks if (probe := self._tables[a].select_probe())
            ]:
                self._run_requests(requests, weight / 2, is_probe=True)
                weight /= 2
        self._on_progress(weight / self._total_weight)

    def _run_requests(self, requests: Sequence[Request], weight: float, *, is_probe: bool) -> None:
        """Run each attack at its epsilon on its episodes."""
        tasks = []
        for attack, epsilon, episodes in requests:
            tasks += replace(
                self._create_task(AttackSetting(attack, epsilon)),
                episodes=episodes,
                max_trajectory_epsilon=self._tables[attack].max_trajectory_epsilon,
                stop_at_first=is_probe,
                shrink_count=self._tables[attack].get_shrink_count(epsilon),
            ).split_batches()
        tasks.sort(key=lambda task: -task.cost)
        for task, batch in self._iterate_batches(tasks, weight):
            source = task.attacker.attack
            if not is_probe:
                self._tables[source].add_survivors(task.series.epsilon or 0.0, batch)
            for attack, table in self._tables.items():
                # The errors of an attack with the same physical stages are a valid plan of `crash`.
                is_shared = table.is_search and self._baselines[attack] == self._baselines[source]
                if attack == source or is_shared:
                    table.add_collisions(batch)

    def _iterate_batches(
        self, tasks: Sequence[EpisodeTask], weight: float
    ) -> Iterator[tuple[EpisodeTask, EpisodeBatch]]:
        scale = weight / self._total_weight
        if not tasks:
            self._on_progress(scale)
            return
        results = self._run_tasks(tasks, lambda fraction: self._on_progress(scale * fraction))
        yield from zip(tasks, results, strict=True)

    def _build_results(self, epsilons: list[float]) -> Iterator[tuple[AttackSetting, EpisodeBatch]]:
        for setting in self._settings:
            if setting.epsilon in epsilons:
                yield setting, self._tables[setting.attack].build_batch(setting.epsilon or np.inf)


def _merge_batches(batches: Iterator[EpisodeBatch], trajectory_count: int) -> EpisodeBatch:
    return reduce(lambda a, b: a.merge_batch(b).limit_trajectories(trajectory_count), batches)
