"""What an analyst can do about the reasons for which sites decline a job."""

from collections.abc import Iterable

from efdpc_common.reasons import Reason

_ADVICE = {
    Reason.ROWS_ALREADY_RELEASED: (
        "Rows are clustered once. `efdpc fetch` with the earlier job's id gets its result, "
        "`efdpc recluster` cuts that another way, and `efdpc publish` sends it to the sites. "
        "`efdpc resume` gives a growing job more rounds."
    ),
    Reason.ROWS_IN_USE: (
        "Submit the job again once the other has ended. If both are clusterings, only one can have "
        "the rows: cancel the other first, or recluster its result."
    ),
    Reason.OTHER_CLIENTS: (
        "Jobs on the same rows need the same `clients` as the earlier job, and their sums need all "
        "of them, so neither job may set `min_clients`."
    ),
    Reason.OTHER_ROWS: (
        "If the site's table is as it was, use the earlier job's `features` and `missing`, so that "
        "the same rows are left out. If it has changed, its operator can restore it, or list the "
        "earlier job under `disregard` in its policy and restart its client."
    ),
    Reason.OTHER_HOLDOUT: (
        "Training again on the same rows needs the earlier job's `holdout` and, with one, its "
        "`seed`. To score a model that had no holdout, evaluate it on new rows."
    ),
    Reason.CLIENT_RESTORED: "The site's operator runs `efdpc check`, which says what to do.",
    Reason.BUDGET: (
        "A site's budget is for all time. Submit the job with a lower `epsilon`, or leave the site "
        "out of `clients`."
    ),
    Reason.UNUSUAL: (
        "Change what is unusual, or ask the site's operator to run `efdpc review` and "
        "`efdpc approve`. Then submit the same file again."
    ),
    Reason.POLICY: "A site's operator can change its policy.toml, and then restarts its client.",
}


def advice_for(codes: Iterable[Reason]) -> list[str]:
    """Return one piece of advice for each of these reasons that has any."""
    given = set(codes)
    return [advice for code, advice in _ADVICE.items() if code in given]
