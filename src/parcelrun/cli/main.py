"""The `parcelrun` command."""

from __future__ import annotations

import errno
import gc
import io
import json
import os
import signal
import sys
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TextIO

import typer
from typer import Argument, Option, Typer
from typer.core import TyperCommand

from parcelrun import api
from parcelrun.errors import BadInput, ParcelrunError, printable
from parcelrun.processes import on_hangup
from parcelrun.version import VERSION

# Arguments that several commands share.

app = Typer(
    help="Measure what memory does for a visual agent. Start with: parcelrun demo",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,  # plain help appears three times sooner
    pretty_exceptions_enable=False,  # its tracebacks could print a key
)

Folder = Annotated[Path, Argument(metavar="DIR", help="The study's folder.")]
FolderOrBundle = Annotated[Path, Argument(metavar="DIR", help="A study's folder, or a bundle.")]
Rom = Annotated[Path | None, Option(metavar="FILE", help="Your own ROM, bare or in a zip.")]
Save = Annotated[Path | None, Option(metavar="FILE", help="A .sav file to start from.")]
Jobs = Annotated[
    int | None,
    Option(min=1, metavar="N", help="Trials at once. Default: 4 pairs, or one a core if scripted."),
]
Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask before spending.")]
BaseUrl = Annotated[str | None, Option(metavar="URL", help="The server of --model.")]


# Lets a command outlive its terminal for long enough to record the calls in flight.


