"""Generates the launch arguments and reference tables from the declarations of the settings.

Each generated block lies between `<!-- begin TYPE -->` and `<!-- end -->`. `make docs` runs this,
and a test fails while any block is out of date.
"""

import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from pkgutil import resolve_name
from xml.sax.saxutils import quoteattr

from robonav_adv.attacks import REGISTRY, get_attack_class
from robonav_adv.commands import COMMANDS
from robonav_adv.nodes.runtime import options
from robonav_adv.settings import Settings
from robonav_adv.settings_text import format_constraints, format_default

ROOT = Path(__file__).resolve().parents[1]
LAUNCH_OPTIONS: dict[str, type[Settings]] = {
    "replay": options.ReplayOptions,
    "simulate": options.SimulationLaunchOptions,
    "gazebo": options.GazeboOptions,
    "robot": options.LiveOptions,
}
TABLE_HEADER = "| name | values | default | meaning |\n|---|---|---|---|"
GENERATED_BLOCK = re.compile(
    r"^( *)([# ]*<!-- begin (\w+) ?(.*?) -->\n).*?^ *([# ]*<!-- end -->)", re.M | re.S
)


def generate_arguments(launch_file: str) -> Iterator[str]:
    for name, field in LAUNCH_OPTIONS[launch_file].model_fields.items():
        description = quoteattr((field.description or "").replace("`", ""))
        yield f'<arg name="{name}" default="{format_default(field)}" description={description}/>'


def generate_parameters(_: str) -> Iterator[str]:
    names = {name for settings in LAUNCH_OPTIONS.values() for name in settings.model_fields}
    for name in sorted(names - {"run_name"} | {"recording"}):
        yield f"""{name}: "$(var {name} '')\""""


def _format_rows(
    settings: type[Settings], format_name: Callable[[str], str] = str
) -> dict[str, str]:
    rows = {}
    for field_name, field in settings.model_fields.items():
        name = field.alias or field_name
        default = "required" if field.is_required() else format_default(field)
        values = format_constraints(field).replace("|", ", ")
        rows[format_name(name)] = (
            f"| `{format_name(name)}` | {values} | {default} | {field.description} |"
        )
    return rows


def generate_fields(paths: str) -> Iterator[str]:
    """Yield a table of the fields of the first class in `paths` that the others lack."""
    first, *others = (_format_rows(resolve_name(f"robonav_adv.{path}")) for path in paths.split())
    yield TABLE_HEADER
    yield from (row for name, row in first.items() if not any(name in rows for rows in others))


def generate_commands(_: str) -> Iterator[str]:
    """Yield a section for each command. Shared options are listed once, at the end."""
    tables = {
        name: _format_rows(
            resolve_name(f"robonav_adv.commands.{name}:OPTIONS"),
            lambda option: "--" + option.replace("_", "-"),
        )
        for name in COMMANDS
    }
    use_counts = Counter(row for rows in tables.values() for row in rows.values())
    shared: dict[str, str] = {}
    for name, rows in tables.items():
        for option, row in rows.items():
            if use_counts[row] > 1:
                shared.setdefault(option, row)
        yield from (f"## {name}", "", COMMANDS[name], "")
        if own_rows := [row for option, row in rows.items() if shared.get(option) != row]:
            yield from (TABLE_HEADER, *own_rows, "")
        if common := [f"`{option}`" for option, row in rows.items() if shared.get(option) == row]:
            yield from (f"[Shared](#shared-options): {', '.join(common)}.", "")
    yield from ("## Shared options", "", TABLE_HEADER, *(shared[key] for key in sorted(shared)))


def generate_attacks(_: str) -> Iterator[str]:
    yield "| attack | what it does | needs gradients | settings |"
    yield "|---|---|---|---|"
    for name in REGISTRY:
        attack_class = get_attack_class(name)
        settings = "<br>".join(
            f"`{key}={format_default(field)}`: {field.description}"
            for key, field in attack_class.model_fields.items()
        )
        purpose = (attack_class.__doc__ or "").splitlines()[0]
        needs_gradient = "yes" if attack_class.needs_gradient else "no"
        yield f"| `{name}` | {purpose} | {needs_gradient} | {settings} |"


def _regenerate_block(block: re.Match[str]) -> str:
    indent, begin, block_type, detail, end = block.groups()
    generate = globals()[f"generate_{block_type}"]
    lines = "".join(f"{indent}{line}".rstrip() + "\n" for line in generate(detail))
    return f"{indent}{begin}{lines}{indent}{end}"


def find_outdated_files() -> dict[Path, str]:
    """Return the new text of each file with an outdated block."""
    files = [*ROOT.glob("launch/**/*.*"), *ROOT.glob("docs/*.md")]
    texts = {path: path.read_text(encoding="utf-8") for path in files}
    return {
        path: new
        for path, old in texts.items()
        if (new := GENERATED_BLOCK.sub(_regenerate_block, old)) != old
    }


if __name__ == "__main__":
    changes = find_outdated_files()
    for path, text in changes.items():
        print(path.relative_to(ROOT))
        if "--check" not in sys.argv:
            path.write_text(text, encoding="utf-8")
    sys.exit(bool(changes) and "--check" in sys.argv)
