"""Code shared by the ingress formats: decoding a caller's request and encoding its response."""
