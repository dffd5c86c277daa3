"""Workspaces, keys, providers, models, policies and settings."""
