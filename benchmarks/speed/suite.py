"""The standard suite, from `init` to its report, as a user runs it."""

from pathlib import Path

from benchmarks.speed.harness import Figure, heading, row, timed

MEMORIES = ("window", "facts", "retrieval")


def the_standard_suite(scratch: Path) -> list[Figure]:
    """No check is skipped, and every command chooses its own number of jobs."""
    root = scratch / "standard"
    choices = ["--suite", "standard", "--model", "scripted:reader"]
    for memory in MEMORIES:
        choices += ["--memory", memory]
    seconds = {"`init`": timed("init", root, *choices).seconds}
    for command in ("run", "verify", "report"):
        seconds[f"`{command}`"] = timed(command, root).seconds
    trials = len(list(root.glob("*/trials/*")))
    heading("Trials", *(f"{command}, s" for command in seconds))
    row(str(trials), *seconds.values())
    name = "The standard suite with `reader` and three memories: run, verified and reported"
    return [Figure(name, sum(seconds.values()), 300, "{:.0f} s")]
