"""Every model under every memory: the manifest, the comparisons, and what opens the report."""

import itertools
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import expect
from support.staging import Stage
from support.studies import READER, csv_rows, results, run, write_study

import parcelrun
from parcelrun.analysis import stats
from parcelrun.analysis.stats import subset_sums
from parcelrun.analysis.summary import Point, frontier, summarise
from parcelrun.evidence.plan import GridCell, grid_contrasts
from parcelrun.manifest.load import validate
from parcelrun.manifest.study import Manifest
from parcelrun.report import page
from parcelrun.report.headline import verdict
from parcelrun.report.sections import overview_table, primary_table
from parcelrun.study.checks import check_power
from parcelrun.study.planning import draft_plan

RANDOM = {"provider": "scripted", "name": "random"}
GRID = [
    {"id": f"{model['name']}-{memory}", "model": model, "memory": memory}
    for model, memory in itertools.product([READER, RANDOM], ["window", "facts"])
]


@pytest.fixture(scope="module")
def stage(finished):
    return Stage(finished)


def staged_grid(stage, played, pairs=10):
    """`played` gives the trial of each "model/memory" in every pair."""
    results = stage.results({id: [trial] * pairs for id, trial in played.items()}, design="grid")
    conditions = []
    for condition in results.plan.conditions:
        name, memory = condition.id.split("/")
        model = condition.model.model_copy(update={"name": f"{name} 模型 100% & $x$"})
        conditions.append(condition.model_copy(update={"model": model, "memory": memory}))
    return replace(results, plan=results.plan.model_copy(update={"conditions": conditions}))


@pytest.mark.parametrize(
    ("conditions", "complaint"),
    [
        (GRID[:3], r"model of 'random-window' \(scripted:random\) with the memory of .*facts"),
        ([*GRID, GRID[0] | {"id": "again"}], "'reader-window' and 'again' have equal model"),
        (
            [*GRID[:3], GRID[3] | {"model": RANDOM | {"temperature": 1}}],
            "'random-facts' differs from that in model.temperature",
        ),
    ],
)
def test_a_grid_must_hold_each_combination_once(conditions, complaint):
    with pytest.raises(parcelrun.BadInput, match=complaint):
        validate({"design": "grid", "conditions": conditions}, Manifest, "manifest")


@given(st.integers(1, 5), st.integers(1, 5), st.randoms())
def test_in_any_order_a_grid_is_compared_with_its_first_row_and_column(rows, columns, random):
    cells = list(itertools.product(range(rows), range(columns)))
    random.shuffle(cells)
    grid = {str(cell): GridCell(*cell) for cell in cells}
    contrasts = grid_contrasts(grid)
    assert len(set(contrasts)) == rows * (columns - 1) + columns * (rows - 1)
    for contrast in contrasts:
        own = grid[contrast.condition]
        first = {"memory": GridCell(own.row, 0), "model": GridCell(0, own.column)}[contrast.varied]
        assert grid[contrast.baseline] == first != own


@pytest.mark.parametrize(
    ("models", "memories", "design", "ids"),
    [
        (["reader"], [], "memory", ["window", "facts"]),
        (["reader", "random"], [], "models", ["a", "b"]),
        (["reader", "random"], ["state"], "models", ["reader", "random"]),
        (["reader"], ["History"], "single", ["history"]),
        (["reader"], ["state", "window", "facts"], "memory", ["state", "window", "facts"]),
        (["reader", "random"], ["window", "facts"], "grid", [each["id"] for each in GRID]),
    ],
)
def test_init_writes_every_combination(tmp_path, models, memories, design, ids):
    names = [f"scripted:{name}" for name in models]
    plan = draft_plan(parcelrun.init_study(tmp_path, models=names, memories=memories))
    assert (plan.design, [condition.id for condition in plan.conditions]) == (design, ids)


def test_init_gives_awkward_models_ids_of_their_own_and_check_counts_the_comparisons(tmp_path):
    models = ["openai:x/Big Model:7b", "openai:y/big-model-7b", "openai:4.1"]
    memories = ["window", "state", "facts", "summary", "history"]
    plan = draft_plan(parcelrun.init_study(tmp_path, models=models, memories=memories))
    assert [condition.id for condition in plan.conditions[::5]] == [
        "openai-big-model-7b-window",
        "openai-big-model-7b_2-window",
        "openai-4.1-window",
    ]
    assert [f"openai:{each.model.name}" for each in plan.conditions[4::5]] == models
    assert "for 22 comparisons" in check_power(plan).detail


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"memories": ["fact"]}, "--memory 'fact' is unknown"),
        ({"memories": ["facts", "Facts"]}, "--memory facts is given twice"),
        ({"design": "grid"}, "takes --model and --memory twice"),
    ],
)
def test_init_refuses_what_does_not_fit(tmp_path, options, complaint):
    with pytest.raises(parcelrun.BadInput, match=complaint):
        parcelrun.init_study(tmp_path, **options)


def test_holm_covers_rows_and_columns_and_the_claim_names_the_right_baselines(stage):
    short = stage.trial(20)
    played = {"m/window": short, "m/facts": stage.trial(), "n/window": short, "n/facts": short}
    results = staged_grid(stage, played)
    summary = summarise(results)
    compared = [(c.name, c.varied, c.p_adjusted["progress_area"]) for c in summary.against_baseline]
    assert compared == [
        ("m/facts − m/window", "memory", 4 / 512),
        ("n/facts − n/window", "memory", 1),
        ("n/window − m/window", "model", 1),
        ("n/facts − m/facts", "model", 4 / 512),
    ]
    assert verdict(results, summary).claim == "“m/facts” got further than “m/window” and “n/facts”"


