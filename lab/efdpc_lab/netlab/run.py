"""Takes a whole scenario through its stages: plan the trials, measure them, write the folder."""

import platform
from importlib.metadata import version
from pathlib import Path

from efdpc.local.fork_server import usable_cores
from efdpc.progress import Progress
from efdpc.results import check_writable, staged
from efdpc_common.errors import Failure, InputError
from efdpc_lab.netlab.calibration import check_proxy
from efdpc_lab.netlab.fits import fit_round_trips
from efdpc_lab.netlab.jobs import check_jobs
from efdpc_lab.netlab.report import write_report
from efdpc_lab.netlab.results import Heading, Measurement, ProxyCheck, Results, Traffic
from efdpc_lab.netlab.runner import TrialRunner, start_runner
from efdpc_lab.netlab.scenario import Scenario
from efdpc_lab.netlab.sites import Sites
from efdpc_lab.netlab.timeline import Span
from efdpc_lab.netlab.trials import Trial, plan_trials, running_order


class ScenarioRun:
    """One run of a scenario. Making it checks every trial, but starts no process.

    It keeps each result as it comes, so `write` can save those even if `run` is interrupted.
    """

    def __init__(self, scenario: Scenario, text: str, sites: Sites) -> None:
        """`text` is the scenario's file, which the results quote."""
        self._scenario = scenario
        self._text = text
        self._sites = sites
        self.trials = plan_trials(scenario, sites.count, sites.scale)
        check_jobs(self.trials, sites)
        #: The results so far, in the order in which the trials ran.
        self.measured: list[Measurement] = []
        self._proxy_checks: tuple[ProxyCheck, ...] = ()
        self._timeline: list[Span] = []
        self._traffic: list[Traffic] = []

    async def run(self, progress: Progress) -> None:
        """Measure every trial, on one federation for each size that the trials need."""
        progress.begin("proxy check")
        self._proxy_checks = await check_proxy()
        for (clients, shufflers), trials in running_order(self.trials).items():
            progress.begin("start", f"{clients} clients, {shufflers} shufflers")
            async with start_runner(self._sites, clients, shufflers) as runner:
                for trial in trials:
                    await self._measure(runner, trial, progress)

    async def _measure(self, runner: TrialRunner, trial: Trial, progress: Progress) -> None:
        name = trial.experiment.name
        done, total = len(self.measured), len(self.trials)
        progress.begin(name, f"trial {done + 1} of {total}")
        progress.advance(name, done / total)
        try:
            measurement, timeline, traffic = await runner.measure(trial)
        except InputError as error:
            raise error.add_prefix(t'experiment "{name}": ') from None
        except Failure as error:
            raise Failure(error.code, f'experiment "{name}": {error}') from None
        self.measured.append(measurement)
        self._timeline += timeline
        self._traffic += traffic

    def write(self, out: Path) -> Results:
        """Write what has been measured so far into the folder `out`, and return it."""
        results = self._results()
        with staged(out) as stage:
            results.write(stage)
            write_report(stage / "report.html", results)
        return results

    def _results(self) -> Results:
        rows = sorted(self.measured, key=lambda row: row.trial)
        begun = {row.experiment for row in rows}
        headings = tuple(
            Heading(name=experiment.name, about=experiment.about, swept=experiment.swept)
            for experiment in self._scenario.experiments
            if experiment.name in begun
        )
        return Results(
            title=self._scenario.title,
            about=self._scenario.about,
            scenario=self._text,
            data=self._sites.description,
            machine=f"efdpc {version('efdpc')}, gRPC {version('grpcio')}, "
            f"{platform.system()} {platform.machine()}",
            cores=usable_cores(),
            planned=len(self.trials),
            proxy=self._proxy_checks,
            experiments=headings,
            fits=tuple(fit for heading in headings for fit in fit_round_trips(heading, rows)),
            results=tuple(rows),
            timeline=tuple(sorted(self._timeline, key=lambda span: span.trial)),
            links=tuple(sorted(self._traffic, key=lambda traffic: traffic.trial)),
        )


def check_out(out: Path) -> None:
    """Refuse an output folder in which netlab would replace files that it did not write itself."""
    check_writable(out)
    if (out / "netlab.json").exists():
        return
    for name in ("report.html", "results.csv", "timeline.csv", "links.csv"):
        if (out / name).exists():
            raise InputError(
                "output_of_other_task",
                t"{out / name} is not netlab's, and would be lost. Give another --out.",
            )
