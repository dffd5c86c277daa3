"""Pure functions that load, validate and compile the configuration."""
