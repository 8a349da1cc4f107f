"""Reads what the clients of earlier releases stored."""
