"""Replies that an earlier study bought, kept so that the same requests are not bought again.

They wait in reuse/, which is no evidence: a reply that is used goes into the trace like any other.
"""

import json
import math
import shlex
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from parcelrun.errors import BadInput
from parcelrun.evidence.events import CallFinished, Digest, Json, Record, sha256
from parcelrun.evidence.plan import Plan, PlannedCondition, Slot
from parcelrun.evidence.study import MANIFEST, REUSE, TRIAL_ID, TRIALS, Study, is_frozen, is_suite
from parcelrun.evidence.trace import RAW, CallLog, RawLines, Trace
from parcelrun.manifest.model import BOOKKEEPING
from parcelrun.models.protocol import HelperRequest, Request, Response, with_new_ids
from parcelrun.models.registry import CATALOG

REPLIES = "replies.jsonl"
# Any other runs the user's code, which may have changed. Its calls to helper models are reused.
PROVIDERS = (*CATALOG, "scripted")


class Kept(Record):
    """A reply, and what it answered."""

    study_sha256: Digest  # of the study that bought it
    setting: Digest
    output_limit: int
    prompt_sha256: Digest
    enforce_schema: bool
    answer: CallFinished


KEPT = TypeAdapter(Kept)


@dataclass(frozen=True)
class Reused:
    """A kept reply, as if it had just come."""

    kept: Kept
    response: Response

    def settings(self, sent: Json) -> Json:
        """A model's settings for the record, with a schema that its server did not enforce."""
        return sent if self.kept.enforce_schema else sent | {"enforce_schema": False}


def may_reuse(plan: Plan) -> bool:
    """A fork and `design: same` measure how replies vary, so theirs must be new."""
    return plan.fork is None and plan.design != "same"


def command_to_copy(study: Study) -> str:
    """The command for a copy of a study, or of its suite, whose settings can be edited."""
    root = study.root.parent if is_suite(study.root.parent) else study.root
    command = f"parcelrun init NEW --from {shlex.quote(str(root))}"
    return f"{command} --reuse" if may_reuse(study.plan) else command


class _Models:
    """A condition's models whose replies can be reused. Null names the one that plays."""

    def __init__(self, plan: Plan, condition: PlannedCondition) -> None:
        self.settings: dict[str | None, Digest] = {}  # of all but a request that shapes a reply
        self.limits: dict[str | None, int] = {}  # of output tokens
        helpers = [(name, helper.model) for name, helper in condition.helpers.items()]
        for name, model in [(None, condition.model), *helpers]:
            if model.provider in PROVIDERS:
                own = model.model_dump(mode="json", exclude={*BOOKKEEPING, "max_output_tokens"})
                parts = [plan.trials.seed, plan.environment.scale, own, name or condition.prompt]
                self.settings[name] = sha256(json.dumps(parts, sort_keys=True).encode())
                self.limits[name] = model.max_output_tokens

    def could_give(self, kept: Kept) -> bool:
        """Whether a reply is one of theirs. A limit on output shapes only a reply that meets it."""
        answer = kept.answer
        if kept.setting != self.settings.get(answer.helper):
            return False
        limit = self.limits[answer.helper]
        is_within = answer.usage.output is not None and answer.usage.output < limit
        return limit == kept.output_limit or (is_within and answer.outcome != "truncated")

    def unused(self, folder: Path, past: CallLog) -> Iterator[Kept]:
        """The replies in a folder, in order, but for those that a trial has taken."""
        taken: Counter[str] = Counter()
        for call in past.all_calls:
            if call.started.reused and call.finished and call.finished.outcome != "unreachable":
                taken[call.started.prompt_sha256] += 1
        for kept in Trace(folder / REPLIES, KEPT).read():
            if taken[kept.prompt_sha256] and self.could_give(kept):
                taken[kept.prompt_sha256] -= 1
            else:
                yield kept


