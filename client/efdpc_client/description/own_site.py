"""What a site keeps of a `describe` job: how its own columns differ from the other sites'.

It follows from what the site sent and from the totals, so nothing more leaves the site. This is how
a column in the wrong unit is caught: nobody else can see which site it comes from. Of a `profile`
job, a site keeps its own count of rows in each cluster.
"""

from collections.abc import Iterator
from math import sqrt
from pathlib import Path
from typing import NamedTuple

from efdpc_client.queries.histograms import read_overall
from efdpc_client.queries.request import JobMemory
from efdpc_client.queries.result_keeper import ResultKeeper
from efdpc_client.site import Watch
from efdpc_client.tables.small_csv import write_csv
from efdpc_common.diagnostics import Diagnostic, Sensitive
from efdpc_common.tasks.description.from_moments import standardised_difference
from efdpc_common.tasks.description.job import DescribeJob, ProfileJob

OWN_SITE_FILE = "this-site.csv"
#: A column gets a note if its mean lies more than this many standard deviations from the others',
_FAR_MEAN = 1.5
#: or if its spread is over this many times theirs, or theirs its. Pounds for kilograms give 2.2.
_FAR_SPREAD = 2
#: Spreads are compared only if both sides have this many values, since few give any ratio by
#: chance.
_LEAST_FOR_SPREAD = 30
#: The others' moments come from a subtraction. A variance under this share of the overall one is
#: only its rounding.
_ROUNDING = 1e-12


class _Side(NamedTuple):
    """One column, at this site or at all the others together."""

    cells: int
    mean: float | None = None
    sd: float | None = None

    @classmethod
    def of(cls, count: int, mean: float, scatter: float) -> _Side:
        """The `scatter` is the sum of the squared distances to the mean."""
        if count < 2:
            return cls(count, mean if count else None)
        return cls(count, mean, sqrt(scatter / (count - 1)))


class DescribeKeeper(ResultKeeper[DescribeJob]):
    def keep(self, broadcast: bytes, memory: JobMemory, folder: Path, watch: Watch) -> None:
        if memory.own_moments is None:  # The site is not in the totals.
            return
        columns = self.job.columns
        labels = [
            (feature, value)
            for feature in columns.features
            for value in columns.categories.get(feature, ("",))
        ]
        lines = []
        sides = self._sides(broadcast, memory)
        for (feature, value), (own, others) in zip(labels, sides, strict=True):
            difference = _difference(own, others)
            stands_out = _stands_out(own, others, is_share=bool(value))
            lines.append([feature, value, *own, *others, difference, int(stands_out)])
            if stands_out:
                self.site.observer.note(self.site.data, _note(feature, value, own, others))
        header = [
            "column",
            "value",
            "count",
            "mean",
            "sd",
            "others_count",
            "others_mean",
            "others_sd",
        ]
        folder.mkdir(parents=True, exist_ok=True)
        write_csv(folder / OWN_SITE_FILE, [*header, "difference", "stands_out"], lines)

    def _sides(self, broadcast: bytes, memory: JobMemory) -> Iterator[tuple[_Side, _Side]]:
        """Yield each column at this site, and at the others."""
        assert memory.own_moments is not None
        overall = read_overall(self.job, broadcast, self.job.columns)
        for j, (own_count, mean, variance) in enumerate(memory.own_moments.T.tolist()):
            count, total = int(own_count), int(overall.count[j])
            own = _Side.of(count, mean, count * variance)
            others = total - count
            if others <= 0:
                yield own, _Side(0)
                continue
            # This undoes the rule for joining two sets of moments.
            lead = (mean - float(overall.mean[j])) * total / others
            all_scatter = total * float(overall.sd[j]) ** 2
            scatter = all_scatter - count * variance - lead**2 * count * others / total
            scatter = scatter if scatter > _ROUNDING * all_scatter else 0
            yield own, _Side.of(others, mean - lead, scatter)


class ProfileKeeper(ResultKeeper[ProfileJob]):
    def keep(self, broadcast: bytes, memory: JobMemory, folder: Path, watch: Watch) -> None:
        if memory.own_sizes:
            folder.mkdir(parents=True, exist_ok=True)
            lines = zip(self.job.clusters, memory.own_sizes, strict=True)
            write_csv(folder / OWN_SITE_FILE, ["cluster", "rows"], lines)


def _difference(own: _Side, others: _Side) -> float | None:
    if own.mean is None or own.sd is None or others.mean is None or others.sd is None:
        return None
    return standardised_difference(own.mean, own.sd, others.mean, others.sd)


def _stands_out(own: _Side, others: _Side, *, is_share: bool) -> bool:
    if own.sd is None or others.sd is None:
        return own.cells == 0 and others.cells > 0
    difference = _difference(own, others)
    if difference is None or abs(difference) > _FAR_MEAN:
        return True
    if is_share or min(own.cells, others.cells) < _LEAST_FOR_SPREAD:
        return False
    return max(own.sd, others.sd) > _FAR_SPREAD * min(own.sd, others.sd)


def _note(feature: str, value: str, own: _Side, others: _Side) -> Diagnostic:
    if own.cells == 0:
        detail = "has no values in the totals here, unlike elsewhere."
    elif value:
        shares = f"{own.mean:.0%} of the rows here, and in {others.mean:.0%} at the other sites"
        detail = f'is "{value}" in {shares}. Check its coding.'
    else:
        detail = (
            f"has mean {own.mean:.4g} and SD {own.sd:.3g} here, but {others.mean:.4g} and "
            f"{others.sd:.3g} at the other sites. Its unit or its codes may differ, here or at one "
            "of them."
        )
    placeholder = f"differs from the other sites'. {OWN_SITE_FILE} has the figures."
    return Diagnostic("site_differs", t'"{feature}" {Sensitive(detail, placeholder)}')
