"""What a site's operator does about studies: review them, and approve or reject them.

- `site_view.py`: A client's journal as the operator's commands read it, and their decisions.
- `summary.py`: One study's review, for a data steward who is no programmer.
"""
