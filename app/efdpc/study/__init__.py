"""Running a study with several steps, for the commands and for `Consortium`.

- `following.py`: Follows a submitted study, and writes each step's results.
- `summary.py`: study.json, and the report that links the steps.
- `rehearsal.py`: The same on one machine, under a real site's policy.
"""