def test_the_table_defines_the_frontier_so_that_a_tie_in_score_fits(stage):
    def costing(dollars):
        trial = stage.trial()
        trial.measured.row.update(cost_lower=dollars, cost_upper=dollars)
        return [trial] * 6

    priced = {"cheap": costing(1), "dear": costing(2)}
    results = stage.results(priced)
    table = overview_table(results, summarise(results))
    assert table.only(["Frontier"]).rows == [["yes"], ["no"]]
    assert table.note.endswith("or as much for less.")
    results = stage.results(priced | {"unpriced": costing(None)})
    note = overview_table(results, summarise(results)).note
    assert note.endswith("it might change the frontier. A dash is unknown.")


def test_an_interval_that_holds_zero_beside_a_small_p_is_explained(stage):
    slow = stage.trial(lost=[0] * 5)
    results = stage.results({"a": [slow] * 8, "b": [stage.trial()] * 8})
    evidence = verdict(results, summarise(results)).evidence
    assert evidence.count("interval") == 1 and "it holds 0 because" in evidence
    three = stage.results({"a": [slow] * 8, "b": [stage.trial()] * 8, "c": [slow] * 8})
    readings = primary_table(summarise(three)).only(["Reading"]).rows
    assert readings == [["higher, size uncertain"], ["not shown"]]


def test_a_possible_leak_is_in_the_first_sentence(tmp_path):
    errands = {"scenario": "errands", "errands": {"count": 4, "delays": [0]}}
    run(write_study(tmp_path, actions=20, environment=errands))
    honest = results(tmp_path)
    assert "leak" not in verdict(honest, summarise(honest)).headline
    window, facts = honest.trials
    leaky = replace(honest, trials=[replace(window, traced=facts.traced), facts])
    caveats = verdict(leaky, summarise(leaky)).caveats
    assert caveats[0] == "“window” beat guessing with no store (a possible leak)"


def test_a_blind_grid_shows_neither_rows_nor_columns(tmp_path):
    analysis = {"raters": ["a"], "hypothesis": "facts helps only the reader"}
    run(write_study(tmp_path, design="grid", conditions=GRID, actions=1, analysis=analysis))
    telling = ("reader", "random", "facts", ">grid<")
    report = parcelrun.report_study(tmp_path)
    assert csv_rows(tmp_path / "report/comparisons.csv") == []
    assert not report.summary.against_baseline
    for path in (tmp_path / "report").rglob("*.*"):
        assert not any(word in path.read_text() for word in telling), path


def test_a_bounded_cost_leaves_the_frontier_open():
    placed = {
        "cheap": Point(0.2, 1, 1),
        "twin": Point(0.2, 1, 1),
        "beaten": Point(0.1, 2, float("inf")),
        "exact": Point(0.5, 4, 4),
        "bounded": Point(0.9, 3, 5),
    }
    assert list(frontier(placed).values()) == ["yes", "yes", "no", "perhaps", "yes"]


@given(st.lists(st.integers(-3, 3) | st.integers(-999, 999), min_size=6, max_size=22))
def test_the_sign_flip_test_agrees_with_listing_every_subset(hundredths):
    values = np.array(hundredths) / 100
    sums = subset_sums(np.array(hundredths, float))
    sizes = subset_sums(np.ones(len(values)))
    means = np.sort(sums[1:] / np.maximum(sizes[1:], 1)) / 100
    rank = len(sums) // 40
    paired = stats.sign_flip(values)
    assert paired.p == np.mean(abs(sum(hundredths) - 2 * sums) >= abs(sum(hundredths)))
    expected = (means[rank - 1], means[-rank])
    assert paired.interval == (None if expected[0] == expected[1] else pytest.approx(expected))


@pytest.fixture
def wide_report(stage, tmp_path_factory):
    played = {}
    for row, model in enumerate(["a_very_long_model_name_" * 2, "short"]):
        for column, memory in enumerate(["window", "state", "facts"]):
            played[f"{model}/{memory}"] = stage.trial(20 + 30 * column + 5 * row)
    return page.write(tmp_path_factory.mktemp("wide"), staged_grid(stage, played))


@pytest.mark.slow
@pytest.mark.figures
def test_on_a_phone_what_scrolls_says_so_and_takes_the_keyboard(wide_report, browser):
    tab = browser.new_page(viewport={"width": 390, "height": 800})
    tab.goto(wide_report.page.as_uri())
    tab.keyboard.press("Tab")
    tab.keyboard.press("ArrowRight")
    expect(tab.locator(".scroll:focus")).not_to_have_js_property("scrollLeft", 0)
    assert tab.evaluate("document.documentElement.scrollWidth") <= 390
    boxes = tab.locator(".scroll:not(details *)").evaluate_all(
        "all => all.map(s => [s.scrollWidth > s.clientWidth, s.firstChild.offsetHeight > 0])"
    )
    assert {tuple(box) for box in boxes} == {(True, True), (False, False)}


@pytest.mark.slow
@pytest.mark.figures
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_opening_compiles_and_fits_the_page(wide_report):
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(command, cwd=wide_report.page.parent, capture_output=True, timeout=60)
    assert done.returncode == 0 and b"Float too large" not in done.stdout
