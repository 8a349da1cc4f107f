"""Reads what earlier releases stored. Each role migrates its journal in its own `migrations`."""
