"""Studies: the unit that an analyst submits and that a site approves.

- `definition.py`: A study and its steps.
- `files.py`: Reading a study file, or a job file as a study of one step.
- `approval.py`: What the analyst, the server and the clients exchange about a study.
"""
