"""Converts a LiteLLM proxy configuration to a workspace."""
