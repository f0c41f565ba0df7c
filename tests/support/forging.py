"""What a forger does to one trial, p01-facts."""

import hashlib
import json

import pytest

import parcelrun

TRACE = "trials/p01-facts/trace.jsonl"


def events(root):
    return [json.loads(line) for line in (root / TRACE).read_text().splitlines()]


def find(records, kind, step):
    return next(record for record in records if (record["event"], record["step"]) == (kind, step))


def rehash(root, records=None, trace=None):
    """What a careful forger does, following docs/publish-a-study.md."""
    if records:
        previous, lines = "", []
        for record in records:
            body = json.dumps({k: v for k, v in record.items() if k != "hash"}) + "\n"
            previous = hashlib.sha256((previous + body).encode()).hexdigest()
            lines.append(f'{{"hash":"{previous}",{body[1:]}')
        (root / (trace or TRACE)).write_text("".join(lines))
    names = [line[66:] for line in (root / "SHA256SUMS").read_text().splitlines()]
    sums = {
        n: hashlib.sha256((root / n).read_bytes()).hexdigest() for n in names if (root / n).exists()
    }
    (root / "SHA256SUMS").write_text(
        "".join(f"{digest}  {name}\n" for name, digest in sums.items())
    )


def complaint(root):
    with pytest.raises(parcelrun.CheckFailed) as error:
        parcelrun.verify_study(root)
    return str(error.value)
