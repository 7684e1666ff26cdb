"""The manual's examples, page by page, on a short recording and with capped run lengths.

`sh` and `python` blocks run. `shell` blocks need a ROS install, a robot or a cluster, and do not.
A `yaml` block whose first line is `# NAME.yaml` is written to that file first.
"""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from support.campaigns import write_gate_without_search
from support.command_line import run_main

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# The last value of an option wins. `make bench` and other slow tests run these at full size.
CAPS = {
    "train": ["--epochs", "3"],
    "paper": ["--epochs", "2", "--seeds", "1"],
    "simulate": ["--episodes", "8", "--duration", "30"],
}


def extract_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


def extract_examples(page):
    """Yield ("python", program) and ("sh", command line) in the order of `page`."""
    for language, text in extract_blocks(page, "(python|sh)"):
        if language == "sh":
            yield from (("sh", line) for line in text.replace("\\\n", "").splitlines())
        elif text.startswith("import "):
            yield "python", text


def cap_arguments(arguments, uci_path):
    if arguments[:2] == ["campaign", "gate"]:
        # Its thresholds are inconclusive on a short recording.
        options = [*arguments[2:], "--recording", str(uci_path)]
        return ["campaign", write_gate_without_search(), *options]
    if arguments[:2] == ["campaign", "comparison"]:
        campaign = yaml.safe_load((ROOT / "config/campaigns/comparison.yaml").read_text("utf-8"))
        campaign["experiments"]["driving"] |= {"episodes": 2, "duration": 2}
        Path("comparison.yaml").write_text(yaml.safe_dump(campaign))
        return ["campaign", "comparison.yaml", *arguments[2:]]
    if arguments[0] == "simulate":
        # The search costs about the same for a few episodes as for many.
        arguments = arguments if "--attack" in arguments else [*arguments, "--attack", "none,crash"]
        arguments = [re.sub(r"\bcrash(?=,|$)", "crash:effort=0.1", word) for word in arguments]
    return arguments + CAPS.get(arguments[0], [])


@pytest.fixture
def example_directory(tmp_path, monkeypatch, shared, uci_path):
    rows = uci_path.read_text().splitlines(keepends=True)
    (tmp_path / uci_path.name).write_text("".join(rows[::18]))
    (tmp_path / "my_bag").symlink_to(shared / "bags/humble_two_ranges")
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(extract_examples(page))], ids=lambda page: page.name
)
def test_examples_exit_with_documented_status(page, example_directory, uci_path):
    for text in extract_blocks(page, "yaml"):
        if match := re.match(r"# (\w+\.yaml)\n", text):
            Path(match[1]).write_text(text, "utf-8")
    for language, text in extract_examples(page):
        if language == "python":
            process = subprocess.run([sys.executable, "-c", text], capture_output=True, text=True)
            assert process.returncode == 0, f"{text}\n{process.stderr}"
            continue
        program, *arguments = shlex.split(text, comments=True)
        assert program == "robonav-adv"
        # `download` has its own tests, against a server on loopback.
        if arguments[0] != "download":
            exit_status = run_main(*cap_arguments(arguments, uci_path))
            assert exit_status == int("exit status 1" in text), text


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve_to_existing_files_and_headings(page):
    links = re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8"))
    for file_name, anchor in links:
        target = page.parent / file_name if file_name else page
        assert target.exists(), file_name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
