"""The HTTP server on granian: connections, request bodies and response streams."""