class _Output(io.FileIO):
    """Standard output or error. Once nobody reads it, a write is a hangup and not an error."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if error.errno not in (errno.EIO, errno.EPIPE):
                raise
        with io.FileIO(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), self.fileno())
        signal.raise_signal(signal.SIGHUP)
        return len(data)


def survive_dead_terminal() -> None:
    """Make a write to a closed terminal or pipe act as SIGHUP."""
    if os.name != "posix":
        return
    if sys.stdout is sys.__stdout__ and sys.stdout:
        sys.stdout = _reopened(sys.stdout)
    if sys.stderr is sys.__stderr__ and sys.stderr:
        sys.stderr = _reopened(sys.stderr)


def _reopened(stream: TextIO) -> TextIO:
    output = io.BufferedWriter(_Output(stream.fileno(), "w", closefd=False))
    return io.TextIOWrapper(output, stream.encoding, stream.errors, line_buffering=True)


# Commands that make and run studies.

DEMO_PAIRS = 8
# Each policy that needs no other library or model.
RANKED = (
    "window",
    "state",
    "facts",
    "summary",
    "history",
    "notes",
    "retrieval",
    "album",
    "context",
)
RANKING_PAIRS = 9  # the fewest that can show a difference among nine memories
MaxCost = Annotated[
    float | None,
    Option(
        metavar="DOLLARS",
        help="Pause before the whole study costs more. Default: the last cap, or else twice the "
        "top of the likely bill and at least 5.",
    ),
]


@app.command()
def demo(
    out: Annotated[Path | None, Option(metavar="DIR", help="Default: studies/demo.")] = None,
    scenario: Annotated[
        str | None,
        Option(metavar="NAME", help="parcel, errands, or season, which ranks every memory."),
    ] = None,
    model: Annotated[
        str | None,
        Option(metavar="PROVIDER:NAME", help="A real model; on errands, about 700 calls."),
    ] = None,
    base_url: BaseUrl = None,
    max_cost: MaxCost = None,
    yes: Yes = False,
) -> None:
    """Run, verify and report a small study. No ROM, no key."""
    from parcelrun.cli.display import Display, show_report, show_verified

    names = (Path("studies", f"demo-{n}" if n > 1 else "demo") for n in count(1))
    root = out or next(name for name in names if not name.exists())
    if model:  # each decision is paid for: two memories, and by default the shortest scenario
        scenario = scenario or "errands"
        api.init_study(root, scenario=scenario, models=[model], base_url=base_url, pairs=DEMO_PAIRS)
    elif scenario and scenario.lower() == "season":
        api.init_study(
            root, scenario="season", memories=RANKED, base_url=base_url, pairs=RANKING_PAIRS
        )
    else:
        api.init_study(root, scenario=scenario, base_url=base_url, pairs=DEMO_PAIRS)
    with Display(yes) as display:
        api.run_study(root, max_cost=max_cost, observer=display)
    show_verified(api.verify_study(root))
    show_report(api.report_study(root))


@app.command()
def init(
    folder: Folder,
    game: Annotated[
        str | None, Option(metavar="NAME", help="courier (the default), firered or rom.")
    ] = None,
    scenario: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="parcel (the default); errands or season on Courier; first-badge on FireRed.",
        ),
    ] = None,
    rom: Rom = None,
    save: Save = None,
    design: Annotated[
        str | None,
        Option(metavar="NAME", help="memory, models, grid, same or single. Default: what fits."),
    ] = None,
    model: Annotated[
        list[str] | None, Option(metavar="PROVIDER:NAME", help="Default: a scripted player.")
    ] = None,
    memory: Annotated[
        list[str] | None,
        Option(metavar="POLICY", help="Repeat this or --model to get every combination."),
    ] = None,
    base_url: BaseUrl = None,
    pairs: Annotated[
        int | None, Option(min=1, metavar="N", help="Planned pairs. Default: 12.")
    ] = None,
    source: Annotated[
        Path | None, Option("--from", metavar="PATH", help="Copy a manifest, study or bundle.")
    ] = None,
) -> None:
    """Write a commented manifest and prompt, and make the start."""
    from parcelrun.manifest.load import load
    from parcelrun.manifest.study import Manifest

    api.init_study(
        folder,
        game=game,
        scenario=scenario,
        design=design,
        models=model or [],
        memories=memory or [],
        base_url=base_url,
        pairs=pairs,
        rom=rom,
        save=save,
        source=source,
    )
    path = folder / "manifest.yaml"
    print(f"Wrote {path}. Read it, then: parcelrun check {folder}")
    if any(each.model.provider != "scripted" for each in load(path, Manifest).conditions):
        print(f"To try the model with a few real calls first: parcelrun check {folder} --live")


@app.command()
def check(
    folder: Folder,
    live: Annotated[
        bool, Option("--live", help="Also make a few real calls to each model. They are billed.")
    ] = False,
    yes: Yes = False,
) -> None:
    """Run the free preflight checks, and show the likely bill."""
    from parcelrun.cli.display import CheckDisplay

    api.check_study(folder, live=live, observer=CheckDisplay(yes))
    print(f"Ready. Next: parcelrun run {folder}")


@app.command()
def run(
    folder: Folder,
    jobs: Jobs = None,
    ray: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run the pairs on this Ray cluster.")
    ] = None,
    skip_dry_run: Annotated[
        bool, Option("--skip-dry-run", help="Go on without the walker; the report says so.")
    ] = False,
    max_cost: MaxCost = None,
    yes: Yes = False,
) -> None:
    """Freeze the study, then run it. The same command resumes."""
    from parcelrun.cli.display import Display

    with Display(yes) as display:
        api.run_study(
            folder,
            jobs=jobs,
            ray=ray,
            dry_run=not skip_dry_run,
            max_cost=max_cost,
            observer=display,
        )
    print(f"The study is complete. Next: parcelrun report {folder}")


@app.command()
def episode(
    manifest: Annotated[Path, Option(metavar="FILE", help="The game, agent and budget.")],
    model_config: Annotated[Path, Option(metavar="FILE", help="One model's settings.")],
    output: Annotated[Path, Option(metavar="DIR", help="A new folder, or one to resume.")],
    memory: Annotated[
        str | None, Option(metavar="POLICY", help="Default: that of the first condition.")
    ] = None,
    rom: Rom = None,
    save: Save = None,
    max_cost: MaxCost = None,
    yes: Yes = False,
) -> None:
    """Play one episode alone."""
    from parcelrun.cli.display import Display, show_report

    with Display(yes) as display:
        report = api.run_episode(
            manifest,
            model_config,
            output,
            memory=memory,
            rom=rom,
            save=save,
            max_cost=max_cost,
            observer=display,
        )
    show_report(report)


@app.command()
def abort(
    folder: Folder,
    trial: Annotated[str, Argument(metavar="TRIAL", help="Such as p03-facts.")],
    reason: Annotated[str, Option(metavar="TEXT", help="Shown in the report.")],
) -> None:
    """Give up an unfinished trial. The next run plays it again."""
    api.abort_trial(folder, trial, reason)
    print(f"{trial} ended as MANUAL_ABORT.")


# The command that forks a trial.


class _TakesOneSet(TyperCommand):
    """Refuses a second --set. Typer cannot repeat an option of two values, and keeps the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        names = [arg.partition("=")[0] for arg in args]
        if names.count("--set") > 1:
            raise BadInput(
                "--set can be given once. To set several entries, call "
                "parcelrun.fork_study(..., contents=...) from Python."
            )
        return super().parse_args(ctx, args)


