import weakref

from support.labelling import STEPS

from parcelrun.evidence.study import Study
from parcelrun.labelling.packet import ShownTrial


def test_a_trial_is_read_only_as_far_as_asked_and_is_freed_without_the_collector(blind):
    study = Study(blind)
    shown = ShownTrial(study, study.find("p01-X"), blind=True)
    shown.step(3)
    assert len(shown.trial.decisions) == 4
    assert shown.step(STEPS - 1).memory
    trial = weakref.ref(shown.trial)
    del shown
    assert trial() is None
