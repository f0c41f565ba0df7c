"""The manual says what the product does."""

import inspect
import re
import shutil
import subprocess
import sys
from pathlib import Path
from subprocess import PIPE, STDOUT
from typing import get_args

import pytest
import typer
from pydantic import BaseModel
from ruamel.yaml import YAML
from support.studies import csv_rows

import parcelrun
from parcelrun.cli.main import app
from parcelrun.manifest.load import load
from parcelrun.manifest.study import Manifest
from parcelrun.memory.registry import BUILT_IN

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TEXTS = {page.name: page.read_text("utf-8") for page in PAGES}
COMMANDS = typer.main.get_command(app).commands


def blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def section(page, title, level=2):
    """The part of a page under the heading of this level that holds `title`."""
    parts = TEXTS[page].split(f"\n{'#' * level} ")[1:]
    (found,) = [part for part in parts if title in part.partition("\n")[0]]
    return found


def spans(text):
    """The code spans, without the code blocks."""
    return re.findall(r"`([^`]+)`", re.sub(r"```.*?```", "", text, flags=re.DOTALL))


def table_rows(text):
    return "\n".join(line for line in text.splitlines() if line.startswith("|"))


def shell(script, folder):
    """Run a script that must succeed, and return what it printed."""
    prelude = (
        f'set -e; export COLUMNS=160; parcelrun() {{ "{sys.executable}" -m parcelrun "$@"; }}\n'
    )
    done = subprocess.run(
        ["sh", "-c", prelude + script], cwd=folder, stdout=PIPE, stderr=STDOUT, text=True
    )
    assert done.returncode == 0, done.stdout
    return done.stdout


def examples(page, language="sh"):
    """Each block of code that the page follows with its output, and that output."""
    return re.findall(rf"```{language}\n((?:(?!```).)*)```\s*```text\n(.*?)```", TEXTS[page], re.S)


def assert_shows(printed, shown):
    """Every line shown was printed. `...` stands for any text; spacing and prices may differ."""

    def plain(text):
        return re.sub(r"\$[\d,]+\.\d+", "$", " ".join(text.split()))

    for line in shown.splitlines():
        pieces = [re.escape(plain(piece)) for piece in line.split("...")]
        assert re.search(".*".join(pieces), plain(printed)), f"{line}\nis not in\n{printed}"


@pytest.fixture(scope="module")
def first_study(tmp_path_factory):
    """A folder in which the manual's first example has been run, and what that printed."""
    folder = tmp_path_factory.mktemp("manual")
    script, _ = examples("run-a-study.md")[0]
    return folder, shell(script, folder)


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in TEXTS if examples(page)])
def test_the_commands_print_what_the_page_shows(page, first_study, tmp_path):
    folder, first_output = first_study
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    for script, shown in examples(page):
        is_first = script == examples("run-a-study.md")[0][0]
        assert_shows(first_output if is_first else shell(script, tmp_path), shown)


@pytest.mark.slow
def test_every_column_of_a_trial_is_in_the_reference(first_study, tmp_path):
    parcelrun.report_study(first_study[0] / "studies/try", output=tmp_path)
    columns = csv_rows(tmp_path / "trials.csv")[0]
    assert set(columns) - set(spans(section("reference.md", "Columns"))) == set()


@pytest.mark.slow
def test_the_readme_prices_firered_without_a_rom(tmp_path):
    script = blocks(section("README.md", "FireRed"), "sh")[0]
    assert "Likely bill: $" in shell(script, tmp_path)


@pytest.mark.slow
def test_the_readme_ranks_a_memory_and_checks_its_bundle(tmp_path):
    path = section("README.md", "Rank a memory")
    init, play = blocks(path, "sh")
    shell(f"{init.strip()} --pairs 1", tmp_path)
    study = tmp_path / "studies/rank"
    (study / "mine.py").write_text(*blocks(path, "python"))
    manifest = study / "manifest.yaml"
    manifest.write_text(manifest.read_text().replace("load: 256", "load: 16, skills: [recall]"))
    shell(play, tmp_path)
    rows = csv_rows(study / "report/trials.csv")
    scores = {row["condition"]: float(row["progress"]) for row in rows}
    assert scores["mine"] > 0.8 > scores["window"]
    assert {row["baseline"] for row in csv_rows(study / "report/comparisons.csv")} == {"mine"}

    parcelrun.export_study(study, output=tmp_path / "bundle.zip")
    (check,) = blocks(section("README.md", "bundle"), "sh")
    shell(check.partition("parcelrun view")[0], tmp_path)  # which would serve until Ctrl-C
    assert (tmp_path / "bundle-report/index.html").exists()


