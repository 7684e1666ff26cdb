"""The findings on one model, and the phrases that all row types share."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from robonav_adv.reports.text import format_count
from robonav_adv.results.schema import ResultRow, group_rows


@dataclass
class ModelSummary:
    """The findings of all runs on one model."""

    model: str
    clauses: list[str] = field(default_factory=list)
    """The clauses of the sentence. The model is the subject of the first."""
    details: list[str] = field(default_factory=list)
    metrics: dict[str, str] = field(default_factory=dict)
    """The model's row of the summary table: each number of the text that no result row has."""
    headline: tuple[str, str] | None = None
    """The closed-loop result in a few words: a value and its caption."""
    safety: tuple[float, ...] | None = None
    """The sort key in closed loop, higher is safer. None if the model cannot be ranked."""
    robust_epsilon: float = 0
    """The largest epsilon up to which the model keeps its accuracy."""
    is_degenerate: bool = False
    """The model is constant, makes no decision, or does not drive."""
    rank: int | None = None

    @property
    def predicate(self) -> str:
        return "; ".join(self.clauses) + "."

    def record_metric(self, heading: str, text: str) -> str:
        """Add `text` to the summary table under `heading`, and return it."""
        previous = self.metrics.get(heading, text)
        self.metrics[heading] = text if previous == text else f"{previous}; {text}"
        return text


def format_attacks(rows: Sequence[ResultRow]) -> str:
    names = [name for name in group_rows(rows, "attack") if name != "none"]
    if len(names) < 2:
        return f"under the {names[0]} attack" if names else "under no attack"
    return f"under {' and '.join(names) if len(names) < 3 else 'the strongest attack'}"


def format_episode_count(count: int, row: ResultRow) -> str:
    return f"{count:,} of {format_count(row['episodes'], 'episode')}"
