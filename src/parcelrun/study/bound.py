"""Certifies the chance bound of `errands`: with no store, no choice's request holds a secret."""

from pathlib import Path

from parcelrun.analysis.tracing import BOUND, screens
from parcelrun.errors import CheckFailed
from parcelrun.evidence.plan import Check
from parcelrun.evidence.trial import Trial
from parcelrun.models.protocol import Request
from parcelrun.study.rehearsal import Rehearsal

PLAYERS = ("carrier", "reader")


def certify(root: Path, stage: Rehearsal) -> Check:
    """Plays the first pair's world once for each value that a secret can take."""
    manifest = stage.plan.manifest
    dials = manifest.environment.errands
    baseline = next((c for c in manifest.conditions if c.memory == "window"), None)
    if baseline is None:
        return _uncertified("every condition has a store")
    if dials.cue == "visible":
        return _uncertified("the cue is on the screen at each choice")
    siblings = [
        stage.sibling([(shift + errand) % dials.recipients for errand in range(dials.count)])
        for shift in range(dials.recipients)
    ]
    for player in PLAYERS:
        played = [
            world.play(player, baseline, stage.plan.scenario.max_actions) for world in siblings
        ]
        # A press that lands while the screen is changing could hide a night from the harness.
        if any(not seen.awaits_input for trial, _ in played for seen, _ in screens(trial)):
            return _uncertified("with this timing a press can come before the game is ready")
        first, *others = worlds = [_at_choices(trial, requests) for trial, requests in played]
        if any(len(world) < dials.count for world in worlds):
            return _uncertified(f"`{player}` does not see every choice with these settings")
        for secret, requests in first.items():
            if any(other[secret] != requests for other in others):
                raise CheckFailed(
                    f"{BOUND}: when `{player}` plays, the request at the choice of {secret} "
                    "changes with the secrets, so an agent with no store could beat chance. "
                    "Go back to the default timing, and report this as a bug."
                )
    detail = (
        f"with no store, the request at each of {dials.count} choices is byte-identical for all "
        f"{dials.recipients} secrets, even for a player that tries to carry them"
    )
    return Check(name=BOUND, passed=True, detail=detail)


def _uncertified(reason: str) -> Check:
    return Check(name=BOUND, passed=False, detail=f"not certified, since {reason}")


def _at_choices(trial: Trial, requests: list[Request]) -> dict[str, list[Request]]:
    """Every request that reached the model while a choice was open, pictures included."""
    choices = {decision.step: seen.choice for seen, decision in screens(trial)}
    asked: dict[str, list[Request]] = {}
    for call, request in zip(trial.calls, requests, strict=True):
        if choice := choices.get(call.started.step):
            asked.setdefault(choice.secret, []).append(request)
    return asked
