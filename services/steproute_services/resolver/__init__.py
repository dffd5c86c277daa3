"""The choice of a model and its fallbacks."""
