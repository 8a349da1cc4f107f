"""Lets `python -m efdpc` do what the `efdpc` command does."""

from efdpc.cli import main

main()