@app.command(cls=_TakesOneSet)
def fork(
    folder: FolderOrBundle,
    trial: Annotated[str, Argument(metavar="TRIAL", help="Such as p01-facts.")],
    step: Annotated[int, Option(metavar="N", help="The first decision to make anew, from 0.")],
    out: Annotated[Path, Option(metavar="NEW", help="The new study's folder.")],
    pairs: Annotated[int | None, Option(metavar="K", help="Default: 12.")] = None,
    wipe: Annotated[bool, Option("--wipe", help="Empty the memory.")] = False,
    forget: Annotated[
        list[str] | None, Option(metavar="KEY", help="Remove an entry. May be repeated.")
    ] = None,
    new_entry: Annotated[
        tuple[str, str] | None,
        Option("--set", metavar="KEY JSON", help="Give an entry this content."),
    ] = None,
    model: Annotated[
        str | None, Option(metavar="PROVIDER:NAME", help="Let another model play on.")
    ] = None,
    base_url: BaseUrl = None,
    rom: Rom = None,
    save: Save = None,
) -> None:
    """Write a study that plays on from one step of a trial: intact against edited."""
    contents = {}
    if new_entry:
        key, text = new_entry
        try:
            contents[key] = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise BadInput(f"--set {key} takes a JSON object, and this is none: {error}.") from None
    api.fork_study(
        folder,
        trial,
        step=step,
        output=out,
        pairs=pairs,
        wipe=wipe,
        forget=forget or [],
        contents=contents,
        model=model,
        base_url=base_url,
        rom=rom,
        save=save,
    )
    print(f"Wrote {out}, a fork of {trial} at step {step}.\nNext: parcelrun run {out}")


# The command that asks logged decisions again.


@app.command()
def probe(
    folder: Folder,
    model: Annotated[
        str | None, Option(metavar="PROVIDER:NAME", help="Who answers. Default: who played.")
    ] = None,
    base_url: BaseUrl = None,
    model_config: Annotated[
        Path | None, Option(metavar="FILE", help="A model's settings, in place of --model.")
    ] = None,
    variant: Annotated[
        list[str] | None,
        Option(
            metavar="NAME", help="intact, removed, repaired, swapped, irrelevant. Default: all."
        ),
    ] = None,
    trial: Annotated[
        str | None, Option(metavar="NAME", help="Probe one decision of this trial, on any game.")
    ] = None,
    step: Annotated[int | None, Option(metavar="N", help="That decision, from 0.")] = None,
    entry: Annotated[
        str | None, Option(metavar="KEY", help="The entry to remove. Leave out for a list.")
    ] = None,
    replacement: Annotated[
        str | None, Option("--with", metavar="JSON", help="Also try the entry with these fields.")
    ] = None,
    samples: Annotated[
        int | None, Option(metavar="N", help="Of each question. Default: 1, or 20 with --trial.")
    ] = None,
    max_cost: Annotated[
        float | None, Option(metavar="DOLLARS", help="The cap for each probe set. Default: 5.")
    ] = None,
    jobs: Annotated[
        int | None, Option(metavar="N", help="Calls at once. Default: 4, or 1 without a server.")
    ] = None,
    give_up: Annotated[
        str | None, Option(metavar="SET", help="Close an unfinished set as it stands.")
    ] = None,
    yes: Yes = False,
) -> None:
    """Ask logged decisions again with edited memory. The same command resumes."""
    from parcelrun.cli.display import Display

    if give_up:
        api.give_up_probes(folder, give_up)
        print(f"{give_up} is closed. Its answers and spend stay in the report.")
        return
    try:
        fields = None if replacement is None else json.loads(replacement)
    except (ValueError, RecursionError):
        raise BadInput("""--with takes a JSON object, such as '{"object": "north"}'.""") from None
    with Display(yes) as display:
        sets = api.probe_study(
            folder,
            model=model,
            base_url=base_url,
            model_config=model_config,
            variants=variant or [],
            trial=trial,
            step=step,
            entry=entry,
            replacement=fields,
            samples=samples,
            max_cost=max_cost,
            jobs=jobs,
            observer=display,
            progress=_tenths,
        )
    from parcelrun.cli.display import console, show_table
    from parcelrun.report.questions import SCOPE, findings, tables

    for result in sets:
        for table in tables(result):
            show_table(table)
        console.print(printable(findings(result)))
    console.print(f"{SCOPE}\nNext: parcelrun report {folder}")


