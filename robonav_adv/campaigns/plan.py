"""Expansion of a campaign file into jobs. All input validation happens here, before any job."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from robonav_adv import limits
from robonav_adv.campaigns.config import READ_OPTION_KEYS, CampaignConfig, Experiment
from robonav_adv.campaigns.digests import compute_digest
from robonav_adv.campaigns.inputs import CampaignInputs
from robonav_adv.campaigns.job import Job, PlannedJob
from robonav_adv.campaigns.serialized_model import SerializedModel
from robonav_adv.errors import InputError
from robonav_adv.evaluation.config import serialize_settings
from robonav_adv.evaluation.factories import load_compatible_model
from robonav_adv.evaluation.metrics.influence import describe_model
from robonav_adv.models import Model
from robonav_adv.models.load import get_default_robot, is_builtin_model
from robonav_adv.models.policy_files.reader import is_policy_file
from robonav_adv.models.policy_files.schema import PolicyFile
from robonav_adv.recordings import ReadOptions, Recording
from robonav_adv.results.schema import format_conditions
from robonav_adv.robot import load_robot
from robonav_adv.simulation import DEFAULT_ROOM, load_room
from robonav_adv.simulation.scenarios.scenario_file import read_scenarios
from robonav_adv.yaml_file import CONFIG_DIRECTORY, read_yaml, read_yaml_text, resolve_config_path

MAX_ROWS = 200_000


class _Input(NamedTuple):
    digest: str
    source: str
    """The resolved path, or a built-in name."""
    name: str
    """The display name."""


class CampaignPlan:
    """A validated campaign with its inputs loaded."""

    def __init__(
        self, campaign: str | Path, models: Sequence[str] | None, recordings: Sequence[str] | None
    ) -> None:
        """`campaign` is a path or a built-in name. `models` and `recordings` replace the file's."""
        self.path = resolve_config_path(campaign, "campaigns")
        self.config = config = read_yaml(self.path, CampaignConfig)
        is_builtin = self.path.resolve().is_relative_to(CONFIG_DIRECTORY.resolve())
        self.base_directory = Path() if is_builtin else self.path.parent
        with self.prefix_errors("robot"):
            robot = config.robot or get_default_robot(models or config.models)
            self._robot_source = self._resolve_path(robot, "robots")
            self.inputs = CampaignInputs(load_robot(self._robot_source))
        self._robot_json = self.inputs.robot.model_dump(mode="json", by_alias=True)
        self._loaded_models: dict[str, Model] = {}
        with self.prefix_errors("`model`" if models else "models"):
            self.models = {
                name: self._add_model(name if models else self._resolve_model_path(name), name)
                for name in models or config.models
            }
        if recordings and all(e.command == "simulate" for e in config.experiments.values()):
            raise InputError(f"`recording` is set, but no experiment of {self.path} uses one")
        self._sources: dict[str, list[_Input]] = {}
        self._attack_models: dict[str, _Input] = {}
        self._scenarios: dict[str, _Input] = {}
        row_count = 0
        for name, experiment in config.experiments.items():
            with self.prefix_errors(f"experiments.{name}"):
                self._sources[name] = list(self._add_sources(experiment, recordings))
                axes = (self.models, self._sources[name], experiment.threats, experiment.seeds)
                row_count += math.prod(map(len, (*axes, experiment.list_attack_settings())))
                limits.check_limit(row_count, MAX_ROWS, "rows in the campaign")
                if model := experiment.extra_options.get("attack_model"):
                    source = self._resolve_model_path(model)
                    self._attack_models[name] = self._add_model(source, model)
                self._add_scenarios(name, experiment.extra_options.get("scenarios"))
                self._validate_experiment(name, experiment)

    @contextmanager
    def prefix_errors(self, key: str) -> Iterator[None]:
        """Prefix the message of any `InputError` with the campaign's path and `key`."""
        try:
            yield
        except InputError as error:
            raise InputError(f"{self.path}: {key}: {error}") from None

    def describe_inputs(self) -> dict[str, Any]:
        """Return the entries of the run header that identify the campaign's inputs."""
        return {
            "campaign_text": read_yaml_text(self.path),
            "robot": self._robot_json,
            "models": {name: self._describe_model(m.digest) for name, m in self.models.items()},
            "input_digests": {
                name: {
                    "sources": {source.name: source.digest for source in sources},
                    "attack_model": getattr(self._attack_models.get(name), "digest", None),
                    "scenarios": getattr(self._scenarios.get(name), "digest", None),
                }
                for name, sources in self._sources.items()
            },
        }

    def iterate_jobs(self, name: str) -> Iterator[PlannedJob]:
        """Generate the rows of the experiment `name` lazily, in the order of the file."""
        experiment, sources = self.config.experiments[name], self._sources[name]
        command, fields = experiment.command, experiment.job_type.options_type.model_fields
        attack_digest, attack_source, attack_name = self._attack_models.get(name, (None,) * 3)
        scenarios_digest, scenarios_path, _ = self._scenarios.get(name, (None,) * 3)
        common_digest = compute_digest(self.inputs.code_digest, self._robot_json)
        common_arguments = {"attack_model": attack_source, **experiment.read_options}
        common_arguments.update(robot=self._robot_source, model_classes=self.config.model_classes)
        common_arguments |= {"scenarios": scenarios_path} if scenarios_path else {}
        grid = list(product(dict.fromkeys(experiment.seeds), _group_rows_by_job(experiment)))
        threats = _list_threat_settings(experiment)
        for source, options, model in product(sources, threats, self.models.values()):
            threat = format_conditions(options | {"attack_model": attack_name})
            parts = [name, source.name if len(sources) > 1 else None, threat]
            labels = {"model": model.name, "experiment": name, "kind": command}
            labels |= {"source": source.name, "threat": threat}
            labels["setting"] = ", ".join(filter(None, parts))
            source_key = "room" if command == "simulate" else "recording"
            arguments = {source_key: source.source, "model": model.source, **common_arguments}
            for seed, (job_options, rows) in grid:
                values = options | job_options | {"seed": seed}
                values = {key: value for key, value in values.items() if key in fields}
                digests = model.digest, attack_digest, source.digest
                job = Job(command, *digests, values, scenarios_digest)
                key = compute_digest(common_digest, vars(job))
                for attack, epsilon in rows:
                    row = labels | {"seed": seed, "attack": attack, "epsilon": epsilon}
                    yield PlannedJob(job, key, row, arguments, len(rows))

    def _describe_model(self, digest: str) -> dict[str, Any]:
        model = self._loaded_models[digest]
        recordings = [s for s in self.inputs.sources.values() if isinstance(s, Recording)]
        entry = describe_model(model)
        entry["overlap_known"] &= all(model.metadata.is_overlap_known(r.ranges) for r in recordings)
        return entry | {"digest": digest}

    def _resolve_path(self, name: str, subdirectory: str = "") -> str:
        """Resolve `name` against `base_directory`, unless it is a built-in in `subdirectory`."""
        path = self.base_directory / Path(name).expanduser()
        is_builtin = subdirectory and (CONFIG_DIRECTORY / subdirectory / f"{name}.yaml").is_file()
        return name if is_builtin and not path.is_file() else str(path)

    def _resolve_model_path(self, name: str) -> str:
        """Resolve a model that the campaign file names. Reject a policy that imports code."""
        path = Path(self._resolve_path(name))
        if is_builtin_model(name):
            return name
        if is_policy_file(path) and (policy := read_yaml(path, PolicyFile)).has_python_network:
            raise InputError(
                f"{path} has the Python network {policy.network}, which a campaign file may not "
                "import through a policy file; expected an ONNX network, or this file as `model`"
            )
        return str(path) if path.is_file() or path.suffix in (".onnx", ".yaml", ".yml") else name

    def _add_scenarios(self, name: str, scenarios: str | None) -> None:
        if _is_scenario_file(scenarios):
            table = read_scenarios(Path(path := self._resolve_path(str(scenarios))))
            self.inputs.scenarios[table.digest] = table
            self._scenarios[name] = _Input(table.digest, path, table.path.name)

    def _add_model(self, source: str, name: str) -> _Input:
        model = load_compatible_model(source, self.config.model_classes, self.inputs.robot)
        serialized = SerializedModel.from_source(source, self.config.model_classes)
        digest = serialized.compute_key(model)
        self.inputs.models[digest], self._loaded_models[digest] = serialized, model
        return _Input(digest, source, name)

    def _add_sources(
        self, experiment: Experiment, recordings: Sequence[str] | None
    ) -> Iterator[_Input]:
        """Load the rooms or recordings of `experiment`. `recordings` replaces its recordings."""
        if has_rooms := "rooms" in experiment.job_type.axes:
            paths = {n: self._resolve_path(n, "rooms") for n in experiment.rooms or [DEFAULT_ROOM]}
        elif recordings:
            paths = {name: name for name in recordings}
        elif not (paths := {n: self._resolve_path(n) for n in experiment.recordings or ()}):
            raise InputError(f"{experiment.command} requires 'recordings', or `recording`")
        options = ReadOptions.parse_values(experiment.read_options | {"robot": self.inputs.robot})
        has_unique_names = len({Path(name).name for name in paths}) == len(paths)
        for name, path in paths.items():
            if not (has_rooms or Path(path).expanduser().exists()):
                raise InputError(
                    f"{path}: no such recording; set `recording`, or get the UCI recording with "
                    "`robonav-adv download`"
                )
            source = load_room(path) if has_rooms else options.load_recording(path)
            digest = self.inputs.add_source(source)
            yield _Input(digest, path, Path(name).name if has_unique_names else name)

    def _validate_experiment(self, name: str, experiment: Experiment) -> None:
        job_type = experiment.job_type
        sources = [self.inputs.sources[source.digest] for source in self._sources[name]]
        values: dict[str, Any] = {"robot": self.inputs.robot, "epsilon": experiment.epsilon}
        if "attacks" in job_type.axes:
            values["attack"] = experiment.attack_labels
        if attack_model := self._attack_models.get(name):
            values["attack_model"] = self._loaded_models[attack_model.digest]
        if scenarios := self._scenarios.get(name):
            values["scenarios"] = scenarios.source
        for threat, model in product(_list_threat_settings(experiment), self.models.values()):
            options = job_type.options_type.parse_values(threat | values)
            job_type.validate_inputs(options, self._loaded_models[model.digest], sources)


