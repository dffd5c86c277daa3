"""Pure functions that label a request: task type, complexity, step class and tier."""
