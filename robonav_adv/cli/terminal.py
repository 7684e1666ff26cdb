"""Terminal output of a command's result. `reports.tables` formats the table's values."""

import json
from collections.abc import Mapping, Sequence

from robonav_adv.cli.encoding import transliterate_text
from robonav_adv.commands.result import Result


def print_result(result: Result, *, as_json: bool) -> None:
    """Print the table and the lines of `result` or, with `as_json`, only its summary."""
    if as_json:
        print(json.dumps(result.summary, indent=2))
        return
    if result.table:
        _print_table(result.table)
    for line in result.lines:
        print(line)
    if result.output_directory:
        print(f"Run directory: {result.output_directory}")


def _print_table(rows: Sequence[Mapping[str, str]]) -> None:
    from rich import box, console, table, text

    terminal, layout = console.Console(), table.Table(box=box.SIMPLE_HEAD, pad_edge=False)

    def build_cell(value: str) -> text.Text:
        return text.Text(transliterate_text(value, terminal.encoding))

    for heading in rows[0]:
        is_numeric = any(row[heading][:1].isdigit() for row in rows)
        layout.add_column(
            build_cell(heading), justify="right" if is_numeric else "left", overflow="fold"
        )
    for row in rows:
        layout.add_row(*(build_cell(row[heading]) for heading in rows[0]))
    if not terminal.is_terminal:
        terminal.width = 200
    terminal.print(layout)
