import pytest
from support.studies import run, write_study

from parcelrun.evidence.context import Steps

ERRANDS = {"scenario": "errands", "errands": {"count": 4, "held": 4, "delays": [0]}}


@pytest.fixture(scope="session")
def errands(tmp_path_factory):
    """A study in which `reader` heard four errands, and then got each right with `facts`."""
    root = tmp_path_factory.mktemp("errands")
    return run(write_study(root, memories=["facts"], actions=200, environment=ERRANDS))


@pytest.fixture(scope="session")
def choices(errands):
    """The step of each of its choices."""
    steps = Steps(errands.trial(errands.find("p01-facts")), errands.plan.agent)
    return [view.step for view in steps if view.seen.choice]
