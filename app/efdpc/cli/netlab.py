"""`efdpc netlab`: what a job costs on a slow or broken network.

A scenario lists experiments, and each experiment is a series of trials. The lab runs the trials.
This module reads the command's arguments, and prints one table for each experiment.
"""

from pathlib import Path
from textwrap import wrap
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument

from efdpc.cli.options import (
    Category,
    HeaderRows,
    IdApart,
    Ignore,
    Missing,
    MissingChoice,
    MissingValue,
    OneHot,
    Out,
    Truth,
    columns_from_flags,
)
from efdpc.cli.text import count, in_units, say, say_table
from efdpc_common.errors import InputError

if TYPE_CHECKING:
    from efdpc_lab.netlab.results import Heading, Results
    from efdpc_lab.netlab.sites import Sites

#: Notes and reasons are wrapped at so many characters, since longer lines read badly.
_TEXT_WIDTH = 100


def netlab(
    out: Out,
    arguments: Annotated[
        list[Path] | None,
        Argument(
            metavar="[SCENARIO] [FILE...]",
            help="A .toml file, or one of latency (the default), presets, sweeps, round-trips, "
            "faults, noise and fedavg. Then one table for each site, or none for the demo's.",
        ),
    ] = None,
    id_column: IdApart = None,
    truth: Truth = None,
    ignore: Ignore = None,
    one_hot: OneHot = None,
    missing: Missing = MissingChoice.stop,
    missing_value: MissingValue = None,
    header_rows: HeaderRows = None,
    category: Category = None,
) -> None:
    """Time real jobs through slow and broken links. Packet loss is not modelled."""
    from efdpc_lab.netlab.scenario import DEFAULT, load_scenario

    files = list(arguments or ())
    # A scenario is a .toml file or a bare name, whereas a table has some other extension.
    names_a_scenario = bool(files) and files[0].suffix.lower() in (".toml", "")
    scenario_name = str(files.pop(0)) if names_a_scenario else DEFAULT
    scenario, text = load_scenario(scenario_name)

    # These are slow to import, so a mistake in the scenario is reported first.
    from efdpc.cli.signals import run_until_signal
    from efdpc.progress import Progress
    from efdpc_lab.netlab.run import ScenarioRun, check_out

    check_out(out)
    sites = _sites(
        files,
        out,
        missing,
        id_column=id_column,
        truth=truth,
        ignore=ignore,
        one_hot=one_hot,
        missing_value=missing_value,
        header_rows=header_rows,
        category=category,
    )
    study = ScenarioRun(scenario, text, sites)
    say(f"{scenario.title}: {count(len(study.trials), 'trial')} on {sites.description}.")
    try:
        with Progress() as progress:
            run_until_signal(study.run(progress))
    except BaseException:
        # Trials take long, so keep those that are done, even after Ctrl-C.
        if study.measured:
            study.write(out / "unfinished")
            say(f"Stopped after {count(len(study.measured), 'trial')}; see {out / 'unfinished'}.")
        raise
    results = study.write(out)
    _summarise(results, out)


def _sites(files: list[Path], out: Path, missing: MissingChoice, **flags: Any) -> Sites:
    """Read the rows that the trials will use: those of `files`, or the demo's if there are none."""
    from efdpc.local.tables import name_tables
    from efdpc_lab.netlab.sites import Sites

    if not files:
        if any(flags.values()) or missing != "stop":
            raise InputError(
                "column_flags_without_files",
                "Flags about columns need your own files. Name one for each site.",
            )
        return Sites.demo()
    for file in files:
        if file.suffix.lower() == ".toml":
            raise InputError("several_scenarios", t"{file}: give one scenario, before the tables.")
    name_tables(files, out)  # The names are not needed, but this refuses a file listed twice.
    columns = columns_from_flags(files, missing=missing, **flags)
    return Sites.read(files, columns, flags["truth"])


def _summarise(results: Results, out: Path) -> None:
    from efdpc_lab.netlab.points import CAVEAT, warnings

    for heading in results.experiments:
        _say_points(results, heading)
        _say_round_trips(results, heading)

    units = {"rtt_ms": "ms", "mbit_s": "Mbit/s"}
    checks = [
        f"{check.set:g} {units[check.setting]} gave {check.measured:.3g}" for check in results.proxy
    ]
    say("", f"Proxy check: {', '.join(checks)}.", CAVEAT)
    for note in warnings(results):
        say(*wrap(f"Note: {note}", _TEXT_WIDTH, subsequent_indent="      "))
    say("", f"Report:  {out / 'report.html'}")
    say(f"Figures: {out / 'results.csv'}, timeline.csv, links.csv and netlab.json")


def _say_points(results: Results, heading: Heading) -> None:
    """Print a line for each setting that an experiment tried, and the reason for each failure."""
    from efdpc_lab.netlab.points import points_of, scores_of

    points = points_of(results, heading)
    score_titles = scores_of(points)
    header = [heading.name, "Outcome", "Fastest", "Median", "Upload", "All links"]
    header += score_titles.values()
    table = []
    for point in points:
        line = [
            point.label,
            point.outcome,
            f"{point.fastest.seconds:.2f} s",
            f"{point.median('seconds'):.2f} s",
            in_units(point.fastest.upload_bytes),
            in_units(point.fastest.wire_bytes),
        ]
        line += [point.score(name) for name in score_titles]
        table.append(line)
    say("")
    say_table(header, table, left=2)
    for point in points:
        if point.failure:
            say(*wrap(point.failure, _TEXT_WIDTH, initial_indent="  ", subsequent_indent="    "))


def _say_round_trips(results: Results, heading: Heading) -> None:
    """Print how many round trips a job takes, if the experiment fitted its time to the latency."""
    from efdpc_lab.netlab.points import describe

    fits = [fit for fit in results.fits if fit.experiment == heading.name]
    if not fits:
        return
    table = []
    for fit in fits:
        error = "" if fit.error is None else f" ± {fit.error:.1f}"
        line = [
            describe(fit.settings) or heading.name,
            f"{fit.round_trips:.1f}{error}",
            f"{fit.per_round:.1f}",
            f"{fit.base_seconds:.2f} s",
            "–" if fit.r_squared is None else f"{fit.r_squared:.3f}",
        ]
        table.append(line)
    say("")
    say_table(["Round trips", "In a job", "Per round", "At 0 ms", "R²"], table)