def _is_scenario_file(scenarios: str | None) -> bool:
    return bool(scenarios) and scenarios not in ("random", "wall")


def _group_rows_by_job(experiment: Experiment) -> list[tuple[dict[str, Any], list[Any]]]:
    """Return each job's `attack` and `epsilon` options, and the (attack, epsilon) of its rows."""
    rows = experiment.list_attack_settings()
    if experiment.command == "simulate":
        epsilons = sorted({epsilon or 0.0 for _, epsilon in rows} & {*experiment.epsilon}) or [0.0]
        return [({"attack": experiment.attack_labels, "epsilon": epsilons}, rows)]
    return [({"attack": [row[0]], "epsilon": [row[1] or 0.0]}, [row]) for row in rows]


def _list_threat_settings(experiment: Experiment) -> list[dict[str, Any]]:
    """Return, for each threat, the settings that its jobs share, as canonical JSON values."""
    excluded_keys = [*READ_OPTION_KEYS, "attack_model"]
    if _is_scenario_file(experiment.extra_options.get("scenarios")):
        excluded_keys.append("scenarios")
    values = {k: v for k, v in experiment.extra_options.items() if k not in excluded_keys}
    parsed = serialize_settings(experiment.job_type.options_type.parse_values(values))
    shared = {key: parsed[key] for key in values}
    return [shared | serialize_settings(threat) for threat in dict.fromkeys(experiment.threats)]
