"""The analytics service: ingests events into ClickHouse and serves reports."""
