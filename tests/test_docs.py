"""The manual says what the product does."""

import inspect
import re
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest
import typer
from pydantic import BaseModel
from ruamel.yaml import YAML
from support.studies import csv_rows, trials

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


def section(page, title):
    """The part of a page under the second-level heading that holds `title`."""
    parts = TEXTS[page].split("\n## ")[1:]
    (found,) = [part for part in parts if title in part.partition("\n")[0]]
    return found


def spans(text):
    """The code spans, without the code blocks."""
    return re.findall(r"`([^`]+)`", re.sub(r"```.*?```", "", text, flags=re.DOTALL))


def table_rows(text):
    return "\n".join(line for line in text.splitlines() if line.startswith("|"))


def shell(script, folder):
    prelude = f'set -e; parcelrun() {{ "{sys.executable}" -m parcelrun "$@"; }}\n'
    subprocess.run(["sh", "-c", prelude + script], cwd=folder, check=True)


@pytest.mark.slow
def test_the_walk_through_runs_as_written(tmp_path):
    steps = blocks(TEXTS["running.md"] + TEXTS["publishing.md"], "sh")
    shell("\n".join(step for step in steps if "studies/try" in step), tmp_path)
    assert (tmp_path / "studies/one/report/index.html").exists()
    assert (tmp_path / "studies/try/report/p01-facts.gif").exists()


@pytest.mark.slow
def test_the_readme_ranks_a_memory_and_checks_its_bundle(tmp_path):
    path = section("README.md", "Rank your memory")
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
    for block in blocks(TEXTS["python.md"], "python"):
        exec(block, {})
    assert "p01-facts" in capsys.readouterr().out
    Path("manifest.yaml").write_text(blocks(TEXTS["manifest.md"], "yaml")[0])
    assert load(Path("manifest.yaml"), Manifest).trials.pairs == 6


def test_the_agent_loop_runs_as_written(capsys):
    (loop,) = blocks(TEXTS["gymnasium.md"], "python")
    exec(loop, {})
    assert len(loop.splitlines()) <= 10
    assert re.match(r"\d+ points for: \w", capsys.readouterr().out)


@pytest.mark.slow
def test_the_worked_fork_runs_as_written(tmp_path):
    (script,) = blocks(TEXTS["forks.md"], "sh")
    shell(script, tmp_path)
    missed = {}
    for name, trial in trials(tmp_path / "studies/fork").items():
        secrets = trial.started.secrets
        missed[name] = [n for n, s in enumerate(secrets) if trial.picks()[s.id] != s.answer]
    assert missed["p01-intact"] == missed["p02-intact"] == []
    assert {*missed["p01-edited"], *missed["p02-edited"]} == {0}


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
def test_every_setting_is_in_the_table_of_its_own_block(block):
    assert block in spans(TEXTS["manifest.md"])
    settings = set(keys(Manifest.model_fields[block].annotation, set()))
    if settings:
        title = "`conditions`" if block == "helpers" else f"`{block}`"  # a helper is a model
        listed = spans(table_rows(section("manifest.md", title)))
        assert settings - {span.removeprefix(f"{block}.") for span in listed} == set()


def test_every_policy_has_a_row():
    rows = table_rows(section("memory.md", "The built-in memories")).splitlines()
    first_column = " ".join(row.split("|")[1] for row in rows)
    assert set(BUILT_IN) <= set(spans(first_column))


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_a_row_and_its_options_stand_on_a_page_with_it(name):
    assert re.search(rf"`parcelrun {name}\b", table_rows(TEXTS["running.md"]))
    pages = [text for text in TEXTS.values() if re.search(rf"(parcelrun |`){name}\b", text)]
    documented = set(re.findall(r"--[a-z-]+", "\n".join(pages)))
    options = {parameter.opts[0] for parameter in COMMANDS[name].params}
    assert {option for option in options if option.startswith("--")} - documented == set()


@pytest.mark.parametrize("name", parcelrun.__all__)
def test_every_public_name_is_on_the_python_page_with_its_parameters(name):
    member = getattr(parcelrun, name)
    listed = spans(TEXTS["python.md"])
    if inspect.isfunction(member):
        (call,) = [span for span in listed if span.startswith(f"{name}(")]
        assert re.findall(r"\w+", call) == [name, *inspect.signature(member).parameters]
    else:
        assert name in listed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https:)([^)]+)\)", TEXTS[page.name]):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles
            ], link


def test_the_readme_lists_every_page():
    listed = re.findall(r"\(docs/(\S+\.md)\)", section("README.md", "Manual"))
    assert sorted(listed) == [page.name for page in PAGES[1:]]


def test_the_citation_names_this_release():
    citation = YAML(typ="safe").load(ROOT / "CITATION.cff")
    assert citation["version"] == parcelrun.__version__
