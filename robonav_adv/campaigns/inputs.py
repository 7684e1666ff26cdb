"""Job inputs, identified by content digest and serialized for workers without a shared disk."""

from dataclasses import dataclass, field

from robonav_adv.campaigns.digests import compute_code_digest, compute_digest
from robonav_adv.campaigns.serialized_model import SerializedModel
from robonav_adv.recordings import Recording
from robonav_adv.robot import Robot
from robonav_adv.simulation import Room
from robonav_adv.simulation.scenarios.scenario_file import ScenarioTable


@dataclass(frozen=True)
class CampaignInputs:
    """The inputs that a campaign's jobs refer to, by digest. Each worker receives them once."""

    robot: Robot
    models: dict[str, SerializedModel] = field(default_factory=dict)
    sources: dict[str, Recording | Room] = field(default_factory=dict)
    scenarios: dict[str, ScenarioTable] = field(default_factory=dict)
    code_digest: str = field(default_factory=compute_code_digest)

    def add_source(self, source: Recording | Room) -> str:
        """Store `source` under the digest of its content, and return that digest.

        The goals and the odometry of a recording have a second digest, after a `+`.
        """
        if isinstance(source, Room):
            digest = compute_digest(source.walls)
        else:
            digest = compute_digest(source.ranges, source.labels, source.times, source.stale)
            navigation = source.goals, source.velocities, source.episode_starts
            if any(array is not None for array in navigation):
                digest += f"+{compute_digest(*navigation)}"
        self.sources[digest] = source
        return digest