def _tenths(done: int, total: int) -> None:
    """Print the count at the first answer, and at each tenth of the way."""
    if done == 1 or done * 10 // total > (done - 1) * 10 // total:
        print(f"{done:,} of {total:,} answered", flush=True)


# Commands that read what was recorded.


@app.command()
def verify(
    study: FolderOrBundle,
    run: Annotated[str | None, Option(metavar="TRIAL", help="Replay only this trial.")] = None,
    rom: Rom = None,
) -> None:
    """Check every hash, prompt and cost, and replay the trials."""
    from parcelrun.cli.display import show_verified

    show_verified(api.verify_study(study, trial=run, rom=rom))


@app.command()
def report(
    studies: Annotated[
        list[Path],
        Argument(metavar="DIR...", help="A study's folder or a bundle; or several, to join them."),
    ],
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Default: DIR/report. Needed with several.")
    ] = None,
) -> None:
    """Write the HTML report, with its data, figures and tables."""
    from parcelrun.cli.display import show_report

    show_report(api.report_study(*studies, output=out))


@app.command()
def export(
    folder: Folder,
    out: Annotated[Path | None, Option(metavar="FILE", help="Default: DIR/bundle.zip.")] = None,
) -> None:
    """Write the publication bundle, and print the study hash to publish with it."""
    from parcelrun.evidence.study import Study

    print(f"Bundle: {api.export_study(folder, output=out)}")
    print(f"Study hash: {Study(folder).sha256}")
    print("Publish the hash with the bundle. Readers compare it with the one that `verify` prints.")


@app.command()
def animate(
    folder: Folder,
    trial: Annotated[str, Argument(metavar="TRIAL", help="Such as p01-facts.")],
    out: Annotated[Path | None, Option(metavar="FILE", help="Default: in DIR/report.")] = None,
) -> None:
    """Write one trial as an animated GIF."""
    print(f"Animation: {api.animate_trial(folder, trial, output=out)}")


