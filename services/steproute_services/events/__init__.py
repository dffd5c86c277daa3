"""The event log: written to SQLite first, and read from there or through Kafka."""