class Replies:
    """Those that one call log may reuse. Each is given out once, and none to a rerun."""

    def __init__(self, plan: Plan, past: CallLog) -> None:
        folder = past.folder.parent.with_name(REUSE) / past.folder.name
        self._raw = RawLines(folder)
        self._left: dict[str, deque[Kept]] = defaultdict(deque)  # by request
        name = TRIAL_ID.fullmatch(past.folder.name)
        if name and past.folder.parent.name == TRIALS and may_reuse(plan):
            models = _Models(plan, plan.condition(name["condition"]))
            for kept in filter(models.could_give, models.unused(folder, past)):
                self._left[kept.prompt_sha256].append(kept)

    def take(self, request: Request) -> Reused | None:
        """The next reply to this very request, good or bad, if there is one."""
        left = self._left.get(request.sha256)
        if not left:
            return None
        kept = left.popleft()
        answer = kept.answer
        found = self._raw.find(answer.raw_sha256) if answer.raw_sha256 else None
        line = json.loads(found or "{}")
        body = line.get("body")
        if isinstance(request, HelperRequest):
            if body is None:
                return None
            body = with_new_ids(body, line["request"], request.body)
        same = {"text", "outcome", "served_model", "response_id", "fingerprint", "service_tier"}
        response = Response(
            **answer.model_dump(include=same | {"off_price", "status"}),
            usage=answer.usage,
            cost=answer.cost.total if answer.cost.source == "reported" else None,
            error=answer.problem if answer.helper else None,  # the model's own is judged anew
            raw=body,
        )
        return Reused(kept, response)


def keep_replies(source: Path, root: Path) -> None:
    """Copy the replies of a study, or of each in a suite, into a new one. Raises BadInput."""
    folders = [source]
    if is_suite(source):
        if not is_suite(root):
            raise BadInput("To --reuse, give --from the suite's folder, or one of its studies.")
        folders = [path.parent for path in source.glob(f"*/{MANIFEST}")]
    for folder in filter(is_frozen, folders):
        _keep(Study(folder), root / folder.relative_to(source) / REUSE)
    if not any(root.glob(f"**/{REPLIES}")):
        raise BadInput("--from names nothing that has been run, so there is no reply to --reuse.")


def _keep(study: Study, target: Path) -> None:
    """Copy the replies of each trial's last attempt, and those that were kept for it in vain."""
    if not may_reuse(study.plan):
        raise BadInput("`design: same` measures how replies vary, so it cannot --reuse any.")
    latest = {}
    for pair in study.plan.schedule:
        for condition in study.plan.conditions:
            latest[Slot(pair, condition).id] = Slot(pair, condition)
    for slot in sorted(study.slots(), key=lambda slot: slot.rerun):
        latest[Slot(slot.pair, slot.condition).id] = slot
    for name, slot in latest.items():
        trial = study.trial(slot)
        models = _Models(study.plan, slot.condition)
        bought = []
        for call in trial.all_calls:
            started = call.started
            if call.answer and started.helper in models.settings:
                kept = Kept(
                    study_sha256=started.reused or study.sha256,
                    setting=models.settings[started.helper],
                    output_limit=models.limits[started.helper],
                    prompt_sha256=started.prompt_sha256,
                    enforce_schema=started.settings.get("enforce_schema") is not False,
                    answer=call.answer,
                )
                bought.append(kept)
        older = study.root / REUSE / name
        _write(target / name, {trial.folder: bought, older: models.unused(older, trial)})


def _write(folder: Path, parts: dict[Path, Iterable[Kept]]) -> None:
    """Store replies, which are listed by the folder that has their raw bodies."""
    folder.mkdir(parents=True)
    with closing(Trace(folder / REPLIES, KEPT)) as replies, (folder / RAW).open("wb") as raw:
        for origin, its_replies in parts.items():
            lines = RawLines(origin)
            for kept in its_replies:
                line = lines.find(kept.answer.raw_sha256) if kept.answer.raw_sha256 else None
                if line or not kept.answer.helper:  # a bundle has no helper's reply
                    raw.write(line or b"")
                    replies.append(kept)


def saving(root: Path, plan: Plan) -> str | None:
    """What the kept replies may take off the bill, in sentences. Null if none are kept."""
    if not ((root / REUSE).exists() and plan.schedule):
        return None
    if not may_reuse(plan):
        return "No reply will be reused, since `design: same` measures how replies vary."
    costs = []
    unmatched = []
    for condition in plan.conditions:
        models = _Models(plan, condition)
        fitting: list[Kept] = []
        for pair in plan.schedule:
            replies = Trace(root / REUSE / Slot(pair, condition).id / REPLIES, KEPT).read()
            fitting += filter(models.could_give, replies)
        costs += [kept.answer.cost.total or 0 for kept in fitting]
        if None in models.settings and all(kept.answer.helper for kept in fitting):
            unmatched.append(condition.id)
    text = (
        f"Up to {len(costs):,} replies, with a known cost of ${math.fsum(costs):,.4f}, can be "
        "reused: each only if its very request comes again."
    )
    if unmatched:
        text += (
            f" Every decision of {', '.join(unmatched)} is bought anew: none was kept for this id, "
            "prompt, model with these settings, seed and scale."
        )
    return text