@app.command()
def peek(
    state: Annotated[Path, Argument(metavar="STATE", help="A .ss0 to .ss9 or .state file.")],
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Read a FireRed save state from mGBA or RetroArch with the oracle."""
    from parcelrun.games.firered.game import peek

    reading = peek(state)
    lines = (f"{name:24}{json.dumps(value)}" for name, value in reading.items())
    print(json.dumps(reading) if as_json else "\n".join(lines))


# Commands that open a page, and those that finish the labelling.

if TYPE_CHECKING:
    from starlette.applications import Starlette


Port = Annotated[
    int, Option(min=0, max=65535, metavar="N", show_default=False, help="Default: a free one.")
]


@app.command()
def view(study: FolderOrBundle, port: Port = 0) -> None:
    """Watch the trials step by step, live or afterwards."""
    from parcelrun.evidence.bundle import opened
    from parcelrun.web.server import usual_port
    from parcelrun.web.viewer import viewer

    with opened(study) as root:
        _show(viewer(root, study), port or usual_port(study))


@app.command()
def annotate(
    study: Annotated[Path, Argument(metavar="DIR", help="A study's folder, or a packet.")],
    rater: Annotated[str | None, Option(metavar="NAME", help="Label as this rater.")] = None,
    packet: Annotated[
        Path | None, Option(metavar="FILE", help="Write a blind packet for a rater elsewhere.")
    ] = None,
    returned: Annotated[
        Path | None, Option("--import", metavar="FILE", help="Take in a rater's labels file.")
    ] = None,
    adjudicate: Annotated[
        bool, Option("--adjudicate", help="Rule on the raters' disagreements.")
    ] = False,
    port: Port = 0,
) -> None:
    """Label memory errors blind."""
    from parcelrun.evidence.study import Study
    from parcelrun.labelling.collect import (
        Archive,
        adjudicator_session,
        labelling,
        packet_session,
        rater_session,
    )
    from parcelrun.labelling.packet import StudyMaterial, write_packet

    jobs = [job for job in (rater or returned, packet, adjudicate) if job]
    if len(jobs) != 1:
        raise BadInput("Give one of --rater NAME, --packet FILE, --import FILE or --adjudicate.")
    if not study.exists():
        raise BadInput(f"There is no packet or study at {study}. Check the path.")
    if study.is_file() and (returned or not rater):
        raise BadInput(f"{study} is a file. A packet takes only --rater; the rest need the study.")
    if packet:
        archive = Archive(Study(study))
        write_packet(StudyMaterial(archive.study, archive.round), packet)
        print(f"Wrote {packet}. A rater opens it with: parcelrun annotate FILE --rater NAME")
    elif returned:
        name, count = Archive(Study(study)).import_labels(returned, rater)
        print(f"Imported {count} new {'label' if count == 1 else 'labels'} by {name}.")
    elif rater is None:
        _show(labelling(adjudicator_session(study)), port)
    elif study.is_file():
        remote = packet_session(study, rater)
        print(f"When you have finished, send back only this file: {remote.book.path}")
        _show(labelling(remote), port)
    else:
        _show(labelling(rater_session(study, rater)), port)


@app.command()
def unblind(folder: Folder) -> None:
    """Freeze the labels for good, name the conditions, and write the report."""
    from parcelrun.cli.display import show_report

    show_report(api.unblind_study(folder))


@app.command()
def play(
    folder: Annotated[
        Path | None, Argument(metavar="[DIR]", help="A study. Default: a new Courier world.")
    ] = None,
    port: Port = 0,
) -> None:
    """Play the game yourself, or save a start for your own ROM."""
    from parcelrun.web.play import PlaySession, player

    with PlaySession(folder) as session:
        _show(player(session), port)


def _show(page: Starlette, port: int) -> None:
    """Serve a site until Ctrl-C, and open it in a browser if this is a terminal."""
    import threading
    import webbrowser

    from parcelrun.web.server import serve

    def announce(url: str) -> None:
        print(f"Open {url} (Ctrl-C stops the server)", flush=True)
        if sys.stdin.isatty() and sys.stdout.isatty():
            # Some browsers do not return until the page has loaded.
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()

    _keep_responsive()
    serve(page, port, announce)


def _keep_responsive() -> None:
    """Tune this process, which does nothing but serve, so that a long trial stalls no step."""
    # A timeline is worked out on a thread, and a step should not wait long for its turn.
    sys.setswitchinterval(0.0005)
    # A full collection scans every record that has been read, and they hold no cycles.
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, 10_000)


# The `parcelrun` command.


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"parcelrun {VERSION}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    pass


def _press_ctrl_c(_name: str) -> None:
    """Do whatever Ctrl-C would do now, even in a background job, which ignores the key."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler):
        raise KeyboardInterrupt
    handler(signal.SIGINT, None)


def main() -> None:
    """Run a command. An expected failure becomes one message and an exit status."""
    survive_dead_terminal()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # results hold − and ×, which not all locales have
    try:
        with on_hangup(_press_ctrl_c):
            app()
    except (ParcelrunError, OSError) as error:
        print(f"parcelrun: {printable(str(error))}", file=sys.stderr)
        sys.exit(getattr(error, "exit_status", 1))
