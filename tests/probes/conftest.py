import shutil

import pytest
from probes.stages import errands_study
from support.studies import run


@pytest.fixture(scope="session")
def six_worlds(tmp_path_factory):
    """`reader` with each policy, on two errands a world. Do not change it."""
    return run(errands_study(tmp_path_factory.mktemp("six"), pairs=6)).root


@pytest.fixture(scope="session")
def _one_world(tmp_path_factory):
    return run(errands_study(tmp_path_factory.mktemp("one"), memories=["facts"])).root


@pytest.fixture
def world(_one_world, tmp_path):
    """One trial with two choices: eight questions."""
    return shutil.copytree(_one_world, tmp_path / "study")
