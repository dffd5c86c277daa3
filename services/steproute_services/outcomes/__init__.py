"""Outcome ingest."""
