"""Studies and throwaway trials for these tests."""

from support.studies import write_study

from parcelrun.study.dry_run import DryRun
from parcelrun.study.planning import draft_plan, planned_rom, scheduled

SHORT = {"count": 2, "delays": [0, 1]}


def errands_study(root, errands=SHORT, **settings):
    environment = {"scenario": "errands", "errands": errands}
    return write_study(root, **{"actions": 60, "environment": environment} | settings)


def rehearsal(root):
    plan = scheduled(root, draft_plan(root))
    return DryRun(plan, planned_rom(root, plan, plan.schedule[0]), None)
