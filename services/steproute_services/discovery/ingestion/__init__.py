"""Call and outcome events from the event log, applied to learned state."""
