"""The `parcelrun` command.

A command's parameters are named as those of its function in `api`, and are passed on by name.
Each command imports what it needs when it runs, so that `--help` is quick.
"""
# ruff: noqa: B008 - Typer reads an option from its parameter's default

import errno
import io
import json
import os
import signal
import sys
from itertools import count
from pathlib import Path
from typing import Annotated, Any, TextIO

from typer import Argument, Context, Exit, Option, Typer
from typer.core import TyperCommand

from parcelrun import api
from parcelrun.errors import BadInput, ParcelrunError, printable
from parcelrun.processes import on_hangup
from parcelrun.version import VERSION

DEMO_PAIRS = 8
DEMO_MEMORIES = ("window", "history", "notes")  # none, the last few days, and the whole map
RANKING_PAIRS = 9  # the fewest that can show a difference among nine memories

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
Trial = Annotated[str, Argument(metavar="TRIAL", help="Such as p01-facts.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask before spending.")]
BaseUrl = Annotated[str | None, Option(metavar="URL", help="The server of --model.")]
MaxCost = Annotated[
    float | None,
    Option(
        metavar="DOLLARS",
        help="Pause before the whole study costs more. Default: the last cap, or else twice the "
        "top of the likely bill and at least 5.",
    ),
]
Port = Annotated[
    int,
    Option(
        min=0, max=65535, metavar="N", show_default=False, help="Default: its usual one, if free."
    ),
]


def option(
    metavar: str, help: str, *flags: str, required: bool = False, min: int | None = None
) -> Any:
    """An option that takes a value. Without `flags`, it is named after its parameter."""
    return Option(... if required else None, *flags, metavar=metavar, help=help, min=min)


def _api_arguments(ctx: Context, *but: str) -> dict[str, Any]:
    """The parameters that were given, but for those that only the command itself uses."""
    given = ctx.params.items()
    return {name: value for name, value in given if value is not None and name not in but}


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"parcelrun {VERSION}")
        raise Exit


@app.callback()
def _before_any_command(
    version: bool = Option(False, "--version", callback=_show_version, help="Show the version."),
) -> None:
    pass


