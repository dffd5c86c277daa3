"""The search and the quality gate as a state machine with no I/O."""
