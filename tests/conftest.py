import gc
import shutil

import pytest
from filelock import FileLock
from hypothesis import HealthCheck, settings
from support.serving import chromium
from support.studies import write_study

import parcelrun
from parcelrun import processes
from parcelrun.models.registry import HELPERS, MAKERS
from parcelrun.study.workers import LATE_IMPORTS

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    max_examples=60,
    database=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("quick")


def pytest_collection_finish():
    gc.freeze()  # or every full collection would walk all the collected tests


@pytest.fixture(scope="session", autouse=True)
def fork_server():
    """A fork server keeps the imports of its first study, so give it those of every test."""
    makers = [maker.partition(":")[0] for maker in (*MAKERS.values(), *HELPERS.values())]
    processes.warm_up(["parcelrun.study.workers", "parcelrun.verify.study", *makers, *LATE_IMPORTS])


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