@pytest.mark.slow
def test_the_python_and_manifest_examples(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (script,) = blocks(TEXTS["reference.md"], "python")
    exec(script, {})
    assert "p01-facts" in capsys.readouterr().out
    Path("manifest.yaml").write_text(blocks(TEXTS["reference.md"], "yaml")[0])
    assert load(Path("manifest.yaml"), Manifest).trials.pairs == 6


def test_the_example_agents_manifest_is_the_one_shown(tmp_path):
    study = parcelrun.init_study(tmp_path / "agent", source=ROOT / "examples/outside.yaml")
    assert (study / "outside.py").exists()
    (tmp_path / "shown.yaml").write_text(blocks(TEXTS["bring-an-agent.md"], "yaml")[0])
    shown = load(tmp_path / "shown.yaml", Manifest)
    written = load(study / "manifest.yaml", Manifest)
    for block in ("environment", "helpers", "conditions"):
        assert getattr(shown, block) == getattr(written, block)


def test_the_gymnasium_loop_prints_what_the_page_shows(capsys):
    ((loop, shown),) = examples("bring-an-agent.md", "python")
    exec(loop, {})
    assert_shows(capsys.readouterr().out, shown)


def keys(annotation, seen):
    """Every key that may be written in a block of this type, at any depth."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        if annotation not in seen:
            seen.add(annotation)
            for name, field in annotation.model_fields.items():
                yield field.alias or name
                yield from keys(field.annotation, seen)
    else:
        for part in get_args(annotation):
            yield from keys(part, seen)


@pytest.mark.parametrize("block", Manifest.model_fields)
def test_every_setting_is_listed_under_its_own_block(block):
    assert block in spans(section("reference.md", "Settings"))
    settings = set(keys(Manifest.model_fields[block].annotation, set()))
    if settings:
        title = "`conditions`" if block == "helpers" else f"`{block}`"  # a helper is a model
        part = section("reference.md", title, level=3).partition("\n## ")[0]
        assert settings - {span.partition(":")[0] for span in spans(part)} == set()


def test_every_memory_has_a_row():
    rows = table_rows(section("rank-a-memory.md", "The built-in memories")).splitlines()
    first_column = " ".join(row.split("|")[1] for row in rows)
    assert set(BUILT_IN) <= set(spans(first_column))


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_a_row_and_help_for_its_options(name):
    assert name in spans(table_rows(section("run-a-study.md", "The commands")))
    assert [parameter.name for parameter in COMMANDS[name].params if not parameter.help] == []


@pytest.mark.parametrize("page", TEXTS)
def test_the_commands_that_a_page_gives_have_those_options(page):
    lines = "\n".join(blocks(TEXTS[page], "sh")).replace("\\\n", " ").splitlines()
    for line in [*lines, *spans(TEXTS[page])]:
        name, *words = line.partition("#")[0].removeprefix("parcelrun ").split() or [""]
        if name in COMMANDS:
            options = {option for parameter in COMMANDS[name].params for option in parameter.opts}
            assert {word for word in words if word.startswith("--")} <= options, line


@pytest.mark.parametrize("name", parcelrun.__all__)
def test_every_public_name_is_in_the_reference_with_its_parameters(name):
    member = getattr(parcelrun, name)
    listed = spans(section("reference.md", "Python"))
    if inspect.isfunction(member):
        (call,) = [span for span in listed if span.startswith(f"{name}(")]
        assert re.findall(r"\w+", call) == [name, *inspect.signature(member).parameters]
    else:
        assert name in listed


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https:)([^)]+)\)", page.read_text("utf-8")):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles
            ], link


def test_the_pages_that_the_code_names_exist():
    for folder in ("src", "examples", "benchmarks"):
        for path in (ROOT / folder).rglob("*"):
            if path.suffix in (".py", ".j2", ".html", ".js", ".yaml"):
                for name in re.findall(r"docs/[\w-]+\.md", path.read_text("utf-8")):
                    assert (ROOT / name).exists(), f"{path} names {name}"


def test_the_readme_lists_every_page():
    listed = re.findall(r"\(docs/(\S+\.md)\)", section("README.md", "Manual"))
    assert sorted(listed) == [page.name for page in PAGES[1:]]


def test_the_citation_names_this_release():
    citation = YAML(typ="safe").load(ROOT / "CITATION.cff")
    assert citation["version"] == parcelrun.__version__
