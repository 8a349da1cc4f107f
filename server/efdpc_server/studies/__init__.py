"""Runs studies: collects the sites' verdicts, and starts each step as a job.

- `records.py`: What the journal holds of a study.
- `coordinator.py`: The transitions, with no sockets and no clock.
- `quorum.py`: Whether the verdicts so far let a study start.
- `models.py`: The model of a step, and the origin of a model that an analyst submits.
- `driver.py`: Takes one study through its transitions.
"""
