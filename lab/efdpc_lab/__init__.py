"""Tools that study efdpc by running it on one machine. Nothing here is a public API.

- `audit` attacks a local federation to measure who can learn what (`efdpc audit`).
- `netlab` times real jobs over slow and broken links (`efdpc netlab`).
- `drift` serves a page that shows client drift in FedAvg (`efdpc drift`).
"""
