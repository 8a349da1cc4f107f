"""The commands and the code that the docs show. tests/deploy follows deploy.md and compose.md."""

import re
import shlex
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
from typer.main import get_command

from efdpc.cli import app
from support.commands import efdpc_here
from support.tables import blobs, write_csv

ROOT = Path(__file__).parents[2]
PAGES = {page.name: page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
#: The rest take minutes as shown, or run until stopped. Their own tests run them on less.
QUICK = {"demo", "run", "predict", "recluster", "fedavg", "evaluate", "describe", "profile"}
#: Training costs time by the round, so only the README's runs all the rounds of the default.
FEW_ROUNDS = ["--rounds", "2"]


def commands(page):
    blocks = "".join(re.findall(r"(?s)```sh\n(.*?)```", PAGES[page])).replace("\\\n", "")
    lines = re.findall(r"(?m)^efdpc .*", blocks)
    lines += re.findall(r"\| `(efdpc \w+ [^`]+)` \|", PAGES[page])
    return [shlex.split(line.partition(" > ")[0], comments=True)[1:] for line in lines]


def as_in_a_shell(words):
    globbed = (sorted(Path().glob(word)) if "*" in word else [word] for word in words)
    return efdpc_here(*(word for some in globbed for word in some))


@pytest.mark.parametrize("page", [page for page in sorted(PAGES) if commands(page)])
def test_every_command_shown_takes_its_flags(page):
    for name, *words in commands(page):
        command = get_command(app).commands[name]
        command.make_context(name, words)  # raises at a wrong flag or value, and at a missing one


@pytest.mark.parametrize(
    ("page", "extra"),
    [
        ("README.md", "label"),
        ("run.md", "label"),
        ("fedavg.md", "outcome"),
        ("evaluation.md", "outcome"),
    ],
)
@pytest.mark.slow
def test_the_quick_commands_run_as_shown(tmp_path, page, extra):
    centres = 12.0 * np.array([[x, y] for x in range(3) for y in range(2)])
    for seed, name in enumerate(["north", "south", "east", "new"]):
        rows, kinds = blobs(120, seed, centres)
        lines = [[*row, kind, n] for n, (row, kind) in enumerate(zip(rows, kinds, strict=True))]
        write_csv(tmp_path / f"{name}.csv", lines, ("x", "y", extra, "patient"))
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    with chdir(tmp_path):
        for words in commands(page):
            if words[0] == "fedavg" and page != "README.md":
                words += FEW_ROUNDS
            if words[0] in QUICK:
                said = as_in_a_shell(words)
                assert len(said.splitlines()) == 121 if words[0] == "predict" else "Results" in said


@pytest.mark.parametrize("page", [page for page in sorted(PAGES) if "```python" in PAGES[page]])
@pytest.mark.slow
def test_the_python_shown_runs(tmp_path, page):
    code = "\n".join(re.findall(r"(?s)```python\n(.*?)```", PAGES[page]))
    (tmp_path / "deploy").symlink_to(ROOT / "deploy")
    command = [sys.executable, "-W", "error::UserWarning", "-c", code]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
def test_the_tutorial_prints_and_writes_what_it_shows(tmp_path):
    page = PAGES["tutorial.md"]
    (tmp_path / "deploy").symlink_to(ROOT / "deploy")
    with chdir(tmp_path):
        said = "".join(as_in_a_shell(words) for words in commands("tutorial.md"))
    shown = "".join(re.findall(r"(?s)```text\n(.*?)```", page)).splitlines()
    assert len(shown) > 8 and not set(shown) - set(said.splitlines())
    table = re.findall(r"(?m)^\|.*", page)
    written = (tmp_path / "study/table/table.md").read_text().splitlines()
    assert len(table) > 5 and not set(table) - set(written)


@pytest.mark.slow
def test_study_files_run_as_shown(tmp_path):
    (tmp_path / "deploy").symlink_to(ROOT / "deploy")
    rehearsal = commands("study-files.md")[0]
    first, undecided = re.findall(r"(?s)```toml\n(.*?)```", PAGES["study-files.md"])
    decided = undecided.replace("# clusters", "clusters")
    for text, finished_count in ((first, 3), (undecided, 1), (decided, 3)):
        (tmp_path / "study.toml").write_text(text)
        with chdir(tmp_path):
            output = as_in_a_shell(rehearsal)
        assert output.count(" finished ") == finished_count
        assert ("waits for your choice" in output) == (text == undecided)
