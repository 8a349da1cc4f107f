"""Writes the audit's `report.html`. It is made from `audit.json` alone, so it can show no row."""

from pathlib import Path

from efdpc.report.page import write_page
from efdpc_lab.audit import charts
from efdpc_lab.audit.findings import Audit
from efdpc_lab.audit.subject import CONTROL_REPEATS
from efdpc_lab.audit.verdicts.outcomes import outcome


def write_report(path: Path, audit: Audit) -> None:
    if "epsilon" in audit.settings:
        write_page(
            path,
            "noisy_audit.html",
            package="efdpc_lab.audit",
            with_plotly=False,
            audit=audit,
            outcome=outcome,
            control_repeats=CONTROL_REPEATS,
        )
        return
    sweep = audit.answers["rows"].experiments["min_rows"]
    content = audit.answers["content"].experiments["content"]
    write_page(
        path,
        "audit.html",
        package="efdpc_lab.audit",
        audit=audit,
        outcome=outcome,
        control_repeats=CONTROL_REPEATS,
        trade_off=charts.quality_against_exposure(sweep, int(audit.settings["min_rows"])),
        # A question's chart is keyed as its answer is, and comes with a description in words.
        charts={
            "linking": (
                charts.linked_by_coalition(audit),
                "Peaks linked by each coalition, on both routes",
            ),
            "content": (
                charts.linked_against_skew(content),
                "Peaks linked by content, against the sites' skew",
            ),
            "rows": (charts.members_found(sweep), "Members found, against min_rows"),
        },
    )
