"""The HTTP formats, one package each. `ingress*` modules face callers, and `egress*` modules face providers."""
