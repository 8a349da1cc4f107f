"""`efdpc netlab`: times real jobs on a local federation that has a proxy on every link.

A scenario has experiments, and an experiment sweeps some settings. Each combination of their
values is a point, and each repeat of a point is a trial, which runs and measures one job.

Start with `run`, which takes a scenario through three stages:

1. Planning. `scenario` reads the file, and `trials` expands it. `sites` has the rows, and `jobs`
   makes each trial's job.
2. Measuring. `runner` runs trials on real processes. Their `network` is made of `proxy` links,
   which are slowed as `shapes` says, broken by `faults` and checked by `calibration`. `timeline`
   reads the members' logs, `quality` scores the model, and `measurement` sums a trial up.
3. Writing. `results` defines the files. `fits` counts round trips, `points` gathers the repeats,
   and `report` and `plots` draw the page.
"""
