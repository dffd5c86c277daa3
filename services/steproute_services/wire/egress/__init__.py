"""What the egress formats share: encoding a provider request and decoding its response."""
