"""Reads what the Python API of earlier releases stored."""
