import gc
import shutil
import signal
import sys
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import HealthCheck, settings
from support.serving import chromium
from support.studies import write_study

import parcelrun
from parcelrun import processes
from parcelrun.memory.registry import BUILT_IN
from parcelrun.models.registry import HELPERS, MAKERS
from parcelrun.report import figures
from parcelrun.study import runner
from parcelrun.study.workers import LATE_IMPORTS

EXAMPLES = Path(__file__).parents[1] / "examples"
RENDER = figures.render
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would ignore Ctrl-C
settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    max_examples=60,
    database=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("quick")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "browser" in item.fixturenames:
            item.add_marker("slow")


def pytest_collection_finish():
    gc.freeze()  # or every full collection would walk all the collected tests


@pytest.fixture(scope="session", autouse=True)
def fork_server():
    """A fork server keeps the imports of its first study, so give it those of every test."""
    makers = [maker.partition(":")[0] for maker in (*MAKERS.values(), *HELPERS.values())]
    processes.warm_up(
        [
            "parcelrun.study.workers",
            "parcelrun.verify.study",
            "parcelrun.games.courier.game",
            *makers,
            *LATE_IMPORTS,
        ]
    )


@pytest.fixture(scope="session", autouse=True)
def blank_figures():
    """Rendering is slow, so reports lay their figures out but leave the files empty."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(figures, "render", lambda figure, kind: b"")
        yield


@pytest.fixture(autouse=True)
def real_figures(request, monkeypatch):
    if request.node.get_closest_marker("figures"):
        monkeypatch.setattr(figures, "render", RENDER)


@pytest.fixture(scope="session", autouse=True)
def shared_preflight():
    """A run with no dry run takes the checks of an earlier test with the same settings."""
    check_game = runner.check_game
    passed = {}

    def check_once(root, plan, rom, show, note, play_mission=True):
        played = [(each.id, each.memory, each.model.provider) for each in plan.conditions]
        is_ours = all(memory in BUILT_IN and ":" not in provider for _, memory, provider in played)
        if play_mission or plan.fork or plan.environment.game != "courier" or not is_ours:
            return check_game(root, plan, rom, show, note, play_mission)
        key = repr((plan.environment, plan.agent, plan.trials.seed, played))
        if key in passed:
            for check in passed[key]:
                show(check)
        else:
            passed[key] = check_game(root, plan, rom, show, note, play_mission)
        return passed[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runner, "check_game", check_once)
        yield


@pytest.fixture(autouse=True)
def forget_examples():
    """An example that one test has imported would shadow a later study's own copy."""
    yield
    for path in EXAMPLES.glob("*.py"):
        sys.modules.pop(path.stem, None)


@pytest.fixture(scope="session")
def finished(tmp_path_factory, worker_id):
    """Two whole pairs of `reader`, run and reported once for all tests. Do not change it."""
    base = tmp_path_factory.getbasetemp()
    root = (base if worker_id == "master" else base.parent) / "finished"
    with FileLock(f"{root}.lock"):
        if not root.exists():
            parcelrun.run_study(write_study(root, pairs=2, actions=300))
            parcelrun.report_study(root)
    return root


@pytest.fixture
def study_copy(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "study")


@pytest.fixture
def browser():
    with chromium() as launched:
        yield launched
