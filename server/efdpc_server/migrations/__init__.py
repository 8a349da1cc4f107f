"""Reads what the servers of earlier releases stored."""
