"""A site's approval of studies. No exact job is answered without it.

- `approvals.py`: The stored decisions, and the check of each job and round against them.
- `assessment.py`: The verdict on a study that has just arrived.
- `risks.py`: What is unusual about a study.
- `agent.py`: Connects those to the server and to the operator, while the client runs.
- `mailbox.py`: The files through which the operator's commands reach a running client.
- `site_settings.py`: What `efdpc review` needs to know of the client.
"""
