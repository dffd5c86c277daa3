"""The console: static files at `/`, and the public RPCs as JSON at `/rpc/`."""
