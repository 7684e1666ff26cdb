"""The collisions that a report can play, and their lookup from its tables and figures."""

from dataclasses import dataclass, field
from typing import Any

from robonav_adv.results.schema import ResultRow


@dataclass
class Playlist:
    entries: list[ResultRow] = field(default_factory=list)
    """The entry in `counterexamples` of each episode, with the display name as `model`."""
    episodes: list[dict[str, Any]] = field(default_factory=list)
    """The input of player.js."""
    notes: list[str] = field(default_factory=list)
    """What the report omits."""

    def find_first_episode(self, model: str) -> int | None:
        """Return the index of the collision of `model` with the smallest epsilon."""
        return next((i for i, entry in enumerate(self.entries) if entry["model"] == model), None)

    def find_row_episode(self, row: ResultRow, episode: int | None = None) -> int | None:
        """Return the index of a collision that counts in `row`, optionally that of `episode`."""
        matches = [
            index
            for index, entry in enumerate(self.entries)
            if all(entry.get(key) in (None, row.get(key)) for key in ("model", "setting", "seed"))
            and episode in (None, entry["episode"])
            and (entry["attack"] == row["attack"] or entry["epsilon"] == 0 == row["epsilon"])
            and (entry["epsilon"] or 0) <= (row["epsilon"] or 0)
        ]
        return matches[-1] if matches and (row.get("collisions") or row.get("collided")) else None
