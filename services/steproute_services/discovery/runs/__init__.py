"""Compares randomised groups of whole runs by their outcomes, with no I/O, clock or randomness."""
