"""The detours of presses that belong to no study."""

from types import SimpleNamespace

from parcelrun.analysis.paths import find_detours


def detours_of(start, actions, region=None, first_step=0):
    befores = [start, *(action.reading for action in actions)]
    trial = SimpleNamespace(
        started=SimpleNamespace(region=region),
        first_step=first_step,
        actions=lambda: zip(range(len(actions)), befores, actions, strict=False),
    )
    return list(find_detours(trial))


def avoidable(start, actions, **how):
    return sum(detour.actions for detour in detours_of(start, actions, **how))
