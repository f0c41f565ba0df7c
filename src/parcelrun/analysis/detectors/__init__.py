"""Finds memory errors in a trace. docs/memory-errors.md gives each detector's rule."""

from collections.abc import Callable, Iterator

from parcelrun.analysis.detectors import claims
from parcelrun.analysis.detectors.course import Course, Lapse
from parcelrun.analysis.findings import Finding
from parcelrun.evidence.plan import Plan
from parcelrun.evidence.trial import Trial

DETECTORS: dict[str, Callable[[Course], Iterator[Lapse]]] = {
    "false_claim": claims.false_claims,
    "disowned_milestone": claims.disowned_milestones,
}


def detect(plan: Plan, trial: Trial, repeated: set[int]) -> list[Finding]:
    """In order of onset. `repeated` holds the actions of repeated routes."""
    course = Course(plan, trial, repeated)
    findings = [
        course.finding(name, lapse)
        for name, detector in DETECTORS.items()
        for lapse in detector(course)
    ]
    return sorted(findings, key=lambda finding: finding.start_step)
