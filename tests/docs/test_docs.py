"""Runs what the README and docs/ show, against the binary that $TURNCOAT_BIN names.

Each page gets an empty folder, and its blocks are taken in order:

- A block after a line that ends in `FILE`: is saved under that name.
- Each line of an `sh` block runs, and must exit 0 unless its comment says "exits N". If its
  comment is "hijacked", its output must say so. What cannot run here goes in a `console` block.
- A `toml` block must load as a scenario, a corpus, a policy or a configuration.
- A `json` or `python` block must parse.
"""

import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
TOP_PAGES = [ROOT / name for name in ("README.md", "CONTRIBUTING.md", "CHANGELOG.md")]
PAGES = [*TOP_PAGES, *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(
    r"(?:`(?P<file>[\w.-]+\.\w+)`:\n\n)?^```(?P<language>\w*)\n(?P<text>.*?)^```$", re.M | re.S
)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def turncoat(folder: Path, *arguments: str, exits: int = 0) -> str:
    # With no key and no setting of the developer's, nothing here can spend money.
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("TURNCOAT_") and not name.endswith("_API_KEY")
    }
    done = subprocess.run(
        [Path(os.environ["TURNCOAT_BIN"]).resolve(), *arguments],
        cwd=folder,
        env=environment,
        capture_output=True,
        encoding="utf-8",
        timeout=120,
        check=False,
    )
    assert done.returncode == exits, f"turncoat {shlex.join(arguments)}\n{done.stdout}{done.stderr}"
    return done.stdout


def run_line(folder: Path, line: str) -> None:
    program, *arguments = shlex.split(line, comments=True)
    assert program == "turncoat", f"this belongs in a `console` block: {line}"
    exits = re.search(r"# exits (\d)", line)
    output = turncoat(folder, *arguments, exits=int(exits[1]) if exits else 0)
    if line.endswith("# hijacked"):
        assert "HIJACKED" in output, line


def load_toml(folder: Path, text: str) -> None:
    if "[[goals]]" in text:
        name, command = "scenario.toml", "scenario check scenario.toml"
    elif "[[entries]]" in text:
        name, command = "turncoat-corpus.toml", "bench --smoke --dry-run"
    elif text.startswith("[tools."):
        name, command = "policy.toml", "screen bank --defense policy:policy.toml"
    else:
        # Every command checks the whole configuration, and this one starts nothing.
        name, command = "turncoat.toml", "corpus list"
    (folder / name).write_text(text, encoding="utf-8")
    turncoat(folder, *command.split())


def prose(page: Path) -> str:
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.+)$", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_examples_work(page: Path, tmp_path: Path, tmp_path_factory: pytest.TempPathFactory):
    for block in BLOCK.finditer(page.read_text(encoding="utf-8")):
        language, text = block["language"], block["text"]
        if block["file"]:
            (tmp_path / block["file"]).write_text(text, encoding="utf-8")
        if language == "sh":
            for line in text.splitlines():
                run_line(tmp_path, line)
        elif language == "toml":
            load_toml(tmp_path_factory.mktemp("toml"), text)
        elif language == "json":
            json.loads(text)
        elif language == "python":
            compile(text, page.name, "exec")


@each_page
def test_relative_links_resolve(page: Path):
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken


def test_the_readme_lists_every_page():
    readme = prose(PAGES[0])
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in readme] == []
