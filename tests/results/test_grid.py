"""Every model under every memory: the manifest, the comparisons, and what opens the report."""

import itertools
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.reports import said, shown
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
from parcelrun.report.headline import Ranking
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
        (["reader", "random"], [], "models", ["reader", "random"]),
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
    assert said(results).claim == "“m/facts” got further than “m/window” and “n/facts”"


def test_the_table_defines_the_frontier_so_that_a_tie_in_score_fits(stage):
    def costing(dollars):
        trial = stage.trial()
        trial.measured.row.update(cost_lower=dollars, cost_upper=dollars)
        return [trial] * 6

    priced = {"cheap": costing(1), "dear": costing(2)}
    results = stage.results(priced)
    assert shown(results).column("overview", "Frontier") == ["yes", "no"]
    note = shown(stage.results(priced | {"unpriced": costing(None)})).tables["overview"].note
    assert note.endswith("it might change the frontier.")


def test_equal_gaps_get_an_interval_that_agrees_with_their_p(stage):
    slow = stage.trial(lost=[0] * 5)
    three = shown(stage.results({"a": [slow] * 8, "b": [stage.trial()] * 8, "c": [slow] * 8}))
    assert three.column("primary-differences", "Reading") == ["higher", "inconclusive"]
    lead, tie = three.column("primary-differences", "95% interval")
    assert lead.startswith("0.0") and tie.startswith("−0.3") and lead[-1] == tie[-1] == "†"


def test_a_grid_names_each_models_best_memory_and_keeps_one_colour_for_each(stage):
    steps = {"m/window": 20, "m/facts": None, "m/notes": 60, "n/window": 20, "n/facts": 60}
    played = {id: stage.trial(count) for id, count in (steps | {"n/notes": None}).items()}
    results = staged_grid(stage, played)
    grid = shown(results).tables["grid"]
    assert grid.shown[-1] == ["Best memory", "facts", "notes"]
    bold = [(row[0].value, n) for row in grid.cells[:-1] for n in (1, 2) if row[n].bold]
    assert bold == [("facts", 1), ("notes", 2)]
    assert said(results).claim.startswith(
        "“facts” scored highest with “m 模型 100% & $x$”, “notes”"
    )
    styles = Ranking(results, summarise(results)).styles
    assert len({(id[2:], style.colour) for id, style in styles.items()}) == 3
    assert len({(style.shape, style.colour) for style in styles.values()}) == 6


def test_a_grid_of_ties_marks_no_best(stage):
    ids = ["m/window", "m/facts", "n/window", "n/facts"]
    results = staged_grid(stage, dict.fromkeys(ids, stage.trial(60)))
    assert said(results).claim == "Inconclusive"
    assert not any(cell.bold for row in shown(results).tables["grid"].cells for cell in row)


def test_an_ablation_has_its_options_as_columns_and_an_effect_for_each(stage):
    short, whole = stage.trial(20), stage.trial()
    options = [{"k": k, "rerank": rerank} for k in (5, 20) for rerank in (False, True)]
    played = {f"c{n}": [whole if own["k"] == 20 else short] * 8 for n, own in enumerate(options)}
    results = stage.results(played)
    conditions = [
        condition.model_copy(update={"memory": "mine:Mine", "memory_options": own})
        for condition, own in zip(results.plan.conditions, options, strict=True)
    ]
    results = replace(results, plan=results.plan.model_copy(update={"conditions": conditions}))
    report = shown(results)
    assert report.column("overview", "k") == ["20", "20", "5", "5"]
    assert report.column("overview", "rerank") == ["false", "true"] * 2
    assert report.column("factors", "Change") == ["5 to 20", "false to true"]
    size, rerank = summarise(results).factors
    assert size.paired.mean == pytest.approx(whole["progress_area"] - short["progress_area"])
    assert (size.matches, size.p_adjusted, rerank.paired.mean) == (2, 2 / 128, 0)


def test_milestones_that_raters_judged_are_not_called_verified(stage):
    scenario = stage.study.plan.scenario
    rated = [each.model_copy(update={"when": None}) for each in scenario.milestones]
    scenario = scenario.model_copy(update={"milestones": rated})
    text = shown(stage.results({"a": [stage.trial()]}, scenario=scenario)).text
    assert "as raters judged it" in text and "erified" not in text


def test_a_possible_leak_is_in_the_first_sentence(tmp_path):
    errands = {"scenario": "errands", "errands": {"count": 4, "delays": [0]}}
    run(write_study(tmp_path, actions=20, environment=errands))
    honest = results(tmp_path)
    assert "leak" not in said(honest).headline
    window, facts = honest.trials
    leaky = replace(honest, trials=[replace(window, traced=facts.traced), facts])
    caveats = said(leaky).caveats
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
    if len(values) > stats.EXACT_PAIRS:
        return
    expected = (means[rank - 1], means[-rank])
    assert paired.interval == (None if expected[0] == expected[1] else pytest.approx(expected))


def test_a_gap_between_models_gives_no_credit_to_a_memory(stage):
    weak, strong = stage.trial(20), stage.trial(60)
    played = {"a/window": weak, "a/facts": weak, "b/window": strong, "b/facts": strong}
    staged = staged_grid(stage, played)
    lucky = replace(staged.trials[3], measured=stage.trial().measured)
    words = said(replace(staged, trials=[*staged.trials[:3], lucky, *staged.trials[4:]]))
    assert words.claim.startswith("“facts” scored highest with “b")
    assert words.caveats[0] == "no difference between memories is shown"


def test_no_control_character_reaches_the_page_or_the_result(stage, tmp_path):
    played = {"a\x1b[31m\u202e": [stage.trial(60)], "b": [stage.trial()]}
    report = page.write(tmp_path, stage.results(played))
    assert "31m" in report.result and (report.result + report.page.read_text()).isprintable()


@pytest.fixture
def wide_report(stage, tmp_path_factory):
    played = {}
    for row, model in enumerate(["a_very_long_model_name_" * 2, "short"]):
        for column, memory in enumerate(["window", "state", "facts"]):
            played[f"{model}/{memory}"] = stage.trial(20 + 30 * column + 5 * row)
    return page.write(tmp_path_factory.mktemp("wide"), staged_grid(stage, played))


@pytest.mark.figures
@pytest.mark.parametrize("width", [390, 1280])
def test_nothing_is_clipped(wide_report, browser, width):
    tab = browser.new_page(viewport={"width": width, "height": 800})
    tab.goto(wide_report.page.as_uri())
    tab.evaluate("document.body.style.fontFamily = 'DejaVu Sans'")
    tab.locator("details").evaluate_all("all => all.forEach(each => each.open = true)")
    assert tab.evaluate("document.documentElement.scrollWidth") <= width
    clipped = "all => all.filter(s => s.scrollWidth > s.clientWidth).map(s => s.ariaLabel)"
    assert tab.locator(".scroll").evaluate_all(clipped) == []


@pytest.mark.slow
@pytest.mark.figures
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_opening_compiles_and_fits_the_page(wide_report):
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(command, cwd=wide_report.page.parent, capture_output=True, timeout=60)
    assert done.returncode == 0 and b"Float too large" not in done.stdout
