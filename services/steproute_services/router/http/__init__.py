"""The router's HTTP API, including the endpoints that existing clients use by changing a base URL and a key."""
