"""The comparisons. Each runs the trials that it needs and returns a table."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.stats import spearmanr

from benchmarks.quality import clouds, real_tables
from benchmarks.quality.baselines import BASELINES
from benchmarks.quality.datasets import SUITE
from benchmarks.quality.generated import FAMILIES
from benchmarks.quality.trials import POOLED, PUBLISHED, Results, Trial
from efdpc_common.storage.arrays import Floats

#: The publication's ACC for eFDPC-P, eFDPC-G and the baselines, by data set, sites and α.
PUBLICATION = {
    ("aggregation", 3, 0.9): (92, 92, 85, 89, 88, 82, 79, 80),
    ("asymmetric", 3, 0.9): (96, 95, 80, 87, 94, 89, 77, 76),
    ("dermatology", 3, 0.9): (88, 88, 68, 79, 80, 74, 71, 66),
    ("heart", 3, 0.9): (78, 79, 76, 75, 71, 76, 73, 70),
    ("mnist", 5, 0.9): (52, 59, 55, 55, 45, 31, 38, 35),
    ("mnist", 10, 0.9): (51, 60, 54, 55, 47, 33, 36, 33),
    ("mnist", 10, 0.3): (49, 57, 54, 52, 48, 33, 38, 35),
    ("mnist", 10, 0.1): (48, 54, 53, 48, 48, 30, 38, 35),
}
_SMALL = ("iris", "wine")  # of 200 rows or fewer: too few for ten sites
#: A cluster counts as changed if it overlaps its best match in another draw by less than this.
_CHANGED = 0.8


@dataclass
class Table:
    title: str
    columns: list[str]
    #: Each cell holds one value for each seed; an empty one was not measured.
    rows: dict[str, list[Floats]]
    sweep: bool = False  # the rows are rising values of one setting
    decimals: int = 0  # of a cell that holds a single value

    def markdown(self) -> str:
        lines = [["", *self.columns], ["---"] * (len(self.columns) + 1)]
        lines += [
            [name, *(_cell(cell, self.decimals) for cell in cells)]
            for name, cells in self.rows.items()
        ]
        return f"### {self.title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _cell(values: Floats, decimals: int) -> str:
    if len(values) < 2:
        return f"{values[0]:.{decimals}f}" if len(values) else "–"
    return f"{values.mean():.1f} ± {values.std(ddof=1):.1f}"


@dataclass
class Bench:
    results: Results
    seeds: int  # for the headline figures
    few_seeds: int  # for sweeps, pooled peers and baselines on MNIST, which are slow

    def values(self, trial: Trial, measure: str = "ari", few: bool = False) -> Floats:
        seeds = self.few_seeds if few else self.seeds
        return np.array([scores[measure] for scores in self.results.scores(trial, seeds)])


def _with_means(rows: dict[str, list[Floats]], groups: dict[str, list[str]]) -> None:
    for title, names in groups.items():
        columns = zip(*(rows[name] for name in names), strict=True)
        rows[f"**{title}**"] = [np.mean([c for c in cells if len(c)], axis=0) for cells in columns]


def suite(bench: Bench) -> list[Table]:
    conditions: dict[str, dict[str, object]] = {
        "defaults": {},
        "auto k": {"method": "auto k"},
        "standard scaling": {"standard": True},
        "sorted by class": {"sort": True},
        "α = 0.1": {"alpha": 0.1},
        "10 sites": {"sites": 10},
    }
    headlines = ("defaults", "auto k")
    rows = {
        name: [
            np.zeros(0)
            if name in _SMALL and "sites" in changes
            else bench.values(Trial(name)._replace(**changes), few=condition not in headlines)
            for condition, changes in conditions.items()
        ]
        for name in SUITE
    }
    larger = [name for name in SUITE if name not in _SMALL]
    _with_means(rows, {"mean": SUITE, "mean, over 200 rows": larger})
    return [Table("The suite, standard ARI", list(conditions), rows)]


def mnist(bench: Bench) -> list[Table]:
    trials = {f"α = {alpha}": Trial("mnist", sites=10, alpha=alpha) for alpha in (0.9, 0.1)}
    trials["α = 0.9, standard scaling"] = Trial("mnist", sites=10, standard=True)
    trials["α = 0.9, plain z-scores"] = Trial("mnist", "z-scores", sites=10)
    trials["α = 0.9, auto k"] = Trial("mnist", "auto k", sites=10)
    measures = ["acc", "ari", "nmi"]
    rows = {
        name: [bench.values(trial, measure, few=name != "α = 0.9") for measure in measures]
        for name, trial in trials.items()
    }
    return [Table("MNIST, ten sites, standard scoring", ["ACC", "ARI", "NMI"], rows)]


def published(bench: Bench) -> list[Table]:
    methods = ["defaults", *PUBLISHED, *BASELINES]
    tables = []
    for suffix, scoring in ("_majority", "published"), ("", "standard"):
        for measure in "acc", "ari", "nmi":
            rows = {}
            for (data, sites, alpha), figures in PUBLICATION.items():
                name = f"{data}, {sites} sites, α = {alpha}"
                rows[name] = [
                    bench.values(
                        Trial(data, method, sites, alpha),
                        measure + suffix,
                        few=data == "mnist" and method not in PUBLISHED,
                    )
                    for method in methods
                ]
                if measure + suffix == "acc_majority":
                    rows[f"*{name}: as published*"] = [np.zeros(0), *np.array(figures)[:, None]]
            title = f"The publication's sets, {scoring} scoring, {measure.upper()}"
            tables.append(Table(title, methods, rows))
    return tables


def peers(bench: Bench) -> list[Table]:
    methods = ["defaults", *PUBLISHED, *BASELINES, *POOLED]
    rows = {
        name: [bench.values(Trial(name, method), few=True) for method in methods] for name in SUITE
    }
    _with_means(rows, {"mean": SUITE})
    columns = [f"{method} (pooled)" if method in POOLED else method for method in methods]
    return [Table("The suite beside peers, standard ARI", columns, rows)]


def generated(bench: Bench) -> list[Table]:
    methods = ["defaults", "auto k", "eFDPC-G", "k-FED", *POOLED]
    rows = {
        name: [bench.values(Trial(name, method), few=True) for method in methods]
        for name in FAMILIES
    }
    _with_means(rows, {"mean": list(FAMILIES)})
    columns = [f"{method} (pooled)" if method in POOLED else method for method in methods]
    return [Table("Generated problems, standard ARI", columns, rows)]


def disclosure(bench: Bench) -> list[Table]:
    floors = (1, 5, 10)  # a site may have as few as 10 rows
    rows = {
        f"peaks = {peaks}": [
            np.mean(
                [
                    bench.values(Trial(name, peaks=peaks, min_rows=floor), few=True)
                    for name in SUITE
                ],
                axis=0,
            )
            for floor in floors
        ]
        for peaks in (16, 32, 64, 128)
    }
    columns = [f"min_rows = {floor}" for floor in floors]
    title = "Quality against disclosure, mean standard ARI on the suite"
    return [Table(title, columns, rows, sweep=True)]


def real(bench: Bench) -> list[Table]:
    return _real_tables(bench, "Real tables", real_tables.TABLES)


def more(bench: Bench) -> list[Table]:
    return [
        *_real_tables(bench, "More tables, used in tuning", real_tables.MORE_TUNED),
        *_real_tables(bench, "More tables, held out", real_tables.HELD_OUT),
    ]


def _real_tables(bench: Bench, title: str, names: list[str]) -> list[Table]:
    measures = {
        "defaults": ("defaults", "ari"),
        "auto k": ("auto k", "ari"),
        "KMeans (pooled)": ("KMeans", "ari"),
        "steadiness": ("defaults", "steadiness"),
        "steadiness of KMeans": ("KMeans", "steadiness"),
    }
    rows = {}
    for name in names:
        cells = [bench.values(Trial(name, way), what, few=True) for way, what in measures.values()]
        rows[name] = [cell[~np.isnan(cell)] for cell in cells]  # A table may have no classes.
    _with_means(rows, {"mean": names})
    return [Table(f"{title}, standard ARI", list(measures), rows), _stability(bench, title, names)]


def _stability(bench: Bench, title: str, names: list[str]) -> Table:
    """Whether the stability that one draw reports foretells how far the next one agrees."""
    pairs = [
        pair
        for name in names
        for scores in bench.results.scores(Trial(name), bench.few_seeds)
        for pair in scores["stability and overlap"]
    ]
    stability, overlap = np.array(pairs).T
    rows = {}
    for low, high in pairwise((0, 0.7, 0.8, 0.9, 0.95, 1.001)):
        found = overlap[(low <= stability) & (stability < high)]
        if len(found):
            figures = (len(found), 100 * found.mean(), 100 * (found < _CHANGED).mean())
            rows[f"{low} to {min(high, 1)}"] = [np.array([figure]) for figure in figures]
    columns = ["clusters", "mean overlap with the next draw", f"% under {_CHANGED}"]
    correlation = spearmanr(stability, overlap).statistic
    return Table(f"{title}, by stability (rank correlation {correlation:.2f})", columns, rows)


def one_cloud(bench: Bench) -> list[Table]:
    draws = bench.seeds * len(clouds.WIDTHS) // 2
    rows = {
        kind: [np.array([np.mean([s["one"] for s in bench.results.scores(Trial(kind), draws)])])]
        for kind in clouds.KINDS
    }
    _with_means(rows, {"mean": list(clouds.KINDS)})
    return [Table(f"One cloud, of {draws} draws each", ["% in which auto says 1"], rows)]


COMPARISONS: dict[str, Callable[[Bench], list[Table]]] = {
    compare.__name__: compare
    for compare in (real, more, one_cloud, suite, mnist, published, peers, generated, disclosure)
}
