"""Per-step model search and the quality gate."""
