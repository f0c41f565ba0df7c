"""Many pairs side by side against one, with a server that takes a second a call."""

from pathlib import Path

from benchmarks.speed.decision import recorded_replies
from benchmarks.speed.harness import Server, timed, write_study


def many_pairs_against_one(scratch: Path) -> None:
    replies = [
        reply | {"completed_milestones": []} for reply in recorded_replies(scratch, "facts", 1, 30)
    ]
    with Server(replies, delay=1) as server:
        (one, _), (many, memory) = (
            timed(
                "run",
                write_study(scratch / f"{n}", server.model, ["facts"] * 2, n, 15),
                "--jobs",
                n,
                memory=True,
            )
            for n in (1, 32)
        )
    assert len(server.arrivals) == 33 * 30
    print(
        f"1 pair: {one:.1f} s. 32 pairs: {many:.1f} s, {many / one:.2f} times, in {memory:.0f} MB."
    )
