"""Charts of the tables, and the publication's figures redrawn."""

from pathlib import Path
from time import process_time

import numpy as np
from matplotlib.figure import Figure

from benchmarks.quality.datasets import Data, load, split
from benchmarks.quality.real_tables import fit_quietly
from benchmarks.quality.scoring import score
from benchmarks.quality.tables import Table
from benchmarks.quality.trials import Trial, estimator, prepare
from efdpc_client.clustering.local_peaks import local_peaks
from efdpc_client.clustering.micro_clusters import MicroClusters
from efdpc_common.geometry.peaks import Peaks
from efdpc_common.storage.arrays import Ints
from efdpc_common.tasks.clustering.settings import Settings
from efdpc_common.tasks.columns import Columns
from efdpc_common.tasks.scaling import Scaling
from efdpc_server.clustering import find_clusters, layout
from efdpc_server.clustering.condensing import nearest_centres


def chart(table: Table) -> Figure:
    return _lines(table) if table.sweep else _grid(table)


def _lines(table: Table) -> Figure:
    figure = Figure((7, 4), layout="constrained")
    axes = figure.subplots()
    for column, cells in zip(table.columns, np.stack(list(table.rows.values()), 1), strict=True):
        axes.errorbar(list(table.rows), cells.mean(1), cells.std(1), fmt="o-", label=column)
    axes.set(title=table.title, ylabel="ARI")
    axes.legend()
    return figure


def _grid(table: Table) -> Figure:
    """Every cell's mean, on one scale of colour."""
    means = [[cell.mean() if len(cell) else np.nan for cell in row] for row in table.rows.values()]
    figure = Figure((5 + 0.6 * len(table.columns), 2.2 + 0.26 * len(means)), layout="constrained")
    axes = figure.subplots()
    axes.imshow(means, cmap="YlGnBu", vmin=0, vmax=100, aspect="auto")
    for (row, column), mean in np.ndenumerate(means):
        if not np.isnan(mean):
            colour = "white" if mean > 55 else "black"
            axes.text(column, row, f"{mean:z.0f}", ha="center", va="center", color=colour)
    axes.set_xticks(range(len(table.columns)), table.columns, rotation=35, ha="right")
    axes.set_yticks(range(len(means)), [name.strip("*") for name in table.rows])
    figure.suptitle(table.title)
    return figure


def decision_graphs(folder: Path) -> Figure:
    figure = Figure((13, 14), layout="constrained")
    trials = [
        Trial(name, method, sites)
        for name, sites in (("skewed", 10), ("mnist", 3))
        for method in ("eFDPC-G", "defaults")
    ]
    for trial, (graph, grouping, accuracy) in zip(trials, figure.subplots(4, 3), strict=True):
        data, sites = prepare(trial, folder)
        pool = fit_quietly(estimator(trial, data.k), data.rows, sites)._pool
        colours = {"c": pool.labels, "cmap": "tab10", "vmin": 0, "vmax": 9, "s": 16}
        ring = {"s": 110, "facecolors": "none", "edgecolors": "black"}
        graph.scatter(pool.rho, pool.delta, **colours)
        graph.scatter(pool.rho[pool.centres], pool.delta[pool.centres], **ring)
        title = f"{trial.data}, {trial.sites} sites, {trial.method}: decision graph"
        graph.set(title=title, xlabel="ρ", ylabel="δ")

        points = pool.peaks.means if data.rows.shape[1] == 2 else layout(pool)
        grouping.scatter(*points.T, **colours)
        grouping.scatter(*points[pool.centres].T, **ring)
        grouping.set(title="the pool by cluster", xticks=[], yticks=[])

        nearest, _ = nearest_centres(data.rows, pool.peaks.means)
        votes = np.zeros((len(points), data.classes.max() + 1))
        np.add.at(votes, (nearest, data.classes), 1)
        majority = np.array([votes[pool.labels == c].sum(axis=0).argmax() for c in pool.clusters])
        right = votes.argmax(axis=1) == majority[pool.labels]
        accuracy.scatter(*points.T, c=np.where(right, "silver", "crimson"), s=16)
        title = f"{right.mean():.0%} match their cluster's class; the rest in red"
        accuracy.set(title=title, xticks=[], yticks=[])
    return figure


def batch_sizes(folder: Path, seeds: int) -> Figure:
    """The product's batches are 4,096 rows. This feeds its learner smaller ones."""
    data, sizes = load("mnist", folder), (256, 1024, 4096)
    figure = Figure((14, 3.6), layout="constrained")
    measures = {"acc_majority": "ACC", "ari_majority": "ARI", "nmi_majority": "NMI"}
    panels = dict(zip([*measures, "seconds"], figure.subplots(1, 4), strict=True))
    for sites in 3, 10, 30:
        runs = [
            [_in_batches(data, split(data.classes, sites, 0.9, s), size) for s in range(seeds)]
            for size in sizes
        ]
        for measure, axes in panels.items():
            values = np.array([[run[measure] for run in repeats] for repeats in runs])
            axes.errorbar(sizes, values.mean(1), values.std(1), fmt="o-", label=f"{sites} sites")
            axes.set(xscale="log", xlabel="rows in a batch", ylabel=measures.get(measure, "CPU s"))
            axes.set_xticks(sizes, map(str, sizes))
            axes.minorticks_off()
    panels["seconds"].legend()
    figure.suptitle("MNIST, eFDPC-G, published scoring")
    return figure


def _in_batches(data: Data, sites: list[Ints], size: int) -> dict[str, float]:
    settings = Settings(clusters=data.k, peaks=data.k, min_rows=1, labels="graph")
    start, parts, d = process_time(), [], data.rows.shape[1]
    for site in sites:
        learner = MicroClusters(32)  # as a site has at this setting
        for at in range(0, len(site), size):
            learner.partial_fit(data.rows[site[at : at + size]])
        micro = Peaks(masses=learner.counts_, means=learner.means_, radii=learner.radii_)
        parts.append(local_peaks(micro, settings))
    columns = Columns(features=tuple(map(str, range(d))))
    model, _ = find_clusters(Peaks.join(parts), settings, columns, Scaling.identity(d))
    labels = model.assign(data.rows).cluster
    return {"seconds": process_time() - start} | score(data.classes, labels)


def dirichlet_splits(folder: Path) -> Figure:
    classes = load("mnist", folder).classes
    figure = Figure((14, 3.8), layout="constrained")
    for alpha, axes in zip((0.1, 0.3, 0.9, 100), figure.subplots(1, 4), strict=True):
        counts = np.array(
            [np.bincount(classes[s], None, 11)[1:] for s in split(classes, 10, alpha, 0)]
        )
        for digit, left in enumerate((counts.cumsum(axis=1) - counts).T):
            axes.barh(range(10), counts[:, digit], left=left, label=str(digit))
        axes.set(title=f"α = {alpha}", xlabel="rows", ylabel="site")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right", title="digit")
    return figure
