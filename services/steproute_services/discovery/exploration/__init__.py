"""Probe, baseline and judge calls."""
