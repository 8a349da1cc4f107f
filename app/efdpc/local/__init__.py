"""A whole federation on this machine: real processes, fresh keys, loopback ports.

From the top down:

- `clustering.py` and `training.py` hold what is particular to `efdpc run` and `efdpc fedavg`.
- `job.py` runs one job on the user's files, for any such command.
- `federation.py` starts the members, watches them and stops them. The lab uses it directly.
- `fork_server.py` makes their processes, each of which runs `member.py`.

This file imports nothing, so that a command can start the fork server before it loads the rest.
"""
