"""Measure what memory does for a visual agent. docs/reference.md describes this interface."""

from parcelrun.api import (
    abort_trial,
    animate_trial,
    check_study,
    export_study,
    fork_study,
    give_up_probes,
    init_study,
    probe_study,
    report_study,
    run_episode,
    run_study,
    unblind_study,
    verify_study,
)
from parcelrun.errors import BadInput, CheckFailed, Halted, ParcelrunError
from parcelrun.games.registry import offer_to_gymnasium
from parcelrun.version import VERSION as __version__

__all__ = [
    "BadInput",
    "CheckFailed",
    "Halted",
    "ParcelrunError",
    "__version__",
    "abort_trial",
    "animate_trial",
    "check_study",
    "export_study",
    "fork_study",
    "give_up_probes",
    "init_study",
    "probe_study",
    "report_study",
    "run_episode",
    "run_study",
    "unblind_study",
    "verify_study",
]

offer_to_gymnasium()
