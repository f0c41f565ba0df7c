"""Studies and throwaway trials for these tests."""

from support.studies import write_study

from parcelrun.study import planning
from parcelrun.study.rehearsal import Rehearsal

SHORT = {"count": 2, "delays": [0, 1]}


def errands_study(root, errands=SHORT, **settings):
    environment = {"scenario": "errands", "errands": errands}
    return write_study(root, **{"actions": 60, "environment": environment} | settings)


def rehearsal(root):
    plan = planning.schedule(root, planning.outline(root))
    return Rehearsal(plan, planning.planned_rom(root, plan, plan.schedule[0]), None)
