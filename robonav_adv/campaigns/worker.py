"""Job execution inside a local or remote worker process."""

import threading
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any

from robonav_adv.campaigns.inputs import CampaignInputs
from robonav_adv.campaigns.job import Job, LoadedJob
from robonav_adv.campaigns.job_types import JOB_TYPES
from robonav_adv.errors import InputError
from robonav_adv.evaluation.episodes.runners import TaskRunner, run_serially
from robonav_adv.evaluation.episodes.tasks import EpisodeTask
from robonav_adv.models import Model

MAX_OPEN_MODELS = 8

_campaigns: dict[str, tuple[CampaignInputs, Callable[[str, int], Model]]] = {}


def register_inputs(token: str, inputs: CampaignInputs) -> None:
    """Store `inputs` in this process under `token`: a cluster may run several campaigns at once."""

    @lru_cache(MAX_OPEN_MODELS)
    def open_model(key: str, thread_id: int) -> Model:
        """Cached per `thread_id`, because a user's model may not be thread-safe."""
        serialized = inputs.models[key]
        model = serialized.open_model(inputs.robot)
        if serialized.compute_key(model) != key:
            raise InputError(f"{model.name} has different scores on each load; export it to ONNX")
        return model

    _campaigns[token] = inputs, open_model


def unregister_inputs(token: str) -> None:
    _campaigns.pop(token, None)


def replace_models(task: EpisodeTask, model: Any, attack_model: Any) -> EpisodeTask:
    return replace(task, model=model, attacker=replace(task.attacker, model=attack_model))


def run_job(
    token: str, job: Job, task: EpisodeTask | None = None, run_tasks: TaskRunner = run_serially
) -> Any:
    """Return the `JobRow` of `job` on the inputs that are registered under `token`.

    With `task`, a part of `job` that was sent without its models, return only its result.
    """
    inputs, open_model = _campaigns[token]
    job_type, thread_id = JOB_TYPES[job.command], threading.get_ident()
    model = open_model(job.model, thread_id)
    attack_model = open_model(job.attack_model, thread_id) if job.attack_model else None
    if task:
        return replace_models(task, model, attack_model or model)()
    options = {**job.options, "robot": inputs.robot, "model": [model]}
    if attack_model:
        options["attack_model"] = attack_model
    if job.scenarios:
        options["scenarios"] = inputs.scenarios[job.scenarios]
    settings, source = job_type.options_type.parse_values(options), inputs.sources[job.source]
    return job_type.run_job(LoadedJob(job, inputs, source, settings, model, run_tasks))