@app.command()
def demo(
    out: Path | None = option("DIR", "Default: studies/demo."),
    scenario: str | None = option("NAME", "rounds (the default), parcel, errands or season."),
    model: str | None = option("PROVIDER:NAME", "A real model; on errands, about 700 calls."),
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
        from parcelrun.memory.registry import BUILT_IN

        ranked = [name for name, memory in BUILT_IN.items() if not memory.libraries]
        api.init_study(
            root, scenario="season", memories=ranked, base_url=base_url, pairs=RANKING_PAIRS
        )
    elif (scenario or "rounds").lower() == "rounds":
        api.init_study(
            root, scenario="rounds", memories=DEMO_MEMORIES, base_url=base_url, pairs=DEMO_PAIRS
        )
    else:
        api.init_study(root, scenario=scenario, base_url=base_url, pairs=DEMO_PAIRS)
    with Display(yes) as display:
        api.run_study(root, max_cost=max_cost, observer=display)
    show_verified(api.verify_study(root))
    show_report(api.report_study(root))


@app.command()
def init(
    ctx: Context,
    folder: Folder,
    game: str | None = option(
        "NAME", "courier (the default), firered, rom, or your own module:Class."
    ),
    scenario: str | None = option(
        "NAME",
        "parcel (the default); rounds, errands or season on Courier; first-badge on FireRed.",
    ),
    rom: Rom = None,
    save: Save = None,
    design: str | None = option(
        "NAME", "memory, models, grid, same or single. Default: what fits."
    ),
    models: list[str] | None = option("PROVIDER:NAME", "Default: a scripted player.", "--model"),
    memories: list[str] | None = option(
        "MEMORY", "Repeat this or --model to get every combination.", "--memory"
    ),
    base_url: BaseUrl = None,
    pairs: int | None = option("N", "Planned pairs. Default: 12.", min=1),
    source: Path | None = option("PATH", "Copy a manifest, study or bundle.", "--from"),
    suite: str | None = option("NAME", "standard: the named benchmark, standard@1."),
    sweep: str | None = option("SETTING=V1,V2", "A suite with a study for each value."),
    reuse: bool = Option(False, "--reuse", help="Do not buy again the replies that --from has."),
) -> None:
    """Write a commented manifest and prompt, and make the start."""
    from parcelrun.manifest.load import load
    from parcelrun.manifest.study import Manifest
    from parcelrun.study.create import edited_plugins

    path = api.init_study(**_api_arguments(ctx)) / "manifest.yaml"
    if source and (edited := edited_plugins(source, folder)):
        print(f"Copied {', '.join(edited)} as edited since {source} was frozen.")
    print(f"Wrote {path}. Read it, then: parcelrun check {folder}")
    if any(each.model.provider != "scripted" for each in load(path, Manifest).conditions):
        print(f"To try the model with a few real calls first: parcelrun check {folder} --live")


@app.command()
def check(
    folder: Folder,
    live: bool = Option(
        False, "--live", help="Also make a few real calls to each model. They are billed."
    ),
    max_cost: float | None = option("DOLLARS", "Say how many pairs this buys. It sets no cap."),
    yes: Yes = False,
) -> None:
    """Run the free preflight checks, and show the likely bill."""
    from parcelrun.cli.display import CheckDisplay
    from parcelrun.study.runner import NO_ROM

    checks = api.check_study(folder, live=live, max_cost=max_cost, observer=CheckDisplay(yes))
    if any(each.name == NO_ROM for each in checks):
        print("Priced only. Once you have named your ROM, check again.")
    else:
        print(f"Ready. Next: parcelrun run {folder}")


@app.command()
def run(
    ctx: Context,
    folder: Folder,
    jobs: int | None = option(
        "N", "Trials at once. Default: 4 pairs, or one a core if scripted.", min=1
    ),
    ray: str | None = option("ADDRESS", "Run the pairs on this Ray cluster."),
    skip_dry_run: bool = Option(
        False, "--skip-dry-run", help="Go on without the walker; the report says so."
    ),
    max_cost: MaxCost = None,
    yes: Yes = False,
) -> None:
    """Freeze the study, then run it. The same command resumes."""
    from parcelrun.cli.display import Display
    from parcelrun.evidence.study import is_suite

    options = _api_arguments(ctx, "skip_dry_run", "yes")
    with Display(yes) as display:
        api.run_study(**options, dry_run=not skip_dry_run, observer=display)
    whole = "suite" if is_suite(folder) else "study"
    print(f"The {whole} is complete. Next: parcelrun report {folder}")


@app.command()
def episode(
    ctx: Context,
    manifest: Path = option("FILE", "The game, agent and budget.", required=True),
    model_config: Path = option("FILE", "One model's settings.", required=True),
    output: Path = option("DIR", "A new folder, or one to resume.", required=True),
    memory: str | None = option("MEMORY", "Default: that of the first condition."),
    rom: Rom = None,
    save: Save = None,
    max_cost: MaxCost = None,
    yes: Yes = False,
) -> None:
    """Play one episode alone."""
    from parcelrun.cli.display import Display, show_report

    with Display(yes) as display:
        report = api.run_episode(**_api_arguments(ctx, "yes"), observer=display)
    show_report(report)


@app.command()
def abort(
    folder: Folder,
    trial: Annotated[str, Argument(metavar="TRIAL", help="Such as p03-facts.")],
    reason: str = option("TEXT", "Shown in the report.", required=True),
) -> None:
    """Give up an unfinished trial. The next run plays it again."""
    api.abort_trial(folder, trial, reason)
    print(f"{trial} ended as MANUAL_ABORT.")


@app.command()
def probe(
    ctx: Context,
    folder: Folder,
    model: str | None = option("PROVIDER:NAME", "Who answers. Default: who played."),
    base_url: BaseUrl = None,
    model_config: Path | None = option("FILE", "A model's settings, in place of --model."),
    variants: list[str] | None = option(
        "NAME", "intact, removed, repaired, swapped, irrelevant. Default: all.", "--variant"
    ),
    trial: str | None = option("NAME", "Probe one decision of this trial, on any game."),
    step: int | None = option("N", "That decision, from 0."),
    entry: str | None = option("KEY", "The entry to remove. Leave out for a list."),
    fields: str | None = option("JSON", "Also try the entry with these fields.", "--with"),
    samples: int | None = option("N", "Of each question. Default: 1, or 20 with --trial."),
    max_cost: float | None = option("DOLLARS", "The cap for each probe set. Default: 5."),
    jobs: int | None = option("N", "Calls at once. Default: 4, or 1 without a server."),
    give_up: str | None = option("SET", "Close an unfinished set as it stands."),
    yes: Yes = False,
) -> None:
    """Ask logged decisions again with edited memory. The same command resumes."""
    from parcelrun.cli.display import Display, show_answered, show_probes

    if give_up:
        api.give_up_probes(folder, give_up)
        print(f"{give_up} is closed. Its answers and spend stay in the report.")
        return
    options = _api_arguments(ctx, "fields", "give_up", "yes")
    try:
        if fields is not None:
            options["replacement"] = json.loads(fields)
    except (ValueError, RecursionError):
        raise BadInput("""--with takes a JSON object, such as '{"object": "north"}'.""") from None
    with Display(yes) as display:
        sets = api.probe_study(**options, observer=display, progress=show_answered)
    show_probes(sets, folder)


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
    ctx: Context,
    study: FolderOrBundle,
    trial: Trial,
    step: int = option("N", "The first decision to make anew, from 0.", required=True),
    output: Path = option("NEW", "The new study's folder.", "--out", required=True),
    pairs: int | None = option("K", "Default: 12."),
    wipe: bool = Option(False, "--wipe", help="Empty the memory."),
    forget: list[str] | None = option("KEY", "Remove an entry. May be repeated."),
    new_entry: tuple[str, str] | None = option("KEY JSON", "Give an entry this content.", "--set"),
    model: str | None = option("PROVIDER:NAME", "Let another model play on."),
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
    api.fork_study(**_api_arguments(ctx, "new_entry"), contents=contents)
    print(f"Wrote {output}, a fork of {trial} at step {step}.\nNext: parcelrun run {output}")


@app.command()
def view(study: FolderOrBundle, port: Port = 0) -> None:
    """Watch the trials step by step, live or afterwards."""
    from parcelrun.evidence.bundle import opened
    from parcelrun.web.server import serve
    from parcelrun.web.viewer import viewer

    with opened(study) as root:
        serve(viewer(root, study), port)


@app.command()
def annotate(
    study: Annotated[Path, Argument(metavar="DIR", help="A study's folder, or a packet.")],
    rater: str | None = option("NAME", "Label as this rater."),
    packet: Path | None = option("FILE", "Write a blind packet for a rater elsewhere."),
    returned: Path | None = option("FILE", "Take in a rater's labels file.", "--import"),
    adjudicate: bool = Option(False, "--adjudicate", help="Rule on the raters' disagreements."),
    port: Port = 0,
) -> None:
    """Label memory errors blind."""
    from parcelrun.evidence.study import Study
    from parcelrun.labelling.collect import Archive, adjudicator_session, labelling, rater_session
    from parcelrun.labelling.packet import write_packet
    from parcelrun.web.server import serve

    if bool(rater or returned) + bool(packet) + adjudicate != 1:
        raise BadInput("Give one of --rater NAME, --packet FILE, --import FILE or --adjudicate.")
    if not study.exists():
        raise BadInput(f"There is no packet or study at {study}. Check the path.")
    if study.is_file() and (returned or not rater):
        raise BadInput(f"{study} is a file. A packet takes only --rater; the rest need the study.")
    if packet:
        write_packet(Archive(Study(study)).material, packet)
        print(f"Wrote {packet}. A rater opens it with: parcelrun annotate FILE --rater NAME")
    elif returned:
        name, count = Archive(Study(study)).import_labels(returned, rater)
        print(f"Imported {count} new {'label' if count == 1 else 'labels'} by {name}.")
    elif rater is None:
        serve(labelling(adjudicator_session(study)), port)
    else:
        session = rater_session(study, rater)
        if study.is_file():
            print(f"When you have finished, send back only this file: {session.book.path}")
        serve(labelling(session), port)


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
    from parcelrun.web.server import serve

    with PlaySession(folder) as session:
        serve(player(session), port)


@app.command()
def verify(
    study: FolderOrBundle,
    run: str | None = option("TRIAL", "Replay only this trial."),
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
    out: Path | None = option("DIR", "Default: DIR/report. Needed with several."),
) -> None:
    """Write the HTML report, with its data, figures and tables."""
    from parcelrun.cli.display import show_report

    show_report(api.report_study(*studies, output=out))


@app.command()
def export(
    folder: Folder,
    out: Path | None = option("FILE", "Default: DIR/bundle.zip."),
    allow: list[str] | None = option("WHAT", "Publish it even with local `paths` or `pictures`."),
) -> None:
    """Write the publication bundle, and print the study hash to publish with it."""
    from parcelrun.evidence.study import Study, is_suite
    from parcelrun.report.suite import FrozenSuite

    print(f"Bundle: {api.export_study(folder, output=out, allow=allow or ())}")
    exported = FrozenSuite(folder) if is_suite(folder) else Study(folder)
    print(f"Study hash: {exported.sha256}")
    print("Publish the hash with the bundle. Readers compare it with the one that `verify` prints.")


@app.command()
def animate(
    folder: Folder,
    trial: Trial,
    out: Path | None = option("FILE", "Default: in DIR/report."),
) -> None:
    """Write one trial as an animated GIF."""
    print(f"Animation: {api.animate_trial(folder, trial, output=out)}")


@app.command()
def peek(
    state: Annotated[Path, Argument(metavar="STATE", help="A .ss0 to .ss9 or .state file.")],
    as_json: bool = Option(False, "--json", help="Print one JSON object."),
) -> None:
    """Read a FireRed save state from mGBA or RetroArch with the oracle."""
    from parcelrun.games.firered.game import peek

    reading = peek(state)
    lines = (f"{name:24}{json.dumps(value)}" for name, value in reading.items())
    print(json.dumps(reading) if as_json else "\n".join(lines))


def main() -> None:
    """Run a command. An expected failure becomes one message and an exit status."""
    _survive_dead_terminal()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # results hold − and ×, which not all locales have
    try:
        with on_hangup(_press_ctrl_c):
            app()
    except (ParcelrunError, OSError) as error:
        print(f"parcelrun: {printable(str(error))}", file=sys.stderr)
        sys.exit(getattr(error, "exit_status", 1))


def _press_ctrl_c(_name: str) -> None:
    """Do whatever Ctrl-C would do now, even in a background job, which ignores the key."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler):
        raise KeyboardInterrupt
    handler(signal.SIGINT, None)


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


def _survive_dead_terminal() -> None:
    """Make a write to a closed terminal or pipe act as SIGHUP, so calls in flight are recorded."""
    if os.name != "posix":
        return
    if sys.stdout is sys.__stdout__ and sys.stdout:
        sys.stdout = _reopened(sys.stdout)
    if sys.stderr is sys.__stderr__ and sys.stderr:
        sys.stderr = _reopened(sys.stderr)


def _reopened(stream: TextIO) -> TextIO:
    output = io.BufferedWriter(_Output(stream.fileno(), "w", closefd=False))
    return io.TextIOWrapper(output, stream.encoding, stream.errors, line_buffering=True)
