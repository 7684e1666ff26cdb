"""The tables of the HTML report. Each row has a name, which stays visible on a narrow screen."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from robonav_adv.reports.curves import list_rows_with_probes
from robonav_adv.reports.playlist import Playlist
from robonav_adv.reports.tables import build_table
from robonav_adv.reports.text import format_attack_setting
from robonav_adv.reports.verdict.episodes import find_first_collision
from robonav_adv.reports.verdict.model_summary import ModelSummary
from robonav_adv.results.schema import ResultRow, Run, group_rows

MAX_TABLE_ROWS = 500
_TITLES = {"episode": "Episodes", "attack": "Attacks", "verification": "Verification"}
_NAME_KEYS = ("model", "attack", "epsilon", "setting", "seed")


class HtmlRow(NamedTuple):
    model: str
    qualifiers: list[str]
    """The rest of the row's name: its attack, epsilon and campaign setting."""
    cells: dict[str, str]
    episode_index: int | None
    """The player's episode that shows a collision of this row."""


class HtmlTable(NamedTuple):
    title: str
    rows: list[HtmlRow]
    total_row_count: int

    @property
    def headings(self) -> list[str]:
        return list(dict.fromkeys(heading for row in self.rows for heading in row.cells))


def build_summary_table(summaries: Sequence[ModelSummary]) -> HtmlTable:
    rows = []
    for summary in summaries:
        rank = {"rank": str(summary.rank)} if summary.rank else {}
        rows.append(HtmlRow(summary.model, [], rank | summary.metrics, None))
    return HtmlTable("Summary", rows, len(rows))


def build_ranking_table(run: Run, playlist: Playlist) -> HtmlTable:
    """Return the ranking of the campaign `run`, with each model's smallest colliding epsilon."""
    groups, entries = group_rows(run.rows, "model"), []
    for entry in run.summary["ranking"]:
        model = run.get_model_label(entry["model"])
        first = find_first_collision(model, groups.get(model, []), run)
        entries.append({**entry, "model": model, "first_collision": first})
    rows = [
        HtmlRow(entry["model"], [], cells, playlist.find_first_episode(entry["model"]))
        for entry, cells in zip(entries, _format_cells(entries), strict=True)
    ]
    return HtmlTable("Ranking", rows, len(rows))


def build_result_tables(runs: Sequence[Run], playlist: Playlist) -> Iterator[HtmlTable]:
    """Yield a table of at most `MAX_TABLE_ROWS` rows for each row type in `runs`."""
    groups = group_rows((row for run in runs for row in list_rows_with_probes(run)), "row_type")
    for row_type, title in _TITLES.items():
        if results := groups.get(row_type, [])[:MAX_TABLE_ROWS]:
            rows = [
                HtmlRow(row["model"], _list_qualifiers(row), cells, playlist.find_row_episode(row))
                for row, cells in zip(results, _format_cells(results), strict=True)
            ]
            yield HtmlTable(title, rows, len(groups[row_type]))


def _format_cells(rows: Sequence[ResultRow]) -> list[dict[str, str]]:
    return build_table([{**row, **dict.fromkeys(_NAME_KEYS)} for row in rows])


def _list_qualifiers(row: ResultRow) -> list[str]:
    seed = None if row.get("seed") is None else f"seed {row['seed']}"
    axis = "each axis alone" if "is_single_axis" in row else None
    setting = ", ".join(filter(None, [row.get("setting"), seed, axis]))
    return [format_attack_setting(row), *filter(None, [setting])]
