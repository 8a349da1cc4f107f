"""`efdpc.Consortium`: the steps of a study, from Python.

- `steps.py`: The class itself, with a method for each step.
- `on_this_machine.py`, `across_machines.py`: The two ways to run a job.
- `local_settings.py`, `site_files.py`: A local job's columns, and its data frames.
- `results.py`, `table.py`, `notebook.py`, `terminal.py`: What the steps return, and its display.
- `study_result.py`: What `run_study` returns.
- `errors.py`: What they raise.
- `wording.py`: Their messages, with keywords in the place of the commands' flags.
- `loop.py`: The thread that lets plain calls wait for gRPC.
"""
