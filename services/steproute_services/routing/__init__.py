"""Pure functions from a labelled call to a policy decision, a model and its fallback chain."""
